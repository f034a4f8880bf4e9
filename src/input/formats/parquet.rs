//! Parquet files.

use std::fs::File;

use anyhow::{Context, Result};
use datafusion::arrow::json::{WriterBuilder, writer::JsonArray};
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Map, Value};

use super::{Accept, Place};

pub fn read(file: File, place: &Place, accept: Accept) -> Result<()> {
    let unreadable = || format!("cannot read {place} as Parquet; was it cut off?");
    let builder = ParquetRecordBatchReaderBuilder::try_new(file).with_context(unreadable)?;
    let mut number = 0;
    for batch in builder.with_batch_size(256).build().with_context(unreadable)? {
        let rows = || -> Result<Vec<Map<String, Value>>> {
            // A null can mean something: no mistake, or no response after the thinking.
            let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
            writer.write(&batch?)?;
            writer.finish()?;
            Ok(serde_json::from_slice(&writer.into_inner())?)
        };
        for row in rows().with_context(unreadable)? {
            number += 1;
            accept(row, place.at("row", number))?;
        }
    }
    Ok(())
}
