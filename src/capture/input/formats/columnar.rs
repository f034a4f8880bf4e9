//! Parquet and Arrow files.

use std::fs::File;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};
use arrow::json::WriterBuilder;
use arrow::json::writer::JsonArray;
use cotlake_core::panics::caught;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Map, Value};

use crate::input::literal::as_strict_json;
use crate::input::place::{Accept, Place};

const BATCH_ROWS: usize = 256;

/// A file format that is read as Arrow record batches.
#[derive(Clone, Copy)]
pub enum Columnar {
    Parquet,
    /// The Arrow IPC file format, also known as Feather version 2.
    ArrowFile,
    /// The Arrow IPC stream format, in which Hugging Face `datasets` saves.
    ArrowStream,
}

type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>>>;

impl Columnar {
    /// The format of a file that starts with these bytes.
    pub fn of(start: &[u8]) -> Option<Self> {
        let marks: [(&[u8], _); 3] =
            [(b"PAR1", Self::Parquet), (b"ARROW1", Self::ArrowFile), (&[0xff; 4], Self::ArrowStream)];
        marks.into_iter().find(|(mark, _)| start.starts_with(mark)).map(|(_, format)| format)
    }

    fn open(self, file: File) -> Result<Batches> {
        Ok(match self {
            Self::Parquet => {
                Box::new(ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(BATCH_ROWS).build()?)
            }
            Self::ArrowFile => Box::new(FileReader::try_new_buffered(file, None)?),
            Self::ArrowStream => Box::new(StreamReader::try_new_buffered(file, None)?),
        })
    }

    pub fn read(self, file: File, place: &Place, accept: Accept) -> Result<()> {
        let name = if matches!(self, Self::Parquet) { "Parquet" } else { "Arrow" };
        let unreadable = || format!("cannot read {place} as {name}; was it cut off or damaged?");
        let (mut batches, mut number) = (caught(|| self.open(file)).flatten().with_context(unreadable)?, 0);
        while let Some(batch) =
            caught(|| Ok(batches.next().transpose()?)).flatten().with_context(unreadable)?
        {
            for start in (0..batch.num_rows()).step_by(BATCH_ROWS) {
                let part = batch.slice(start, BATCH_ROWS.min(batch.num_rows() - start));
                for row in caught(|| rows(&part)).flatten().with_context(unreadable)? {
                    number += 1;
                    accept(row, place.at("row", number))?;
                }
            }
        }
        Ok(())
    }
}

fn rows(batch: &RecordBatch) -> Result<Vec<Map<String, Value>>> {
    // Nulls are kept because they carry meaning: no faulty step, or no response after the thinking.
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    Ok(serde_json::from_slice(&as_strict_json(&writer.into_inner()))?)
}
