//! A store's steps with their labels and scores, as the tables of steps read them.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail, ensure};
use cotlake_query::{Features, Importance, STEP_CONTROLS, StepScores};
use cotlake_store::{DEFAULT_RUN, Store};
use serde::Deserialize;

use crate::cohort::Cohort;
use crate::{EvalOptions, Row, metrics};

/// Which steps a table has, and how it sorts them.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct StepSettings {
    /// For tables of steps: uses only the step at this position in each trace, counted from 0
    #[arg(long, value_name = "INDEX")]
    pub(super) step: Option<u16>,
    /// For tables of steps: the field of the input's steps that holds their category [default: category]
    #[arg(long, value_name = "FIELD")]
    category: Option<String>,
    /// For --of importance: the precision is measured on the top K percent of the steps by each score
    /// [default: 5]
    #[arg(long, value_name = "K", value_parser = percentage)]
    pub top: Option<f64>,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse::<f64>().ok();
    let number = number.filter(|&number| number > 0.0 && number <= 100.0);
    number.ok_or("expected a number above 0 and at most 100")
}

impl StepSettings {
    pub(super) fn top(&self) -> f64 {
        self.top.unwrap_or(5.0)
    }

    /// Whether `--step` or `--category` was given.
    pub fn is_set(&self) -> bool {
        self.step.is_some() || self.category.is_some()
    }

    /// Loads the steps that these settings select, grouped by trace id.
    pub(super) fn load(&self, store: &Store, features: &Features) -> Result<HashMap<i64, Vec<Step>>> {
        let StepSettings { step: only, category, .. } = self;
        let field = category.as_ref().filter(|field| *field != "category");
        let mut steps: Vec<Step> = features.catalog().rows(&format!(
            "SELECT s.trace_id, s.step, s.tokens, faulty, category, operation(text) AS operation, correct, state,
                count(*) OVER (PARTITION BY s.trace_id) AS of{}
             FROM steps s JOIN traces t ON t.trace_id = s.trace_id
             LEFT JOIN states x ON x.trace_id = s.trace_id AND x.step = s.step",
            if field.is_some() { ", s.fields" } else { "" }
        ))?;
        let place = store.root().display();
        if let Some(field) = field {
            steps.iter_mut().for_each(|step| step.category = step.fields.remove(field));
            ensure!(
                steps.iter().any(|step| step.category.is_some()),
                "no step in {place} has a field '{field}'; check --category"
            );
        }
        let key = |step: &Step| (step.trace_id, step.step);
        steps.sort_by_key(key);
        for trace in steps.chunk_by_mut(|a, b| a.trace_id == b.trace_id) {
            let mut last = None;
            for step in trace {
                (step.state_before, last) = (last, step.state.or(last));
            }
        }
        let labels = "SELECT trace_id, step, run, category FROM categories";
        for row in features.catalog().rows::<Labelled>(labels)? {
            if let Ok(at) = steps.binary_search_by_key(&(row.trace_id, row.step), key) {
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
}

/// One step of a trace.
#[derive(Deserialize)]
pub struct Step {
    pub trace_id: i64,
    pub step: i32,
    pub tokens: usize,
    pub faulty: Option<bool>,
    pub category: Option<String>,
    pub operation: String,
    /// Whether the final answer of the step's trace is right.
    pub correct: Option<bool>,
    /// The number of steps in the step's trace.
    pub of: usize,
    /// The step's SARE cluster. `state_before` is the cluster of the nearest earlier step that has one.
    pub state: Option<i32>,
    #[serde(skip)]
    pub state_before: Option<i32>,
    /// The index of its trace's generator in its cohort.
    #[serde(skip)]
    pub generator: u32,
    #[serde(default)]
    pub fields: BTreeMap<String, String>,
    /// The category that a model gave the step, keyed by the run of `categories`.
    #[serde(skip)]
    pub labelled: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Labelled {
    pub trace_id: i64,
    pub step: i32,
    pub run: String,
    pub category: String,
}

/// A trace's steps in order, with the index of its question.
pub type Chain<'a> = (u32, &'a [Step]);

/// The step scores of one method in one run.
pub struct StepMethod {
    pub method: String,
    pub run: String,
    pub importance: Importance,
    pub is_trained: bool,
    pub reads_labels: bool,
    pub scores: StepScores,
}

impl StepMethod {
    pub fn of(&self, step: &Step) -> Option<f64> {
        self.scores.get(&(step.trace_id, step.step)).copied()
    }

    pub fn importance_of(&self, step: &Step) -> Option<f64> {
        self.of(step).map(|value| self.importance.of(value))
    }

    /// A copy of `base` with the columns that identify this method and run.
    pub fn row(&self, base: &Row) -> Row {
        crate::row! { base; method: &self.method, run: &self.run, reads_labels: self.reads_labels, trained: self.is_trained, scorer: self.label() }
    }

    /// The method, and the run unless it is the default.
    pub fn name(&self) -> String {
        if self.run == DEFAULT_RUN { self.method.clone() } else { format!("{} ({})", self.method, self.run) }
    }

    /// The name, marked if the method is trained or reads the labels.
    pub fn label(&self) -> String {
        self.name() + metrics::mark(self.is_trained, self.reads_labels)
    }
}

/// One cohort's steps and their scores.
pub struct CohortSteps<'a> {
    pub cohort: &'a Cohort,
    pub chains: &'a [Chain<'a>],
    pub scorers: &'a [&'a StepMethod],
    pub options: &'a EvalOptions,
    /// The cohort's [`Cohort::row`].
    pub row: Row,
}

impl CohortSteps<'_> {
    /// Every step, with the index of its question.
    pub fn steps(&self) -> impl Iterator<Item = (u32, &Step)> {
        self.chains.iter().flat_map(|&(question, steps)| steps.iter().map(move |step| (question, step)))
    }

    /// What `rank` makes of a method and of the baseline, each on the steps that the other scores too. `None` if
    /// they score the same steps, since their own rankings are paired then.
    pub fn on_common<R>(
        &self,
        own: &StepMethod,
        baseline: &StepMethod,
        rank: impl Fn(&StepMethod, &StepMethod) -> R,
    ) -> Option<[R; 2]> {
        let differ = self.steps().any(|(_, step)| own.of(step).is_some() != baseline.of(step).is_some());
        differ.then(|| [rank(own, baseline), rank(baseline, own)])
    }

    /// The scorer that `--baseline` names, by its method or as a table shows it. The default is the length
    /// control, if it scores any step.
    pub fn baseline(&self, asked: Option<&str>) -> Result<Option<&StepMethod>> {
        let (name, all) = (asked.unwrap_or(STEP_CONTROLS[0]), self.scorers.iter().copied());
        let of_method = Vec::from_iter(all.clone().filter(|scorer| scorer.method == name));
        let only_run = of_method.first().copied().filter(|_| of_method.len() == 1);
        match all.clone().find(|scorer| scorer.name() == name).or(only_run) {
            None if asked.is_some() => bail!(
                "'{name}' is not one score of the steps of {}; --baseline takes: {}",
                self.cohort.name(),
                Vec::from_iter(all.map(StepMethod::name)).join(", ")
            ),
            found => Ok(found),
        }
    }
}
