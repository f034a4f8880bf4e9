//! Stores runs whose rows were computed elsewhere and arrive all at once.

use std::collections::HashMap;

use anyhow::Result;

use super::writer::{Row, RunWriter};
use crate::{Measured, Run, Store};

/// Whether the store has the run's rows for every shard, at the run's revision. Fails if the stored run of
/// that name has other settings.
pub fn is_recorded(store: &Store, run: &Run) -> Result<bool> {
    let is_own = |stored: &Run| stored.measure == run.measure && stored.name == run.name;
    let Some(stored) = store.runs()?.into_iter().find(is_own) else { return Ok(false) };
    store.check_run(&Run { revision: stored.revision.clone(), ..run.clone() })?;
    Ok(stored.revision == run.revision && store.commits_of(run)?.len() == store.shards()?.len())
}

/// Replaces all rows of a run with `rows`, which are keyed by trace id.
pub fn record<R: Row>(store: &Store, run: &Run, mut rows: HashMap<i64, Vec<R>>) -> Result<()> {
    store.remove_run(run)?;
    store.add_run(run)?;
    let staging = store.staging()?;
    for shard in store.shards()? {
        let content = Measured { measure: run.measure, run: run.name.clone(), shard: shard.name.clone() };
        let mut writer = RunWriter::new(content);
        for trace_id in store.trace_ids(&shard)? {
            writer.add(trace_id, rows.remove(&trace_id).unwrap_or_default());
        }
        writer.save(store, &staging)?;
    }
    Ok(())
}
