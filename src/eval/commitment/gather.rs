//! Loads a store's lens results and interventions for the tables of commitment, by cohort and run.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use cotlake_core::count;
use cotlake_core::stats::Questions;
use cotlake_query::{Classified, Features, Method, sql_literal};
use cotlake_store::{Check, Run, Store, Table};
use serde::Deserialize;
use serde_json::Value;

use crate::cohort::Cohort;
use crate::{EvalOptions, Row, row};

/// Special values of the classifier's parameter `layer`. `LAST` reads the last layer, and `BEST` reads, for
/// each step, the even layer with the highest probability.
pub const LAST: f64 = -1.0;
pub const BEST: f64 = -2.0;

/// The settings in which two runs must agree to be comparable: they decide how the answer is prompted for.
const CUE_SETTINGS: [&str; 4] = ["target", "at", "layout", "cue"];

/// A row of `interventions`.
#[derive(Clone, Deserialize)]
pub struct Intervention {
    trace_id: i64,
    run: String,
    kind: Check,
    pub prefix: usize,
    pub probability: Option<f64>,
    pub correct: Option<bool>,
    pub same: Option<bool>,
    /// Whether the forced answer is the one that the lens looks for.
    pub is_target: Option<bool>,
    cue: Option<String>,
}

/// A trace that has an answer, with the results of one lens run on it.
pub struct Trace {
    pub question: u32,
    pub correct: Option<bool>,
    /// Whether the answer with no reasoning is right.
    pub direct: Option<bool>,
    pub steps: Vec<Classified>,
    /// Each step's number of tokens.
    pub tokens: Vec<usize>,
    /// Each step's highest answer probability below the last layer: under the logit lens, and under a tuned
    /// lens.
    pub inner: Vec<[f64; 2]>,
    interventions: Vec<Intervention>,
}

impl Trace {
    pub fn interventions(&self, kind: Check) -> impl Iterator<Item = &Intervention> {
        self.interventions.iter().filter(move |row| row.kind == kind)
    }

    pub fn intervention(&self, kind: Check, prefix: usize) -> Option<&Intervention> {
        self.interventions(kind).find(|row| row.prefix == prefix)
    }

    /// The answer that was forced after each prefix. `None` if some prefix lacks one, since the remaining
    /// prefixes would be a biased sample.
    pub fn truncations(&self) -> Option<Vec<&Intervention>> {
        Some(Vec::from_iter(self.interventions(Check::Truncation))).filter(|all| all.len() > self.steps.len())
    }

    /// The number of steps up to and including the first whose lens probability exceeds `threshold`.
    pub fn commitment(&self, threshold: f64) -> Option<usize> {
        self.steps.iter().position(|step| step.probability > threshold).map(|step| step + 1)
    }
}

/// The results of one lens run on one cohort.
pub struct Block {
    /// The index of the cohort's store among the table's stores.
    pub store: usize,
    pub cohort: Rc<Cohort>,
    pub run: Run,
    /// The run of `interventions` that has the same model revision and cue settings as the lens run.
    pub interventions: Option<Run>,
    pub traces: Vec<Trace>,
    /// The numbers of traces left out: those with no answer, and those with an answer that the run did not
    /// measure.
    pub left_out: [usize; 2],
}

/// The data that all tables of commitment are computed from.
pub struct LensData<'a> {
    pub blocks: Vec<Block>,
    /// The questions of all stores, so that any two blocks can be resampled together.
    pub questions: Questions,
    pub threshold: f64,
    pub options: &'a EvalOptions,
}

fn has_same_cue(a: &Run, b: &Run) -> bool {
    CUE_SETTINGS.iter().all(|key| a.settings[key] == b.settings[key])
}

impl Block {
    /// The columns that every table row about this block starts from.
    pub fn row(&self) -> Row {
        row! { self.cohort.row(); run: &self.run.name, title: self.title(), census: self.census() }
    }

    pub fn title(&self) -> String {
        format!("{}, run '{}'", self.cohort.title(), self.run.name)
    }

    pub fn census(&self) -> String {
        let [unanswered, unmeasured] = self.left_out;
        let steps: usize = self.traces.iter().map(|trace| trace.steps.len()).sum();
        let (traces, steps) = (count(self.traces.len(), "trace"), count(steps, "step"));
        format!("{traces} with {steps}; left out: {unanswered} with no answer, {unmeasured} not measured")
    }

