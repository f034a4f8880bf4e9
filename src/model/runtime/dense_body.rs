//! Calling the body graph that has only ONNX Runtime's operators, which is the one for a GPU.
//!
//! On top of a KV cache, `GroupQueryAttention` takes either any tokens of one sequence, or one token of each.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use ort::memory::MemoryInfo;
use ort::session::Session;
use ort::value::Tensor;

use super::dense_cache::{DenseCache, memory_of};
use super::patch::{self, Patch};
use super::rows::Predictor;
use super::span::Span;
use crate::{Architecture, graph};

/// What is to leave a call of the body.
#[derive(Clone, Copy)]
pub enum Taps<'a> {
    /// Each token's states.
    States,
    /// For each list of tokens, the sum of their states. Tokens are counted through the spans. Each token's
    /// last-layer state stays on the device.
    Sums(&'a [Vec<usize>]),
}

/// What left the body.
#[derive(Default)]
pub struct Tapped {
    /// The rows of states, or of sums.
    pub values: Vec<f32>,
    /// With [`Taps::Sums`], one for each token.
    pub predictors: Vec<Predictor>,
}

/// Equally many new tokens for each of some slots.
struct Call {
    slots: Range<usize>,
    tokens: Vec<u32>,
    /// The tokens of the spans that it has, counted through the spans.
    own: Range<usize>,
    /// The index in `tokens` of each of those.
    rows: Vec<usize>,
}

/// Divides spans into as few calls as the attention allows.
fn calls(spans: &[Span]) -> Vec<Call> {
    if spans.len() > 1 && spans.iter().all(|span| span.tokens.len() == 1) {
        // Slots between those of the spans get a dummy token, which their lengths never come to include.
        let mut tokens = vec![0; spans.iter().map(|span| span.slot + 1).max().unwrap_or(0)];
        spans.iter().for_each(|span| tokens[span.slot] = span.tokens[0]);
        let rows = spans.iter().map(|span| span.slot).collect();
        return vec![Call { slots: 0..tokens.len(), tokens, own: 0..spans.len(), rows }];
    }
    let mut end = 0;
    let call = |&Span { slot, tokens }: &Span| {
        end += tokens.len();
        let rows = (0..tokens.len()).collect();
        Call { slots: slot..slot + 1, tokens: tokens.to_vec(), own: end - tokens.len()..end, rows }
    };
    spans.iter().map(call).collect()
}

impl Call {
    /// The body's input that selects the tokens of each sum. The graph needs at least one row.
    fn selections(&self, sums: &[Vec<usize>]) -> Result<Tensor<f32>> {
        let shape = [sums.len().max(1), self.tokens.len()];
        let mut factors = vec![0.0; shape[0] * shape[1]];
        for (factors, tokens) in factors.chunks_mut(shape[1]).zip(sums) {
            let own = tokens.iter().filter(|token| self.own.contains(token));
            own.for_each(|token| factors[self.rows[token - self.own.start]] = 1.0);
        }
        Ok(Tensor::from_array((shape, factors))?)
    }
}

pub struct DenseBody<'a> {
    pub session: &'a mut Session,
    pub model: &'a Architecture,
    pub cache: &'a mut DenseCache,
    /// For each slot, whether LongRoPE takes it as long.
    pub is_long: &'a [bool],
    pub is_patchable: bool,
}

impl DenseBody<'_> {
    /// Runs the spans.
    pub fn forward(&mut self, spans: &[Span], patches: &[Patch], taps: Taps) -> Result<Tapped> {
        let mut tapped = Tapped::default();
        for call in calls(spans) {
            let mut patches = patch::within(patches, call.own.clone());
            patches.iter_mut().for_each(|patch| patch.token = call.rows[patch.token]);
            let [sent, last_layer] = self.run(&call, &patches, taps)?;
            let sent = sent.as_ref().map_or(&[][..], |tensor| tensor.extract_tensor().1);
            if let Some(last_layer) = last_layer.map(Arc::new) {
                let predictor = |&row| Predictor::OnDevice(last_layer.clone(), row);
                tapped.predictors.extend(call.rows.iter().map(predictor));
                tapped.values.resize(sent.len(), 0.0);
                tapped.values.iter_mut().zip(sent).for_each(|(sum, part)| *sum += part);
            } else {
                let width = sent.len() / call.tokens.len();
                call.rows
                    .iter()
                    .for_each(|row| tapped.values.extend_from_slice(&sent[row * width..][..width]));
            }
        }
        spans.iter().for_each(|span| self.cache.lengths[span.slot] += span.tokens.len());
        Ok(tapped)
    }

    /// Returns what is sent to the host, if anything, and the last layer if that stays on the device.
    fn run(&mut self, call: &Call, patches: &[Patch], taps: Taps) -> Result<[Option<Tensor<f32>>; 2]> {
        let (slots, tokens) = (call.slots.clone(), &call.tokens);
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
        if graph::takes_positions(self.model, false) {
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
        // Only the outputs that are bound are copied anywhere.
        let (sent, sums) = match taps {
            Taps::States => (graph::STATES, &[][..]),
            Taps::Sums(sums) => (graph::SUMS, sums),
        };
        binding.bind_input(graph::SELECTIONS, &call.selections(sums)?)?;
        if sent == graph::STATES || !sums.is_empty() {
            binding.bind_output_to_device(sent, &MemoryInfo::default())?;
        }
        if sent == graph::SUMS {
            binding.bind_output_to_device(graph::LAST_LAYER, &memory_of(self.cache.layout.gpu)?)?;
        }
        let session = &mut *self.session;
        self.cache.with_views(slots, move |tensors| {
            for (index, tensor) in tensors.iter_mut().enumerate() {
                let (past, present) = graph::cache_names(index);
                binding.bind_input(past, &*tensor)?;
                binding.bind_output(present, tensor)?;
            }
            let mut outputs = session.run_binding(&binding)?;
            let mut take = |name| outputs.remove(name).map(|value| value.downcast()).transpose();
            Ok([take(sent)?, take(graph::LAST_LAYER)?])
        })
    }
}
