//! A view: the part of a store that a pipeline file asks for. The store may hold more, from earlier runs of
//! the pipeline with other settings.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use cotlake_core::hash;
use serde::{Deserialize, Serialize};

use crate::{Measured, Shard, Store, Table};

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
        let of_run = self.limit_of_run(measured.measure, &measured.run, &shard.dataset);
        shard.start < self.limit(&shard.dataset).min(of_run)
    }
}

impl Store {
    /// The ids of the traces whose questions rank at or beyond their data set's `limit`. Only shards that
    /// straddle the limit are read, since a view leaves out later shards whole.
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

    /// The same store, in which readers see only what `view` includes. No file is changed.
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

    /// The view through which readers see the store.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// The rows that the store's view excludes from the files that it includes.
    pub fn exclusions(&self) -> &[Exclusion] {
        &self.exclusions
    }

    /// Whether the store's view includes a trace, given that the view includes the trace's shard.
    pub fn includes_trace(&self, trace_id: i64) -> bool {
        let mut everywhere = self.exclusions.iter().filter(|exclusion| exclusion.run.is_none());
        everywhere.all(|exclusion| !exclusion.traces.contains(&trace_id))
    }
}

#[derive(Deserialize)]
struct Asked {
    trace_id: i64,
    question_id: String,
}
