//! A part of a store: what a pipeline asks for now, of all that earlier runs of it have added.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{Measured, Shard, Table};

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
    pub(crate) fn asked<'a>(
        &'a self,
        measure: Table,
        run: &'a str,
    ) -> Option<impl Iterator<Item = &'a Coverage>> {
        Some(self.runs.as_ref()?.iter().filter(move |asked| asked.measure == measure && asked.run == run))
    }

    pub(super) fn has_run(&self, measure: Table, run: &str) -> bool {
        self.asked(measure, run).is_none_or(|mut asked| asked.next().is_some())
    }

    pub(crate) fn limit_of_run(&self, measure: Table, run: &str, dataset: &str) -> usize {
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
