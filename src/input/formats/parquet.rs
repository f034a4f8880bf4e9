//! Parquet files.

use std::cell::Cell;
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::{Context, Result, bail};
use datafusion::arrow::json::{WriterBuilder, writer::JsonArray};
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Map, Value};

use super::{Accept, Place};

thread_local! {
    /// Whether a panic on this thread will become an error.
    static IS_CAUGHT: Cell<bool> = const { Cell::new(false) };
}

/// The Parquet reader panics on some damaged files. This makes an error of that, and prints nothing.
fn caught<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CAUGHT.get() {
                usual(info);
            }
        }));
    });
    IS_CAUGHT.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_CAUGHT.set(false);
    outcome.unwrap_or_else(|_| bail!("its contents are malformed"))
}

pub fn read(file: File, place: &Place, accept: Accept) -> Result<()> {
    let unreadable = || format!("cannot read {place} as Parquet; was it cut off or damaged?");
    let open = || Ok(ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(256).build()?);
    let (mut batches, mut number) = (caught(open).with_context(unreadable)?, 0);
    let mut next_rows = || -> Result<Option<Vec<Map<String, Value>>>> {
        let Some(batch) = batches.next() else { return Ok(None) };
        // A null can mean something: no mistake, or no response after the thinking.
        let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
        writer.write(&batch?)?;
        writer.finish()?;
        Ok(Some(serde_json::from_slice(&writer.into_inner())?))
    };
    while let Some(rows) = caught(&mut next_rows).with_context(unreadable)? {
        for row in rows {
            number += 1;
            accept(row, place.at("row", number))?;
        }
    }
    Ok(())
}
