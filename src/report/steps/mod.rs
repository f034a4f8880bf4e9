//! The tables of steps: which scores find the faulty ones, and the scores' means.

mod detection;
mod gain;
mod runs;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::cohort::{self, Cohort, Scoring};
use super::printer::Report;
use crate::engine::Parameters;
use crate::methods::{DEFAULT_RUN, Features, Method, STEP_CONTROLS, StepScores};
use crate::stats::bootstrap::Bootstrap;
use crate::store::Store;

/// Which steps a table has, and how it sorts them.
#[derive(Clone, Debug, clap::Args)]
pub struct StepSettings {
    /// Takes only the step of this index, from 0, of each trace
    #[arg(long, value_name = "INDEX")]
    step: Option<u16>,
    /// The field of the input's steps that holds their category [default: category]
    #[arg(long, value_name = "FIELD")]
    category: Option<String>,
}

impl StepSettings {
    /// Whether any of them was given.
    pub fn is_set(&self) -> bool {
        self.step.is_some() || self.category.is_some()
    }
}

#[derive(Deserialize)]
struct Step {
    trace_id: i64,
    step: i32,
    faulty: Option<bool>,
    category: Option<String>,
    operation: String,
    #[serde(default)]
    fields: BTreeMap<String, String>,
    /// Its model-labelled category, by run.
    #[serde(skip)]
    labelled: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Labelled {
    trace_id: i64,
    step: i32,
    run: String,
    category: String,
}

/// A trace's steps in order, with the index of its question.
type Chain<'a> = (u32, &'a [Step]);

/// One method on one run.
struct Scorer {
    method: String,
    run: String,
    scores: StepScores,
}

impl Scorer {
    fn of(&self, step: &Step) -> Option<f64> {
        self.scores.get(&(step.trace_id, step.step)).copied()
    }

    fn is_control(&self) -> bool {
        STEP_CONTROLS.contains(&self.method.as_str())
    }

    /// Its name for people.
    fn label(&self) -> String {
        if self.run == DEFAULT_RUN { self.method.clone() } else { format!("{} ({})", self.method, self.run) }
    }
}

/// Collects the tables of several stores.
pub struct StepTables<'a> {
    settings: &'a StepSettings,
    scoring: &'a Scoring,
    bootstrap: Bootstrap,
    /// `None` if only the means were asked for.
    detection: Option<Report>,
    gain: Report,
    notes: Vec<String>,
    cohorts: Vec<Cohort>,
}

impl<'a> StepTables<'a> {
    pub fn new(
        settings: &'a StepSettings,
        scoring: &'a Scoring,
        bootstrap: Bootstrap,
        detects: bool,
    ) -> Self {
        let (detection, gain) = (detects.then(|| detection::report(scoring)), gain::report(scoring));
        Self { settings, scoring, bootstrap, detection, gain, notes: Vec::new(), cohorts: Vec::new() }
    }

    /// A store's steps, by trace.
    fn steps(&self, store: &Store, features: &Features) -> Result<HashMap<i64, Vec<Step>>> {
        let StepSettings { step: only, category } = self.settings;
        let field = category.as_ref().filter(|field| *field != "category");
        let mut steps: Vec<Step> = features.rows(&format!(
            "SELECT trace_id, step, faulty, category, operation(text) AS operation{} FROM steps",
            if field.is_some() { ", fields" } else { "" }
        ))?;
        let place = store.root().display();
        if let Some(field) = field {
            steps.iter_mut().for_each(|step| step.category = step.fields.remove(field));
            ensure!(
                steps.iter().any(|step| step.category.is_some()),
                "no step in {place} has a field '{field}'; check --category"
            );
        }
        steps.sort_by_key(|step| (step.trace_id, step.step));
        for row in features.rows::<Labelled>("SELECT trace_id, step, run, category FROM categories")? {
            if let Ok(at) =
                steps.binary_search_by_key(&(row.trace_id, row.step), |step| (step.trace_id, step.step))
            {
                steps[at].labelled.insert(row.run, row.category);
            }
        }
        if let Some(only) = *only {
            steps.retain(|step| step.step == i32::from(only));
            ensure!(!steps.is_empty(), "no trace in {place} has a step {only}; --step counts from 0");
        }
        let mut traces = HashMap::<i64, Vec<Step>>::new();
        steps.into_iter().for_each(|step| traces.entry(step.trace_id).or_default().push(step));
        Ok(traces)
    }

    /// Adds a store's cohorts.
    pub fn add(
        &mut self,
        name: &str,
        store: &Store,
        features: &Features,
        methods: &[&Method],
        parameters: &Parameters,
    ) -> Result<()> {
        let mut scorers = Vec::new();
        for method in methods {
            let runs = features.step_scores(method, parameters)?.into_iter();
            scorers.extend(runs.map(|(run, scores)| Scorer { method: method.name.clone(), run, scores }));
        }
        scorers.sort_by_key(Scorer::is_control);
        if scorers.iter().all(Scorer::is_control) {
            self.notes.push(format!(
                "{name} has only the controls; add gains with `cotlake measure STORE answers`."
            ));
        }
        let (steps, cohorts) =
            (self.steps(store, features)?, cohort::cohorts(name, store, features, self.scoring, &[])?);
        self.notes.extend(runs::notes(name, store, features, &cohorts)?);
        for cohort in cohorts {
            let chain = |member: &cohort::Member| {
                Some((member.question_index, steps.get(&member.trace_id)?.as_slice()))
            };
            let chains: Vec<Chain> = cohort.members.iter().filter_map(chain).collect();
            let has_scores = |scorer: &&Scorer| {
                chains.iter().flat_map(|chain| chain.1).any(|step| scorer.of(step).is_some())
            };
            let scorers: Vec<&Scorer> = scorers.iter().filter(has_scores).collect();
            let view =
                View { cohort: &cohort, chains: &chains, scorers: &scorers, bootstrap: self.bootstrap };
            if let Some(report) = &mut self.detection {
                detection::add(report, &view, self.scoring, self.settings.step);
            }
            gain::add(&mut self.gain, &view);
            self.cohorts.push(cohort);
        }
        Ok(())
    }

    pub fn finish(self) -> Report {
        let mut report = match self.detection {
            Some(mut report) => {
                report.sheets.extend(self.gain.sheets);
                report
            }
            None => self.gain,
        };
        report.notes.extend(self.bootstrap.note().into_iter().chain(self.notes));
        report.notes.extend(cohort::reader_note(self.cohorts.iter()));
        report
    }
}

/// One cohort's steps and their scores.
struct View<'a> {
    cohort: &'a Cohort,
    chains: &'a [Chain<'a>],
    scorers: &'a [&'a Scorer],
    bootstrap: Bootstrap,
}

impl View<'_> {
    /// Every step, with the index of its question.
    fn steps(&self) -> impl Iterator<Item = (u32, &Step)> {
        self.chains.iter().flat_map(|&(question, steps)| steps.iter().map(move |step| (question, step)))
    }

    fn title(&self) -> String {
        format!("{} on {}", self.cohort.marked_model(), self.cohort.place())
    }
}
