//! Parquet files.

use std::fs::File;

use anyhow::{Context, Result};
use datafusion::arrow::json::{WriterBuilder, writer::JsonArray};
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Map, Value};

use super::{Accept, Place};
use crate::panics::caught;

pub fn read(file: File, place: &Place, accept: Accept) -> Result<()> {
    let unreadable = || format!("cannot read {place} as Parquet; was it cut off or damaged?");
    let open = || anyhow::Ok(ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(256).build()?);
    let (mut batches, mut number) = (caught(open).flatten().with_context(unreadable)?, 0);
    let mut next_rows = || -> Result<Option<Vec<Map<String, Value>>>> {
        let Some(batch) = batches.next() else { return Ok(None) };
        // A null can mean something: no mistake, or no response after the thinking.
        let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
        writer.write(&batch?)?;
        writer.finish()?;
        Ok(Some(serde_json::from_slice(&writer.into_inner())?))
    };
    while let Some(rows) = caught(&mut next_rows).flatten().with_context(unreadable)? {
        for row in rows {
            number += 1;
            accept(row, place.at("row", number))?;
        }
    }
    Ok(())
}
