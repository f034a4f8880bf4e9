//! Calling the body graph that has only ONNX Runtime's operators, which is the one for a GPU.
//!
//! On top of a KV cache, `GroupQueryAttention` takes either any tokens of one sequence, or one token of each.

use std::ops::Range;

use anyhow::{Context, Result};
use ort::memory::MemoryInfo;
use ort::session::Session;
use ort::value::Tensor;

use super::dense_cache::DenseCache;
use super::patch::{self, Patch};
use super::span::Span;
use crate::arch::Positions;
use crate::{Architecture, graph};

pub struct DenseBody<'a> {
    pub session: &'a mut Session,
    pub model: &'a Architecture,
    pub cache: &'a mut DenseCache,
    /// For each slot, whether LongRoPE takes it as long.
    pub is_long: &'a [bool],
    pub is_patchable: bool,
}

impl DenseBody<'_> {
    /// Runs the spans, in as few calls as the attention allows, and returns a row for each token.
    pub fn forward(&mut self, spans: &[Span], patches: &[Patch]) -> Result<Vec<f32>> {
        let mut states = Vec::new();
        if spans.len() > 1 && spans.iter().all(|span| span.tokens.len() == 1) {
            // Slots between those of the spans get a dummy token, which their lengths never come to include.
            let mut tokens = vec![0; spans.iter().map(|span| span.slot + 1).max().unwrap_or(0)];
            spans.iter().for_each(|span| tokens[span.slot] = span.tokens[0]);
            let patches = Vec::from_iter(
                patches.iter().map(|patch| Patch { token: spans[patch.token].slot, ..*patch }),
            );
            let rows = self.call(0..tokens.len(), &tokens, &patches)?;
            let rows = rows.extract_tensor().1;
            let width = rows.len() / tokens.len();
            spans.iter().for_each(|span| states.extend_from_slice(&rows[span.slot * width..][..width]));
        } else {
            let mut first = 0;
            for Span { slot, tokens } in spans {
                let patches = patch::within(patches, first..first + tokens.len());
                states.extend_from_slice(self.call(*slot..slot + 1, tokens, &patches)?.extract_tensor().1);
                first += tokens.len();
            }
        }
        spans.iter().for_each(|span| self.cache.lengths[span.slot] += span.tokens.len());
        Ok(states)
    }

    /// Runs equally many tokens in each of some slots.
    fn call(&mut self, slots: Range<usize>, tokens: &[u32], patches: &[Patch]) -> Result<Tensor<f32>> {
        let (lengths, new) = (self.cache.lengths[slots.clone()].to_vec(), tokens.len() / slots.len());
        let (shape, longest) = ([slots.len(), new], lengths.iter().max().unwrap_or(&0) + new);
        self.cache.reserve(longest)?;
        let ids = Vec::from_iter(tokens.iter().map(|&token| i64::from(token)));
        let last = Vec::from_iter(lengths.iter().map(|length| (length + new - 1) as i32));
        let mut binding = self.session.create_binding()?;
        binding.bind_input(graph::TOKENS, &Tensor::from_array((shape, ids))?)?;
        binding.bind_input(graph::LAST_POSITIONS, &Tensor::from_array(([slots.len()], last))?)?;
        binding.bind_input(graph::LONGEST, &Tensor::from_array(([1usize], vec![longest as i32]))?)?;
        let short_context = self.model.short_context();
        if short_context.is_some() || matches!(self.model.spec()?.positions, Positions::Learned(_)) {
            // LongRoPE's tables have the rows for long sequences after those for short ones.
            let firsts = slots.clone().map(|slot| {
                self.cache.lengths[slot] + short_context.filter(|_| self.is_long[slot]).unwrap_or(0)
            });
            let positions = Vec::from_iter(firsts.flat_map(|first| (first as i64..).take(new)));
            binding.bind_input(graph::POSITIONS, &Tensor::from_array((shape, positions))?)?;
        }
        if self.is_patchable {
            for (name, tensor) in patch::inputs(patches, self.model, shape)? {
                binding.bind_input(name, &tensor)?;
            }
        }
        binding.bind_output_to_device(graph::STATES, &MemoryInfo::default())?;
        let session = &mut *self.session;
        self.cache.with_views(slots, move |tensors| {
            for (index, tensor) in tensors.iter_mut().enumerate() {
                let (past, present) = graph::cache_names(index);
                binding.bind_input(past, &*tensor)?;
                binding.bind_output(present, tensor)?;
            }
            Ok(session
                .run_binding(&binding)?
                .remove(graph::STATES)
                .context("it gave no states")?
                .downcast()?)
        })
    }
}
