//! A decoder's sizes, and the amounts of memory that follow from them.

use anyhow::{Context, Result};

use super::spec::{Mixture, Spec};
use crate::Precision;

/// The sizes and constants of a decoder.
#[derive(Clone, Debug, Default)]
pub struct Architecture {
    /// What the decoder computes; `None` for an ONNX export, whose own graph says that.
    pub spec: Option<Spec>,
    /// The number of transformer blocks.
    pub num_layers: usize,
    /// The length of a hidden state.
    pub hidden_size: usize,
    /// The inner width of a block's MLP.
    pub intermediate_size: usize,
    /// The number of query heads.
    pub heads: usize,
    /// The number of key and value heads.
    pub kv_heads: usize,
    /// The width of one head.
    pub head_dim: usize,
    /// The vocabulary size, which is the length of a row of logits.
    pub vocabulary: usize,
    /// The context length: the most tokens that a sequence may have.
    pub context: usize,
    /// The norms' ε.
    pub epsilon: f32,
    /// Whether the LM head shares the input embedding's weights.
    pub tied: bool,
    /// Whether `config.json` says that the weights are bfloat16.
    pub is_bf16: bool,
}

impl Architecture {
    /// What the decoder computes. It fails for an ONNX export.
    pub fn spec(&self) -> Result<&Spec> {
        self.spec.as_ref().context("the weights of an ONNX export cannot be read apart; name its checkpoint")
    }

    /// The width of an attention head in the graph. ONNX Runtime's rotary embedding needs a multiple of 16,
    /// so other widths are padded with zeros, which change no dot product.
    pub fn padded_head_dim(&self) -> usize {
        self.head_dim.next_multiple_of(16)
    }

    /// The same sizes, with a change to what the decoder computes.
    pub(super) fn with(mut self, change: impl FnOnce(&mut Spec)) -> Self {
        if let Some(spec) = &mut self.spec {
            change(spec);
        }
        self
    }

    /// The length beyond which a sequence rotates by LongRoPE's other frequencies, if the model has them.
    pub(crate) fn short_context(&self) -> Option<usize> {
        self.spec.as_ref()?.ropes().first()?.short_context()
    }

    /// Whether a sequence of this length is long in LongRoPE's sense. All its tokens, the first ones too, then
    /// have other hidden states than they have in a short one.
    pub fn is_long(&self, length: usize) -> bool {
        self.short_context().is_some_and(|short| length > short)
    }

    /// The number of values in one token's hidden states at all layers, the embedding's output included.
    pub fn state_values(&self) -> usize {
        (self.num_layers + 1) * self.hidden_size
    }

    /// The number of weights in the blocks' matrices and the LM head.
    pub fn matrix_weights(&self) -> usize {
        let is_gated = self.spec.as_ref().is_none_or(|spec| spec.activation.gate().is_some());
        let mlp = |block: usize| match self.spec.as_ref().and_then(|spec| spec.mixture_of(block)) {
            Some(Mixture { experts, width, .. }) => experts * (3 * width + 1),
            None => self.intermediate_size * if is_gated { 3 } else { 2 },
        };
        let attention = 2 * (self.heads + self.kv_heads) * self.padded_head_dim();
        let rows = (0..self.num_layers).map(|block| attention + mlp(block));
        rows.fold(self.vocabulary, usize::saturating_add).saturating_mul(self.hidden_size)
    }

    /// Estimates the bytes that those weights take, with their quantisation scales. An input embedding of its
    /// own is not counted, because only the rows in use are paged in.
    pub fn weight_bytes(&self, precision: Precision) -> usize {
        let float_bits = if self.is_bf16 || precision == Precision::Bf16 { 16 } else { 32 };
        self.matrix_weights().saturating_mul(precision.bits().map_or(float_bits, |bits| bits + 1)) / 8
    }

    /// The bytes that one token takes in the KV cache.
    pub fn cache_bytes(&self, precision: Precision) -> usize {
        let value = if precision == Precision::Bf16 { 2 } else { 4 };
        2 * self.num_layers * self.kv_heads * self.padded_head_dim() * value
    }
}
