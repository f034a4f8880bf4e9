//! A view: the part of a store that a pipeline file asks for. The store may hold more, from earlier runs of
//! the pipeline with other settings.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{Measured, Shard, Table};

/// For each data set, how many of its first questions a view includes.
pub type Limits = BTreeMap<String, usize>;

/// The part of one run (of `measure`, a probe or a critic) that a pipeline asks for.
#[derive(Clone, Debug)]
pub struct Coverage {
    /// The table that the run fills.
    pub measure: Table,
    /// The run's name.
    pub run: String,
    /// The data sets that are asked for; empty for all.
    pub datasets: Vec<String>,
    /// How many of each data set's first questions are asked for; `None` for all.
    pub limit: Option<usize>,
    /// The number of rollouts from each prefix.
    pub rollouts: Option<u32>,
}

/// Rows that a view excludes, although the view includes their files.
#[derive(Clone, Debug, Serialize)]
pub struct Exclusion {
    /// The table and name of the run whose rows are excluded; `None` if the traces are excluded from every
    /// table.
    pub run: Option<(Table, String)>,
    /// The traces whose rows are left out.
    pub traces: BTreeSet<i64>,
    /// If set, the rollouts with this index or a higher one are excluded, for every trace.
    pub rollouts: Option<u32>,
}

/// The part of a store that readers see. A field that is `None` includes everything of its kind.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// The included data sets, each with its number of included questions.
    pub questions: Option<Limits>,
    /// The included runs, and the part of each that is included.
    pub runs: Option<Vec<Coverage>>,
    /// The names of the included scoring methods, among those that users have added to the store.
    pub methods: Option<BTreeSet<String>>,
    /// The names of the included commits of EBRM's runs.
    pub planned: Option<BTreeSet<String>>,
}

impl Coverage {
    /// A coverage of the whole run.
    pub fn whole(measure: Table, run: String) -> Self {
        Self { measure, run, datasets: Vec::new(), limit: None, rollouts: None }
    }
}

impl View {
    /// How many of a data set's first questions the view includes.
    pub(super) fn limit(&self, dataset: &str) -> usize {
        self.questions.as_ref().map_or(usize::MAX, |limits| limits.get(dataset).copied().unwrap_or(0))
    }

    /// The coverages of a run, one for each section of the pipeline that names the run. `None` if the view
    /// does not restrict runs.
    pub(super) fn asked<'a>(
        &'a self,
        measure: Table,
        run: &'a str,
    ) -> Option<impl Iterator<Item = &'a Coverage>> {
        Some(self.runs.as_ref()?.iter().filter(move |asked| asked.measure == measure && asked.run == run))
    }

    pub(super) fn has_run(&self, measure: Table, run: &str) -> bool {
        self.asked(measure, run).is_none_or(|mut asked| asked.next().is_some())
    }

    pub(super) fn limit_of_run(&self, measure: Table, run: &str, dataset: &str) -> usize {
        let covers = |asked: &&Coverage| {
            asked.datasets.is_empty() || asked.datasets.iter().any(|name| name == dataset)
        };
        let limit = |asked: &Coverage| asked.limit.unwrap_or(usize::MAX);
        self.asked(measure, run)
            .map_or(usize::MAX, |asked| asked.filter(covers).map(limit).max().unwrap_or(0))
    }

    pub(super) fn has_measured(&self, measured: &Measured, shard: &Shard) -> bool {
        let of_run = self.limit_of_run(measured.measure, &measured.run, &shard.dataset);
        shard.start < self.limit(&shard.dataset).min(of_run)
    }
}
