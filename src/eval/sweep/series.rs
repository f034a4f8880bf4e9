//! A cohort's scores at each value of a parameter.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use cotlake_core::stats::Case;
use cotlake_query::{DEFAULT_GAMMA, Engine, Features, Method, MethodSelection, REFERENCE, StepScores};
use cotlake_store::DEFAULT_RUN;
use serde::Deserialize;

use super::settings::{Axis, GAMMA, SweepSettings};
use crate::EvalOptions;
use crate::cohort::{Cohort, NamedStore};

/// The most values for a method whose query runs once for each.
const MOST_VALUES: usize = 1001;

/// Each case's score at a value of the parameter.
type ScoresAt = Box<dyn Fn(f64) -> Vec<f64> + Sync>;

/// The labelled traces or steps of one cohort that a method scores.
pub struct Series {
    /// The index of the cohort.
    pub cohort: usize,
    /// The run that a method of steps read, unless it is the default one.
    pub run: Option<String>,
    /// The cases, whose own scores mean nothing.
    pub cases: Vec<Case>,
    pub scores_at: ScoresAt,
    /// The number of labelled cases that are left out, since only some values give them a score.
    pub uneven: usize,
}

/// One store's part of a sweep.
pub struct Swept {
    pub cohorts: Vec<Cohort>,
    pub series: Vec<Series>,
    /// The parameter's value in the method's file.
    pub default: f64,
    /// The settings with their positive class decided.
    pub options: EvalOptions,
    pub method: Method,
}

#[derive(Deserialize)]
struct Terms {
    trace_id: i64,
    motion: f64,
    entropy: f64,
}

#[derive(Deserialize)]
struct LabelledStep {
    trace_id: i64,
    step: i32,
    faulty: bool,
}

/// Kinetics is linear in γ, so its terms are read once.
fn of_kinetics(engine: &Engine, named: &NamedStore, options: &EvalOptions) -> Result<Swept> {
    let (store, sign) = (&named.store, options.sign());
    let catalog = Features::terms(engine, store)?.catalog();
    let rows: Vec<Terms> = catalog
        .rows("SELECT trace_id, momentum + curvature AS motion, entropy FROM kinetics WHERE momentum + entropy IS NOT NULL")?;
    ensure!(
        !rows.is_empty() || !store.model().is_imported(),
        "no trace in {} has the terms of kinetics; import all layers, with logits, entropy or --head",
        store.root().display()
    );
    let rows: HashMap<i64, Terms> = rows.into_iter().map(|row| (row.trace_id, row)).collect();
    let cohorts = named.cohorts(&catalog, options, &["question"])?;
    let series = |(index, cohort): (usize, &Cohort)| {
        let scored = cohort.members.iter().filter_map(|member| {
            let row = rows.get(&member.trace_id)?;
            Some((member.case(0.0, options)?, (sign * row.motion, sign * row.entropy)))
        });
        let (cases, terms): (_, Vec<_>) = scored.unzip();
        let scores_at = Box::new(move |gamma: f64| {
            terms.iter().map(|(motion, entropy)| motion - gamma * entropy).collect()
        });
        Series { cohort: index, run: None, cases, scores_at, uneven: 0 }
    };
    let series = cohorts.iter().enumerate().map(series).collect();
    let method = Method::named(REFERENCE);
    Ok(Swept { cohorts, series, default: DEFAULT_GAMMA, options: options.clone(), method })
}

/// Each labelled trace or step of a cohort, by its key in a method's scores.
fn labelled(
    cohort: &Cohort,
    steps: Option<&HashMap<i64, Vec<LabelledStep>>>,
    options: &EvalOptions,
) -> Vec<((i64, i32), Case)> {
    let mut cases = Vec::new();
    for member in &cohort.members {
        let Some(steps) = steps else {
            cases.extend(member.case(0.0, options).map(|case| ((member.trace_id, 0), case)));
            continue;
        };
        let case = |step: &LabelledStep| {
            options.case(0.0, !step.faulty, member.question_index, member.generator_index)
        };
        cases.extend(
            steps
                .get(&member.trace_id)
                .into_iter()
                .flatten()
                .map(|step| ((step.trace_id, step.step), case(step))),
        );
    }
    cases
}

