//! Reading a store through a view.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use cotlake_core::hash;
use serde::Deserialize;

use crate::view::{Coverage, Exclusion, View};
use crate::{Shard, Store, Table};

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