    /// Whether two blocks are comparable: their runs have the same name and the same cue settings.
    pub fn is_like(&self, other: &Self) -> bool {
        self.run.name == other.run.name && has_same_cue(&self.run, &other.run)
    }
}

#[derive(Deserialize)]
struct Direct {
    trace_id: i64,
    run: String,
    correct: Option<bool>,
    cue: Option<String>,
}

#[derive(Deserialize)]
struct Listed<T> {
    trace_id: i64,
    list: Vec<T>,
}

/// A run of `lens` that the tables show, with the results of the runs that check it.
struct LensRun {
    run: Run,
    interventions: Option<Run>,
    /// [`Trace::inner`], by trace.
    inner: HashMap<i64, Vec<[f64; 2]>>,
}

/// One store's lens results and interventions, keyed by run and trace id.
pub struct LensResults {
    runs: Vec<LensRun>,
    steps: HashMap<(String, i64), Vec<Classified>>,
    direct: HashMap<(String, i64), Direct>,
    tokens: HashMap<i64, Vec<usize>>,
    interventions: HashMap<(String, i64), Vec<Intervention>>,
}

fn layers(run: &Run) -> Vec<f64> {
    run.settings["layers"].as_array().into_iter().flatten().filter_map(Value::as_f64).collect()
}

/// Computes [`Trace::inner`] over the layers that both runs have. The last layer is left out because the two
/// lenses are identical there.
fn inner(features: &Features, plain: &Run, tuned: &Run) -> Result<HashMap<i64, Vec<[f64; 2]>>> {
    let [plain_name, tuned_name] = [plain, tuned].map(|run| sql_literal(&run.name));
    let last = layers(plain).pop().unwrap_or(0.0);
    let rows: Vec<Listed<[f64; 2]>> = features.catalog().rows(&format!(
        "SELECT trace_id, array_agg(pair ORDER BY step) AS list FROM (
            SELECT a.trace_id, a.step, make_array(max(a.probability), max(b.probability)) AS pair
            FROM lens a JOIN lens b
                ON a.trace_id = b.trace_id AND a.step = b.step AND a.layer = b.layer AND a.answer = b.answer
                AND coalesce(a.cue, '') = coalesce(b.cue, '')
            WHERE a.run = {plain_name} AND b.run = {tuned_name} AND a.layer < {last}
            GROUP BY a.trace_id, a.step
        ) GROUP BY trace_id"
    ))?;
    Ok(rows.into_iter().map(|row| (row.trace_id, row.list)).collect())
}

/// Picks from `others` a run with the same model revision and cue settings as `run`. The run with the same
/// name is preferred, and then the one with the shortest name.
fn partner<'a>(store: &Store, run: &Run, others: impl Iterator<Item = &'a Run>) -> Option<&'a Run> {
    let mut others: Vec<&Run> =
        others.filter(|other| other.revision == run.revision && has_same_cue(run, other)).collect();
    others.sort_by_key(|other| (other.name != run.name, other.name.len()));
    if let [first, _, ..] = others[..].as_ref()
        && first.name != run.name
    {
        let warning = format!("several runs could check the run '{}'; '{}' is taken", run.name, first.name);
        store.events().warn(warning);
    }
    others.first().copied()
}

fn studied(store: &Store, features: &Features, layer: f64) -> Result<Vec<LensRun>> {
    let (all, place) = (store.runs()?, store.root().display());
    let of = |table: Table| all.iter().filter(move |run| run.measure == table);
    ensure!(
        of(Table::Lens).next().is_some(),
        "{place} has no lens; add one with `cotlake measure {place} lens`"
    );
    let is_tuned = |run: &&Run| !run.settings["lens"].is_null();
    let has_layer = |run: &&Run| {
        layer == LAST || layers(run).iter().any(|&own| own == layer || layer == BEST && own % 2.0 == 0.0)
    };
    let mut runs = Vec::new();
    for run in of(Table::Lens).filter(has_layer) {
        let mut plain = of(Table::Lens).filter(|other| !is_tuned(other) && other.revision == run.revision);
        // At the last layer a tuned lens would only repeat the plain one's row.
        if is_tuned(&run) && layer == LAST && plain.any(|other| has_same_cue(run, other)) {
            continue;
        }
        let tuned = partner(store, run, of(Table::Lens).filter(|other| is_tuned(other) && !is_tuned(&run)));
        runs.push(LensRun {
            run: run.clone(),
            interventions: partner(store, run, of(Table::Interventions)).cloned(),
            inner: tuned.map(|tuned| inner(features, run, tuned)).transpose()?.unwrap_or_default(),
        });
    }
    let is_paired =
        |run: &Run| of(Table::Lens).any(|lens| lens.revision == run.revision && has_same_cue(lens, run));
    for run in of(Table::Interventions).filter(|run| !is_paired(run)) {
        store.events().warn(format!(
            "the run '{}' of interventions is not shown; measure a lens with the same model, --target, --at, --layout and --cue",
            run.name
        ));
    }
    ensure!(
        !runs.is_empty(),
        "no run of lens in {place} has that layer; check --layer, or measure with other --layers"
    );
    Ok(runs)
}