/// Runs a method's query once for each value.
fn of_query(engine: &Engine, named: &NamedStore, settings: &SweepSettings, axis: &Axis) -> Result<Swept> {
    let (name, selection) = MethodSelection::of_one(settings.method());
    ensure!(
        axis.grid.0.len() <= MOST_VALUES,
        "a sweep of '{name}' has at most {MOST_VALUES} values; take a larger STEP"
    );
    let features = Features::all(engine, &named.store, &selection)?;
    let method = features.methods.iter().find(|method| method.name == name);
    let method = method.with_context(|| {
        format!("{} has no method '{name}'; name its .sql file", named.store.root().display())
    })?;
    let default = axis.default_of(method)?;
    let options = if method.per_step { settings.options.for_steps() } else { settings.options.clone() };
    let mut steps = method.per_step.then(HashMap::<i64, Vec<LabelledStep>>::new);
    if let Some(steps) = &mut steps {
        let sql = "SELECT trace_id, step, faulty FROM steps WHERE faulty IS NOT NULL ORDER BY step";
        features
            .catalog()
            .rows::<LabelledStep>(sql)?
            .into_iter()
            .for_each(|step| steps.entry(step.trace_id).or_default().push(step));
    }
    let cohorts = named.cohorts(&features.catalog(), &options, &["question"])?;
    let cases = Vec::from_iter(cohorts.iter().map(|cohort| labelled(cohort, steps.as_ref(), &options)));

    // For each cohort and run, the cases' scores at each value. A missing score is NaN.
    let (values, task) = ([&axis.grid.0[..], &[default]].concat(), engine.events().task());
    let mut found = BTreeMap::<(usize, String), Vec<Vec<f64>>>::new();
    for (at, &value) in values.iter().enumerate() {
        task.advance(&format!("{name}: {} = {value}", axis.symbol()), at as f64 / values.len() as f64)?;
        let mut parameters = axis.fixed.clone();
        parameters.insert(axis.parameter.clone(), value);
        let runs: BTreeMap<String, StepScores> = features
            .step_scores(method, &parameters)
            .with_context(|| format!("at {} = {value}", axis.parameter))?;
        for ((cohort, cases), (run, scores)) in
            cases.iter().enumerate().flat_map(|cohort| runs.iter().map(move |run| (cohort, run)))
        {
            let all = found
                .entry((cohort, run.clone()))
                .or_insert_with(|| vec![vec![f64::NAN; cases.len()]; values.len()]);
            all[at] = cases
                .iter()
                .map(|(key, _)| options.sign() * scores.get(key).copied().unwrap_or(f64::NAN))
                .collect();
        }
    }
    ensure!(!found.is_empty(), "the method '{name}' scores nothing in {}", named.store.root().display());
    let series = |((cohort, run), all): ((usize, String), Vec<Vec<f64>>)| {
        // The values are compared on the same cases.
        let scored = |case: usize| all.iter().filter(|scores| !scores[case].is_nan()).count();
        let kept = Vec::from_iter((0..cases[cohort].len()).filter(|&case| scored(case) == values.len()));
        let uneven = (0..cases[cohort].len()).filter(|&case| scored(case) > 0).count() - kept.len();
        let (cases, values) = (kept.iter().map(|&case| cases[cohort][case].1).collect(), values.clone());
        let scores_at = Box::new(move |value: f64| {
            let scores = &all[values.iter().position(|&own| own == value).unwrap_or(0)];
            kept.iter().map(|&case| scores[case]).collect()
        });
        Series { cohort, run: (run != DEFAULT_RUN).then_some(run), cases, scores_at, uneven }
    };
    Ok(Swept {
        series: found.into_iter().map(series).collect(),
        cohorts,
        default,
        options,
        method: method.clone(),
    })
}

/// Scores a store's cohorts at every value.
pub fn load(engine: &Engine, named: &NamedStore, settings: &SweepSettings, axis: &Axis) -> Result<Swept> {
    if settings.method() == REFERENCE && axis.parameter == GAMMA && axis.fixed.is_empty() {
        of_kinetics(engine, named, &settings.options)
    } else {
        of_query(engine, named, settings, axis)
    }
}
