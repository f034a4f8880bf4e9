//! The table `folds`: each trace's cross-validation fold, for scores that users fit themselves.

use std::sync::Arc;

use anyhow::Result;
use cotlake_core::stats::Folds;
use cotlake_store::{StoredFile, Table, identity, rows};
use datafusion::arrow::array::{Int32Array, Int64Array};
use serde::Deserialize;

use super::cache::{DerivedCache, Group};
use crate::engine::Parameters;

#[derive(Deserialize)]
struct Asked {
    trace_id: i64,
    question_id: String,
    question: String,
}

/// The table's file, which covers the whole store. It is rewritten if it is stale.
pub fn current(cache: &DerivedCache, groups: &[Group]) -> Result<Vec<StoredFile>> {
    let whole = Group::whole(groups);
    cache.current(
        whole.commit(Table::Folds),
        Table::Folds,
        whole.fingerprint("", &[Table::Traces])?,
        |writer| {
            let mut traces = Vec::new();
            let sql = "SELECT trace_id, question_id, question FROM traces";
            cache.catalog(&whole).run(sql, &Parameters::new(), |batch| {
                let keyed = |own: Asked| (own.trace_id, identity::names(&own.question_id, &own.question));
                traces.extend(rows::from_batch(&batch)?.into_iter().map(keyed));
                Ok(())
            })?;
            traces.sort_unstable();
            let folds = Folds::new(traces.iter().map(|trace| trace.1));
            let ids = Int64Array::from_iter_values(traces.iter().map(|trace| trace.0));
            let numbers = Int32Array::from_iter_values(traces.iter().map(|trace| folds.of(trace.1) as i32));
            writer.write_columns(0, vec![Arc::new(ids), Arc::new(numbers)])
        },
    )
}
