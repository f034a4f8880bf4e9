//! The tables of steps: which scores find the faulty ones and the important ones, and the scores' means.

mod correlation;
mod detection;
mod energy;
mod gain;
mod importance;
mod runs;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::cohort::{self, Cohort, Scoring};
use super::metrics::READS_LABELS_NOTE;
use super::printer::Report;
use crate::engine::Parameters;
use crate::methods::{Features, Importance, Method, STEP_CONTROLS, StepScores};
use crate::stats::bootstrap::Bootstrap;
use crate::store::{DEFAULT_RUN, Store};

/// Which steps a table has, and how it sorts them.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct StepSettings {
    /// Takes only the step of this index, from 0, of each trace
    #[arg(long, value_name = "INDEX")]
    step: Option<u16>,
    /// The field of the input's steps that holds their category [default: category]
    #[arg(long, value_name = "FIELD")]
    category: Option<String>,
    /// The share of the steps, in percent, in which --of importance takes the precision [default: 5]
    #[arg(long, value_name = "K", value_parser = percentage)]
    pub top: Option<f64>,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number
        .filter(|number| *number > 0.0 && *number <= 100.0)
        .ok_or("expected a number above 0 and at most 100")
}

impl StepSettings {
    fn top(&self) -> f64 {
        self.top.unwrap_or(5.0)
    }

    /// Whether steps are chosen or sorted in a way of their own.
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
    /// Whether its trace ends right.
    correct: Option<bool>,
    /// The number of its trace's steps.
    of: usize,
    /// SARE's, and that of the last step before it that has one.
    state: Option<i32>,
    #[serde(skip)]
    state_before: Option<i32>,
    /// The index of its trace's generator in its cohort.
    #[serde(skip)]
    generator: u32,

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
    importance: Importance,
    reads_labels: bool,
    scores: StepScores,
}

impl Scorer {
    fn of(&self, step: &Step) -> Option<f64> {
        self.scores.get(&(step.trace_id, step.step)).copied()
    }

    fn importance_of(&self, step: &Step) -> Option<f64> {
        self.of(step).map(|value| self.importance.of(value))
    }

    /// Its name for people.
    fn label(&self) -> String {
        let run = if self.run == DEFAULT_RUN { String::new() } else { format!(" ({})", self.run) };
        format!("{}{run}{}", self.method, if self.reads_labels { " §" } else { "" })
    }
}

/// One of the tables of steps.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Detection,
    Gain,
    Importance,
    Correlation,
    Energy,
}

impl Part {
    /// Whether it has a place for a method.
    pub fn takes(self, method: &Method) -> bool {
        let is_control = STEP_CONTROLS.contains(&method.name.as_str());
        match self {
            Self::Detection => method.importance != Importance::Only,
            Self::Gain => method.importance != Importance::Only && !is_control && method.name != energy::SARE,
            Self::Importance | Self::Correlation => method.importance != Importance::None,
            Self::Energy => method.name == energy::SARE,
        }
    }
}

/// Collects the tables of several stores.
pub struct StepTables<'a> {
    settings: &'a StepSettings,
    scoring: &'a Scoring,
    bootstrap: Bootstrap,
    /// The first is the one that programs get.
    parts: Vec<(Part, Report)>,
    notes: Vec<String>,
    cohorts: Vec<Cohort>,
}

impl<'a> StepTables<'a> {
    pub fn new(
        settings: &'a StepSettings,
        scoring: &'a Scoring,
        bootstrap: Bootstrap,
        parts: &[Part],
    ) -> Self {
        let empty = |part| match part {
            Part::Detection => detection::report(scoring),
            Part::Gain | Part::Energy => gain::report(scoring),
            Part::Importance => importance::report(scoring, settings.top()),
            Part::Correlation => correlation::report(scoring),
        };
        let parts = parts.iter().map(|&part| (part, empty(part))).collect();
        Self { settings, scoring, bootstrap, parts, notes: Vec::new(), cohorts: Vec::new() }
    }

