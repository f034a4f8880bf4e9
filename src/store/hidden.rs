//! Reading `hidden` a step at a time, which no SQL aggregate can do without holding the whole table.

use std::fs::File;

use anyhow::{Context, Result};
use bytes::Bytes;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{Int32Type, Int64Type};
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use datafusion::parquet::file::statistics::Statistics;
use memmap2::Mmap;

use super::{Local, Store, StoredFile, files};
use crate::math::gram::Points;

/// So that a batch stays in the processor's cache.
const BATCH_BYTES: usize = 128 << 10;
/// The columns of `hidden`.
const TRACE_ID: usize = 0;
const LAYER: usize = 1;
const STEP: usize = 3;
const STATE: usize = 4;

/// One file of `hidden`.
pub struct HiddenFile<'a> {
    store: &'a Store,
    file: &'a StoredFile,
    local: Local,
    metadata: ArrowReaderMetadata,
}

impl Store {
    /// Opens a file of `hidden`, after checking it against its checksum.
    pub fn hidden<'a>(&'a self, file: &'a StoredFile) -> Result<HiddenFile<'a>> {
        let path = self.path_of(file);
        let local = self.fetch(file)?;
        let load = || anyhow::Ok(ArrowReaderMetadata::load(&File::open(local.path())?, Default::default())?);
        let metadata = load().with_context(|| files::cannot_read(&path))?;
        Ok(HiddenFile { store: self, file, local, metadata })
    }
}

impl HiddenFile<'_> {
    /// Hands `visit` each step's trace, its number, and its tokens' states at one layer. The order is the same at every layer.
    pub fn each_step(&self, layer: usize, mut visit: impl FnMut(i64, usize, &Points)) -> Result<()> {
        let (model, path) = (self.store.model(), self.store.path_of(self.file));
        let groups = self.metadata.metadata().row_groups();
        let holds = |&group: &usize| match groups[group].column(LAYER).statistics() {
            Some(Statistics::Int32(layers)) => layers.min_opt() == Some(&(layer as i32)),
            _ => false,
        };
        let bytes = model.width * model.dtype.size();
        let (mut open, mut states) = ((0, None), Points::new(model.width));
        let mut turn_to = |next: (i64, Option<i32>), states: &mut Points| {
            if next != open {
                open.1.inspect(|&step| visit(open.0, step as usize, states));
                open = next;
                states.clear();
            }
        };
        let mut read = || -> Result<()> {
            // A map saves a copy, and one for each layer keeps only that layer's pages resident.
            // SAFETY: a committed file is never changed.
            let map = unsafe { Mmap::map(&File::open(self.local.path())?)? };
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
                Bytes::from_owner(map),
                self.metadata.clone(),
            )
            .with_row_groups((0..groups.len()).filter(holds).collect())
            .with_batch_size((BATCH_BYTES / bytes).max(1));
            for batch in reader.build()? {
                let batch = batch?;
                let (ids, steps) = (
                    batch.column(TRACE_ID).as_primitive::<Int64Type>(),
                    batch.column(STEP).as_primitive::<Int32Type>(),
                );
                let packed = batch.column(STATE).as_fixed_size_binary();
                for (row, step) in steps.iter().enumerate() {
                    turn_to((ids.value(row), step), &mut states);
                    if step.is_some() {
                        states.push(&model.dtype.unpack(packed.value(row)));
                    }
                }
            }
            turn_to((0, None), &mut states);
            Ok(())
        };
        read().with_context(|| files::cannot_read(&path))
    }
}
