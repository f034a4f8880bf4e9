//! The KV cache of a batch of sequences, each in its own slot.

use anyhow::{Result, bail};

use super::dense_cache::DenseCache;
use crate::kernels::Pages;

/// The keys and values of some sequences.
pub struct KvCache(pub(super) Slots);

pub(super) enum Slots {
    /// For cotlake's attention. Copies of a sequence share its pages, so they cost almost nothing.
    Paged(Vec<Pages>),
    /// For ONNX Runtime's attention, and for exports.
    Dense(DenseCache),
}

impl KvCache {
    /// The number of slots.
    pub fn slots(&self) -> usize {
        match &self.0 {
            Slots::Paged(slots) => slots.len(),
            Slots::Dense(cache) => cache.lengths.len(),
        }
    }

    /// The number of tokens in a slot.
    pub fn length(&self, slot: usize) -> usize {
        match &self.0 {
            Slots::Paged(slots) => slots[slot].length(),
            Slots::Dense(cache) => cache.lengths[slot],
        }
    }

    /// Forgets all but the first `length` tokens of a slot.
    pub fn truncate(&mut self, slot: usize, length: usize) {
        match &mut self.0 {
            Slots::Paged(slots) => slots[slot].truncate(length),
            Slots::Dense(cache) => cache.lengths[slot] = cache.lengths[slot].min(length),
        }
    }

    /// Makes `slot` a copy of the slot `from` of `source`.
    pub fn copy_from(&mut self, slot: usize, source: &Self, from: usize) -> Result<()> {
        match (&mut self.0, &source.0) {
            (Slots::Paged(slots), Slots::Paged(source)) => slots[slot].clone_from(&source[from]),
            (Slots::Dense(cache), Slots::Dense(source)) => cache.copy_from(slot, source, from)?,
            _ => bail!("the KV caches are of different models"),
        }
        Ok(())
    }

    /// A new cache with a slot for each of `lengths`, which holds that many tokens of the slot `from`.
    pub fn fork(&self, from: usize, lengths: &[usize]) -> Result<Self> {
        let mut forked = Self(match &self.0 {
            Slots::Paged(_) => Slots::Paged(vec![Pages::default(); lengths.len()]),
            Slots::Dense(cache) => Slots::Dense(DenseCache::new(cache.layout, lengths.len())?),
        });
        for (slot, &length) in lengths.iter().enumerate() {
            forked.copy_from(slot, self, from)?;
            forked.truncate(slot, length);
        }
        Ok(forked)
    }
}