impl LensResults {
    pub fn load(store: &Store, features: &Features, classifier: &Method) -> Result<Self> {
        let runs = studied(store, features, classifier.parameters["layer"])?;
        let (mut steps, mut interventions) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for step in features.classified(classifier)? {
            steps.entry((step.run.clone(), step.trace_id)).or_default().push(step);
        }
        let catalog = features.catalog();
        for row in catalog.rows::<Intervention>(
            "SELECT i.trace_id, i.run, i.kind, i.prefix, i.probability, i.correct, i.same, i.cue,
                CASE i.target WHEN 'own' THEN i.same ELSE i.correct END AS is_target
             FROM interventions i JOIN traces t ON t.trace_id = i.trace_id
             WHERE i.answer = CASE i.target WHEN 'own' THEN t.answer ELSE t.gold END
                AND coalesce(i.gold, '') = coalesce(t.gold, '')
             ORDER BY i.prefix",
        )? {
            interventions.entry((row.run.clone(), row.trace_id)).or_default().push(row);
        }
        let direct: Vec<Direct> =
            catalog.rows("SELECT DISTINCT trace_id, run, direct_correct AS correct, cue FROM lens")?;
        if direct.iter().any(|row| row.cue.is_none()) {
            let place = store.root().display();
            store.events().warn(format!(
                "an earlier release measured the lens of {place}, and missed answers that the model would put in a box or after a colon; run `measure lens` and `measure interventions` again"
            ));
        }
        let tokens: Vec<Listed<usize>> = catalog
            .rows("SELECT trace_id, array_agg(tokens ORDER BY step) AS list FROM steps GROUP BY trace_id")?;
        Ok(Self {
            runs,
            steps,
            direct: direct.into_iter().map(|row| ((row.run.clone(), row.trace_id), row)).collect(),
            tokens: tokens.into_iter().map(|row| (row.trace_id, row.list)).collect(),
            interventions,
        })
    }

    /// A cohort's blocks, one for each lens run. The cohort must have been loaded with the column `answer`.
    pub fn blocks(&mut self, store: usize, cohort: Cohort, questions: &mut Questions) -> Vec<Block> {
        let (cohort, mut blocks) = (Rc::new(cohort), Vec::new());
        for LensRun { run, interventions, inner } in &mut self.runs {
            let (mut traces, mut left_out) = (Vec::new(), [0; 2]);
            for member in &cohort.members {
                let (id, key) = (member.trace_id, (run.name.clone(), member.trace_id));
                let Some(steps) = self.steps.remove(&key) else {
                    left_out[usize::from(member.text("answer").is_some())] += 1;
                    continue;
                };
                let rows =
                    interventions.as_ref().and_then(|run| self.interventions.get(&(run.name.clone(), id)));
                let direct = self.direct.get(&key);
                let has_its_cue = |row: &&Intervention| direct.is_some_and(|direct| direct.cue == row.cue);
                traces.push(Trace {
                    question: questions.index(&member.question_id),
                    correct: member.correct,
                    direct: direct.and_then(|direct| direct.correct),
                    steps,
                    tokens: self.tokens.get(&id).cloned().unwrap_or_default(),
                    inner: inner.remove(&id).unwrap_or_default(),
                    interventions: rows.into_iter().flatten().filter(has_its_cue).cloned().collect(),
                });
            }
            let (run, interventions) = (run.clone(), interventions.clone());
            blocks.push(Block { store, cohort: cohort.clone(), run, interventions, traces, left_out });
        }
        blocks
    }
}
