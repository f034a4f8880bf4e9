//! The description of a decoder: its sizes, what its blocks compute, and what its weights are called.

use anyhow::{Context, Result};

use super::rope::Rope;
use crate::Precision;

/// The activation function of an MLP.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `silu(gate(x)) * up(x)`.
    GatedSilu,
    /// GELU by its approximation with tanh.
    GeluTanh,
    /// The exact GELU.
    Gelu,
    /// max(0, x).
    Relu,
}

/// The kind of all of a model's norms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Norm {
    /// Divides by the root mean square, and multiplies by a weight.
    Rms,
    /// Also subtracts the mean first, and adds a bias last.
    Layer,
}

/// How a model knows a token's position.
#[derive(Clone, Copy, Debug)]
pub enum Positions {
    /// It rotates queries and keys.
    Rotary(Rope),
    /// It adds a row of this tensor to the token's embedding.
    Learned(&'static str),
}

/// How a checkpoint stores the projections to queries, keys and values.
#[derive(Clone, Copy, Debug)]
pub enum Qkv {
    /// As three modules.
    Separate([&'static str; 3]),
    /// As one module with all queries, then all keys, then all values.
    Fused(&'static str),
}

/// The names of a checkpoint's modules, whose tensors end in `.weight` and `.bias`. Those of a block follow
/// `blocks` and the block's number.
#[derive(Clone, Copy, Debug)]
pub struct TensorNames {
    pub embedding: &'static str,
    pub final_norm: &'static str,
    pub head: &'static str,
    pub blocks: &'static str,
    pub attention_norm: &'static str,
    pub qkv: Qkv,
    /// The RMS norms of each query head and each key head, if the model has them.
    pub qk_norms: Option<[&'static str; 2]>,
    pub o_proj: &'static str,
    pub mlp_norm: &'static str,
    /// Read only if the activation is gated.
    pub gate: &'static str,
    pub up: &'static str,
    pub down: &'static str,
    /// Whether a block's matrices have a row for each input, as GPT-2's do, and not for each output.
    pub transposed: bool,
}

/// Which projections have a bias.
#[derive(Clone, Copy, Debug)]
pub struct Biases {
    pub qkv: bool,
    pub o_proj: bool,
    pub mlp: bool,
}

/// What may differ between a model's blocks.
#[derive(Clone, Copy, Debug)]
pub struct BlockSpec {
    /// How many tokens a token attends to, itself included; `None` for all.
    pub window: Option<usize>,
    /// Whether the rotary embedding is applied.
    pub rotates: bool,
}

/// What a decoder computes.
#[derive(Clone, Debug)]
pub struct Spec {
    /// The kind of its norms.
    pub norm: Norm,
    /// The activation of its MLPs.
    pub activation: Activation,
    pub(crate) positions: Positions,
    pub(crate) biases: Biases,
    pub(crate) blocks: Vec<BlockSpec>,
    pub(crate) tensors: TensorNames,
}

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

    /// The cosines and sines by which a padded head rotates at each position.
    pub(crate) fn rotations(&self, rope: Rope, positions: impl Iterator<Item = usize>) -> Vec<f32> {
        rope.table(self.head_dim, self.padded_head_dim() / 2, positions)
    }

    /// The number of values in one token's hidden states at all layers, the embedding's output included.
    pub fn state_values(&self) -> usize {
        (self.num_layers + 1) * self.hidden_size
    }

    /// The number of weights in the blocks' matrices and the LM head, all of which each call reads.
    pub fn matrix_weights(&self) -> usize {
        let is_gated = self.spec.as_ref().is_none_or(|spec| spec.activation == Activation::GatedSilu);
        let mlp = if is_gated { 3 } else { 2 } * self.intermediate_size;
        let block = 2 * (self.heads + self.kv_heads) * self.padded_head_dim() + mlp;
        (self.num_layers.saturating_mul(block) + self.vocabulary).saturating_mul(self.hidden_size)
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
