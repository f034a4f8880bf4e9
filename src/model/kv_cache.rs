//! The keys and values of sequences in progress, one sequence a slot.

use anyhow::Result;
use ort::memory::Allocator;
use ort::value::Tensor;

use super::Architecture;

/// Tensors of `[slot, head, position, head width]`, which the body updates in place.
pub struct KvCache {
    /// Owned by the runtime: `ort` copies a borrowed tensor when it is bound, losing the update.
    pub(super) tensors: Vec<Tensor<f32>>,
    pub(super) lengths: Vec<usize>,
    capacity: usize,
    heads: usize,
    head_width: usize,
    context: usize,
}

impl KvCache {
    /// Empty slots. Room for tokens is added as they come.
    pub(super) fn new(model: &Architecture, slots: usize) -> Result<Self> {
        let (heads, head_width) = (model.kv_heads, model.padded_head_width());
        let tensor = |_| Tensor::new(&Allocator::default(), [slots, heads, 1, head_width]);
        let tensors = (0..2 * model.blocks).map(tensor).collect::<Result<_, _>>()?;
        Ok(Self { tensors, lengths: vec![0; slots], capacity: 1, heads, head_width, context: model.context })
    }

    /// The number of slots.
    pub fn slots(&self) -> usize {
        self.lengths.len()
    }

    /// The number of tokens in a slot.
    pub fn length(&self, slot: usize) -> usize {
        self.lengths[slot]
    }

    /// Forgets all but the first `length` tokens of a slot.
    pub fn truncate(&mut self, slot: usize, length: usize) {
        self.lengths[slot] = self.lengths[slot].min(length);
    }

    /// Makes room for `length` tokens in every slot.
    pub fn reserve(&mut self, length: usize) -> Result<()> {
        if length <= self.capacity {
            return Ok(());
        }
        let capacity = (self.capacity * 3 / 2).max(length + 32).min(self.context).max(length);
        self.rebuild(&(0..self.slots()).collect::<Vec<_>>(), capacity)
    }

    /// Keeps only these slots, numbered anew in this order.
    pub fn retain(&mut self, slots: &[usize]) -> Result<()> {
        self.rebuild(slots, self.capacity)
    }

    /// One tensor at a time, so that the old and the new cache are never both in memory.
    fn rebuild(&mut self, slots: &[usize], capacity: usize) -> Result<()> {
        let shape = [slots.len(), self.heads, capacity, self.head_width];
        for tensor in &mut self.tensors {
            let mut rebuilt = Tensor::new(&Allocator::default(), shape)?;
            for (to, &from) in slots.iter().enumerate() {
                copy_slot(tensor, from, &mut rebuilt, to, self.lengths[from]);
            }
            *tensor = rebuilt;
        }
        self.lengths = slots.iter().map(|&slot| self.lengths[slot]).collect();
        self.capacity = capacity;
        Ok(())
    }

    /// Makes a slot a copy of the first slot of `source`.
    pub fn copy_from(&mut self, slot: usize, source: &Self) -> Result<()> {
        let length = source.lengths[0];
        self.reserve(length)?;
        for (tensor, source) in self.tensors.iter_mut().zip(&source.tensors) {
            copy_slot(source, 0, tensor, slot, length);
        }
        self.lengths[slot] = length;
        Ok(())
    }
}

fn copy_slot(source: &Tensor<f32>, from: usize, target: &mut Tensor<f32>, to: usize, length: usize) {
    let (shape, source) = source.extract_tensor();
    let (heads, width) = (shape[1] as usize, shape[3] as usize);
    let sources = source.chunks(shape[2] as usize * width).skip(from * heads).take(heads);
    let (shape, target) = target.extract_tensor_mut();
    for (source, target) in sources.zip(target.chunks_mut(shape[2] as usize * width).skip(to * heads)) {
        target[..length * width].copy_from_slice(&source[..length * width]);
    }
}
