//! Buffering a trace's states or logits until the trace ends: in memory up to a cap, and beyond it on disk.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cotlake_core::math::vector;

/// The most bytes that are read back from disk at a time.
const BLOCK_BYTES: usize = 16 << 20;

/// A growing list of rows of `width` floats, which spills to a temporary file.
pub struct Spool {
    width: usize,
    cap_bytes: usize,
    folder: PathBuf,
    /// The first `rows_on_disk` rows, once the spool has spilled.
    file: Option<File>,
    rows_on_disk: usize,
    /// The rows that follow those on disk.
    memory: Vec<f32>,
}

impl Spool {
    /// An empty spool that holds `cap_bytes` in memory, and the rest in a nameless file in `folder`.
    pub fn new(width: usize, cap_bytes: usize, folder: &Path) -> Self {
        Self { width, cap_bytes, folder: folder.to_owned(), file: None, rows_on_disk: 0, memory: Vec::new() }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows_on_disk + self.memory.len() / self.width
    }

    fn offset(&self, row: usize, column: usize) -> SeekFrom {
        SeekFrom::Start(((row * self.width + column) * size_of::<f32>()) as u64)
    }

    /// Adds whole rows.
    pub fn push(&mut self, rows: &[f32]) -> Result<()> {
        if size_of_val(self.memory.as_slice()) + size_of_val(rows) > self.cap_bytes && !self.memory.is_empty()
        {
            self.spill().with_context(|| {
                format!("cannot write in {} (free some space, then run again)", self.folder.display())
            })?;
        }
        self.memory.extend_from_slice(rows);
        Ok(())
    }

    fn spill(&mut self) -> std::io::Result<()> {
        let mut file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.folder), Ok)?;
        file.seek(self.offset(self.rows_on_disk, 0))?;
        file.write_all(bytemuck::cast_slice(&self.memory))?;
        (self.rows_on_disk, self.file) = (self.rows(), Some(file));
        self.memory.clear();
        Ok(())
    }

    /// Keeps only the first `rows`.
    pub fn truncate(&mut self, rows: usize) {
        self.rows_on_disk = self.rows_on_disk.min(rows);
        self.memory.truncate((rows - self.rows_on_disk) * self.width);
    }

    /// Copies a block of rows and columns into a row-major vector.
    pub fn slice(&self, rows: Range<usize>, columns: Range<usize>) -> Result<Vec<f32>> {
        let mut values = vec![0.0; rows.len() * columns.len()];
        for (row, target) in rows.zip(values.chunks_mut(columns.len())) {
            match self.file.as_ref().filter(|_| row < self.rows_on_disk) {
                Some(mut file) => {
                    file.seek(self.offset(row, columns.start))?;
                    file.read_exact(bytemuck::cast_slice_mut(target))?;
                }
                None => target
                    .copy_from_slice(&self.memory[(row - self.rows_on_disk) * self.width..][columns.clone()]),
            }
        }
        Ok(values)
    }

    /// Hands all rows to `visit` in blocks, each with the number of its first row.
    pub fn blocks(&self, mut visit: impl FnMut(usize, &[f32]) -> Result<()>) -> Result<()> {
        let block_rows = (BLOCK_BYTES / size_of::<f32>() / self.width).max(1);
        if let Some(mut file) = self.file.as_ref() {
            let mut block = Vec::new();
            for first in (0..self.rows_on_disk).step_by(block_rows) {
                block.resize(block_rows.min(self.rows_on_disk - first) * self.width, 0.0);
                file.seek(self.offset(first, 0))?;
                file.read_exact(bytemuck::cast_slice_mut(&mut block))?;
                visit(first, &block)?;
            }
        }
        let firsts = (self.rows_on_disk..).step_by(block_rows);
        firsts
            .zip(self.memory.chunks(block_rows * self.width))
            .try_for_each(|(first, block)| visit(first, block))
    }
}

/// Pools a stream of rows into their mean and the last row.
#[derive(Clone, Default)]
pub struct Pool {
    sum: Vec<f64>,
    /// The last row.
    pub last: Vec<f32>,
    /// The number of rows.
    pub rows: usize,
}

impl Pool {
    /// Adds a row.
    pub fn add(&mut self, row: &[f32]) {
        self.add_all(row, row.len());
    }

    /// A pool of `rows` rows that was made elsewhere. Its mean or its last row may be empty.
    pub fn given(rows: usize, mean: &[f32], last: Vec<f32>) -> Self {
        Self { sum: mean.iter().map(|&value| f64::from(value) * rows as f64).collect(), last, rows }
    }

    /// Adds one or more rows of `width` values.
    pub fn add_all(&mut self, rows: &[f32], width: usize) {
        self.sum.resize(width, 0.0);
        vector::accumulate_all(&mut self.sum, rows);
        self.rows += rows.len() / width;
        self.last.clear();
        self.last.extend_from_slice(&rows[rows.len() - width..]);
    }

    /// Adds the sum of some rows, and leaves `last` to the caller.
    pub fn add_sum(&mut self, sum: &[f32], rows: usize) {
        self.sum.resize(sum.len(), 0.0);
        vector::accumulate(&mut self.sum, sum, 1.0);
        self.rows += rows;
    }

    /// Adds the rows of an earlier pool before its own, of which it must have some.
    pub fn prepend(&mut self, earlier: &Self) {
        self.sum.iter_mut().zip(&earlier.sum).for_each(|(sum, earlier)| *sum += earlier);
        self.rows += earlier.rows;
    }

    /// The mean row.
    pub fn mean(&self) -> Vec<f32> {
        self.sum.iter().map(|sum| (sum / self.rows as f64) as f32).collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;

    #[test]
    fn a_spool_behaves_as_a_vector_whatever_its_cap() {
        let folder = tempfile::tempdir().unwrap();
        let mut rng = ChaCha8Rng::seed_from_u64(6);
        for cap in [0, 40, 1 << 20] {
            let (mut spool, mut plain) = (Spool::new(3, cap, folder.path()), Vec::new());
            for _ in 0..300 {
                if rng.random_range(0..8) == 0 {
                    let rows = rng.random_range(0..=spool.rows());
                    spool.truncate(rows);
                    plain.truncate(rows * 3);
                }
                let row: [f32; 3] = rng.random();
                spool.push(&row).unwrap();
                plain.extend(row);
                let mut read = Vec::new();
                let collect = |first: usize, block: &[f32]| {
                    assert_eq!(first * 3, read.len());
                    read.extend_from_slice(block);
                    Ok(())
                };
                spool.blocks(collect).unwrap();
                assert_eq!(read, plain);
                let ends: Vec<f32> = plain.chunks(3).skip(1).flat_map(|row| row[1..].to_vec()).collect();
                assert_eq!(spool.slice(1..spool.rows(), 1..3).unwrap(), ends);
            }
        }
    }
}
