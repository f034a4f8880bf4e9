//! A part of a store: what a pipeline asks for now, of all that earlier runs of it have added.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Measured, Shard, Store, Table};
use crate::math::hash;

/// For each data set, the number of its first questions that are taken.
pub type Limits = BTreeMap<String, usize>;

/// What was asked of one run of `measure`, a probe or a critic.
#[derive(Clone, Debug)]
pub struct Coverage {
    /// The table that the run fills.
    pub measure: Table,
    /// The run's name.
    pub run: String,
    /// Its data sets; none stands for all.
    pub datasets: Vec<String>,
    /// The number of each one's first questions.
    pub limit: Option<usize>,
    /// The number of rollouts from each prefix.
    pub rollouts: Option<u32>,
}

/// Rows that a view leaves out of the files that it takes.
#[derive(Clone, Debug, Serialize)]
pub struct Exclusion {
    /// The run whose rows these are; `None` for those of every table.
    pub run: Option<(Table, String)>,
    /// The traces whose rows are left out.
    pub traces: BTreeSet<i64>,
    /// The first rollout that is left out.
    pub rollouts: Option<u32>,
}

/// What is taken of a store. `None` takes all of a kind.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// The data sets and their questions.
    pub questions: Option<Limits>,
    /// The runs.
    pub runs: Option<Vec<Coverage>>,
    /// The names of the methods that were added to the store.
    pub methods: Option<BTreeSet<String>>,
    /// The names of the commits of EBRM's runs.
    pub planned: Option<BTreeSet<String>>,
}

#[derive(Deserialize)]
struct Asked {
    trace_id: i64,
    question_id: String,
}

impl Coverage {
    /// All that a run has.
    pub fn whole(measure: Table, run: String) -> Self {
        Self { measure, run, datasets: Vec::new(), limit: None, rollouts: None }
    }
}

impl View {
    /// The number of a data set's first questions that it takes.
    pub(super) fn limit(&self, dataset: &str) -> usize {
        self.questions.as_ref().map_or(usize::MAX, |limits| limits.get(dataset).copied().unwrap_or(0))
    }

    /// What was asked of a run, by each section that names it.
    fn asked<'a>(&'a self, measure: Table, run: &'a str) -> Option<impl Iterator<Item = &'a Coverage>> {
        Some(self.runs.as_ref()?.iter().filter(move |asked| asked.measure == measure && asked.run == run))
    }

    pub(super) fn has_run(&self, measure: Table, run: &str) -> bool {
        self.asked(measure, run).is_none_or(|mut asked| asked.next().is_some())
    }

    fn limit_of_run(&self, measure: Table, run: &str, dataset: &str) -> usize {
        let covers = |asked: &&Coverage| {
            asked.datasets.is_empty() || asked.datasets.iter().any(|name| name == dataset)
        };
        let limit = |asked: &Coverage| asked.limit.unwrap_or(usize::MAX);
        self.asked(measure, run)
            .map_or(usize::MAX, |asked| asked.filter(covers).map(limit).max().unwrap_or(0))
    }

    pub(super) fn has_measured(&self, measured: &Measured, shard: &Shard) -> bool {
        shard.start
            < self.limit(&shard.dataset).min(self.limit_of_run(
                measured.measure,
                &measured.run,
                &shard.dataset,
            ))
    }
}

impl Store {
    /// The traces beyond a limit in the shards that reach across it.
    fn beyond(&self, limit: impl Fn(&str) -> usize) -> Result<BTreeSet<i64>> {
        let mut beyond = BTreeSet::new();
        for shard in self.all_shards()? {
            let Shard { dataset, start, end, .. } = &shard.content;
            if (start + 1..*end).contains(&limit(dataset)) {
                let traces: Vec<Asked> =
                    self.read_columns(&shard, Table::Traces, Some(&["trace_id", "question_id"]))?;
                let order = |trace: &Asked| hash::of_text(&trace.question_id);
                let first_beyond =
                    traces.iter().map(order).collect::<BTreeSet<_>>().into_iter().nth(limit(dataset) - start);
                let is_beyond = |trace: &&Asked| first_beyond.is_some_and(|first| order(trace) >= first);
                beyond.extend(traces.iter().filter(is_beyond).map(|trace| trace.trace_id));
            }
        }
        Ok(beyond)
    }

    /// The same store, of which readers get only what the view takes. Nothing in it is changed.
    pub fn through(&self, view: View) -> Result<Self> {
        let mut exclusions =
            vec![Exclusion { run: None, traces: self.beyond(|name| view.limit(name))?, rollouts: None }];
        for Coverage { measure, run, .. } in view.runs.iter().flatten() {
            let rollouts =
                view.asked(*measure, run).into_iter().flatten().filter_map(|asked| asked.rollouts).max();
            let traces = self.beyond(|name| view.limit_of_run(*measure, run, name))?;
            exclusions.push(Exclusion { run: Some((*measure, run.clone())), traces, rollouts });
        }
        exclusions.retain(|exclusion| !exclusion.traces.is_empty() || exclusion.rollouts.is_some());
        Ok(Self { view: Arc::new(view), exclusions: exclusions.into(), ..self.clone() })
    }

    /// What readers take of it.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// The rows that its view leaves out of the files that it takes.
    pub fn exclusions(&self) -> &[Exclusion] {
        &self.exclusions
    }

    /// Whether its view takes a trace of one of its shards.
    pub fn takes_trace(&self, trace_id: i64) -> bool {
        self.exclusions
            .iter()
            .all(|exclusion| exclusion.run.is_some() || !exclusion.traces.contains(&trace_id))
    }
}
