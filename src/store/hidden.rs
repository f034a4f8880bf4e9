//! Reads one layer of the `hidden` table in token order, which SQL could do only by sorting the whole table.

use std::fs::File;

use anyhow::{Context, Result};
use arrow::array::AsArray;
use arrow::datatypes::{Int32Type, Int64Type};
use bytes::Bytes;
use memmap2::Mmap;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::file::statistics::Statistics;

use crate::{Local, Store, StoredFile, files};

/// The size of a record batch, small enough to stay in the CPU cache.
const BATCH_BYTES: usize = 128 << 10;
/// The indices of the columns of `hidden`.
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
    /// Calls `visit` with the trace id, the step and the hidden state at `layer` of each token that is in a
    /// step. The order is the same at every layer, and a step's tokens are consecutive.
    pub fn each_state(&self, layer: usize, mut visit: impl FnMut(i64, usize, &[f32])) -> Result<()> {
        let (model, path) = (self.store.model(), self.store.path_of(self.file));
        let groups = self.metadata.metadata().row_groups();
        let holds = |&group: &usize| match groups[group].column(LAYER).statistics() {
            Some(Statistics::Int32(layers)) => layers.min_opt() == Some(&(layer as i32)),
            _ => false,
        };
        let bytes = model.width * model.dtype.size();
        let mut read = || -> Result<()> {
            // A memory map saves a copy, and mapping the file anew for each layer keeps only that layer's
            // pages resident.
            // SAFETY: a committed file is never changed.
            let map = Bytes::from_owner(unsafe { Mmap::map(&File::open(self.local.path())?)? });
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(map, self.metadata.clone())
                .with_row_groups((0..groups.len()).filter(holds).collect())
                .with_batch_size((BATCH_BYTES / bytes).max(1));
            for batch in reader.build()? {
                let batch = batch?;
                let ids = batch.column(TRACE_ID).as_primitive::<Int64Type>();
                let steps = batch.column(STEP).as_primitive::<Int32Type>();
                let packed = batch.column(STATE).as_fixed_size_binary();
                for (row, step) in steps.iter().enumerate() {
                    if let Some(step) = step {
                        visit(ids.value(row), step as usize, &model.dtype.unpack(packed.value(row)));
                    }
                }
            }
            Ok(())
        };
        read().with_context(|| files::cannot_read(&path))
    }
}