    /// A store's steps, by trace.
    fn steps(&self, store: &Store, features: &Features) -> Result<HashMap<i64, Vec<Step>>> {
        let StepSettings { step: only, category, .. } = self.settings;
        let field = category.as_ref().filter(|field| *field != "category");
        let mut steps: Vec<Step> = features.rows(&format!(
            "SELECT s.trace_id, s.step, faulty, category, operation(text) AS operation, correct, state,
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
        steps.sort_by_key(|step| (step.trace_id, step.step));
        for trace in steps.chunk_by_mut(|a, b| a.trace_id == b.trace_id) {
            let mut last = None;
            for step in trace {
                (step.state_before, last) = (last, step.state.or(last));
            }
        }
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
        for &method in methods {
            let runs = features.step_scores(method, parameters)?.into_iter();
            let scorer = |(run, scores)| Scorer {
                method: method.name.clone(),
                run,
                importance: method.importance,
                reads_labels: method.reads_labels,
                scores,
            };
            scorers.extend(runs.map(|run| (method, scorer(run))));
        }
        scorers.sort_by_key(|(method, _)| STEP_CONTROLS.contains(&method.name.as_str()));
        let first = self.parts[0].0;
        if matches!(first, Part::Detection | Part::Gain)
            && !scorers.iter().any(|(method, _)| Part::Gain.takes(method))
        {
            self.notes.push(format!("{name} has no gains; add them with `cotlake measure STORE answers`."));
        }
        let (mut steps, cohorts) = (
            self.steps(store, features)?,
            cohort::cohorts(name, store, features, self.scoring, &["question"])?,
        );
        for member in cohorts.iter().flat_map(|cohort| &cohort.members) {
            steps
                .get_mut(&member.trace_id)
                .into_iter()
                .flatten()
                .for_each(|step| step.generator = member.generator_index);
        }
        let is_marked = scorers.iter().any(|(method, _)| method.reads_labels)
            && !self.notes.iter().any(|note| note == READS_LABELS_NOTE);
        self.notes.extend(is_marked.then(|| READS_LABELS_NOTE.into()));
        if first != Part::Energy {
            self.notes.extend(runs::notes(name, store, features, &cohorts)?);
        }
        let labels = (first == Part::Importance)
            .then(|| importance::labels(features))
            .transpose()?
            .unwrap_or_default();
        for cohort in cohorts {
            let chain = |member: &cohort::Member| {
                Some((member.question_index, steps.get(&member.trace_id)?.as_slice()))
            };
            let chains: Vec<Chain> = cohort.members.iter().filter_map(chain).collect();
            let has_scores = |scorer: &&Scorer| {
                chains.iter().flat_map(|chain| chain.1).any(|step| scorer.of(step).is_some())
            };
            for (part, report) in &mut self.parts {
                let own = scorers.iter().filter(|(method, _)| part.takes(method)).map(|(_, scorer)| scorer);
                let scorers: Vec<&Scorer> = own.filter(has_scores).collect();
                let view =
                    View { cohort: &cohort, chains: &chains, scorers: &scorers, bootstrap: self.bootstrap };
                match part {
                    Part::Detection => detection::add(report, &view, self.scoring, self.settings.step),
                    Part::Gain => gain::add(report, &view, gain::classes),
                    Part::Importance => {
                        importance::add(report, &view, &labels, self.scoring, self.settings.top())
                    }
                    Part::Correlation => correlation::add(report, &view),
                    Part::Energy => energy::add(report, &view),
                }
            }
            self.cohorts.push(cohort);
        }
        Ok(())
    }

    pub fn finish(self) -> Report {
        let ranks = matches!(self.parts[0].0, Part::Detection | Part::Importance);
        let mut parts = self.parts.into_iter().map(|(_, report)| report);
        let mut report = parts.next().unwrap_or_default();
        report.sheets.extend(parts.flat_map(|part| part.sheets));
        report.notes.extend(self.bootstrap.note().into_iter().chain(self.notes));
        report.notes.extend(cohort::within_note(self.cohorts.iter()).filter(|_| ranks));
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
}
