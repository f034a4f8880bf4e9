//! The KV cache of a batch of sequences, each in its own slot.

use anyhow::{Result, bail};

use super::dense_cache::DenseCache;
use crate::kernels::Pages;

/// The keys and values of some sequences.
pub struct KvCache {
    pub(super) slots: Slots,
    pub(super) histories: Vec<History>,
}

/// What it takes to compute a slot again, which LongRoPE needs when a sequence passes from short to long or back.
#[derive(Clone, Default)]
pub(super) struct History {
    pub tokens: Vec<u32>,
    /// Whether the slot's keys and values are those of a long sequence.
    pub is_long: bool,
    /// The length that the sequence is known to reach.
    pub planned: usize,
}

pub(super) enum Slots {
    /// For cotlake's attention. Copies of a sequence share its pages, so they cost almost nothing.
    Paged(Vec<Pages>),
    /// For ONNX Runtime's attention, and for exports.
    Dense(DenseCache),
}

impl KvCache {
    pub(super) fn new(slots: Slots, count: usize) -> Self {
        Self { slots, histories: vec![History::default(); count] }
    }

    /// The number of slots.
    pub fn slots(&self) -> usize {
        self.histories.len()
    }

    /// Says what length a slot will reach in the coming calls, so that all of them give the states that one call
    /// would. It holds until the slot is truncated or replaced. LongRoPE needs it, and it spares a GPU's cache
    /// from growing with each call.
    pub fn plan(&mut self, slot: usize, length: usize) {
        self.histories[slot].planned = length;
    }

    /// Allocates room for `length` tokens in every slot at once. A paged cache needs none in advance.
    pub fn reserve(&mut self, length: usize) -> Result<()> {
        if let Slots::Dense(cache) = &mut self.slots { cache.reserve(length) } else { Ok(()) }
    }

    /// The number of tokens in a slot.
    pub fn length(&self, slot: usize) -> usize {
        self.histories[slot].tokens.len()
    }

    /// Forgets all but the first `length` tokens of a slot.
    pub fn truncate(&mut self, slot: usize, length: usize) {
        self.histories[slot].tokens.truncate(length);
        self.plan(slot, 0);
        match &mut self.slots {
            // In a batch, the memory that one slot frees must be there for the others.
            Slots::Paged(slots) if slots.len() == 1 => slots[slot].truncate_for_reuse(length),
            Slots::Paged(slots) => slots[slot].truncate(length),
            Slots::Dense(cache) => cache.lengths[slot] = cache.lengths[slot].min(length),
        }
    }

    /// Makes `slot` a copy of the slot `from` of `source`.
    pub fn copy_from(&mut self, slot: usize, source: &Self, from: usize) -> Result<()> {
        self.histories[slot] = History { planned: 0, ..source.histories[from].clone() };
        match (&mut self.slots, &source.slots) {
            (Slots::Paged(slots), Slots::Paged(source)) => slots[slot].clone_from(&source[from]),
            (Slots::Dense(cache), Slots::Dense(source)) => cache.copy_from(slot, source, from)?,
            _ => bail!("the KV caches are of different models"),
        }
        Ok(())
    }

    /// A new cache with a slot for each of `lengths`, which holds that many tokens of the slot `from`.
    pub fn fork(&self, from: usize, lengths: &[usize]) -> Result<Self> {
        let slots = match &self.slots {
            Slots::Paged(_) => Slots::Paged(vec![Pages::default(); lengths.len()]),
            Slots::Dense(cache) => Slots::Dense(DenseCache::new(cache.layout, lengths.len())),
        };
        let mut forked = Self::new(slots, lengths.len());
        for (slot, &length) in lengths.iter().enumerate() {
            forked.copy_from(slot, self, from)?;
            forked.truncate(slot, length);
        }
        Ok(forked)
    }
}
