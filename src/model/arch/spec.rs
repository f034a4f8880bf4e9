//! The description of what a decoder computes.

use super::rope::Rope;
use super::tensor_names::{ExpertTensors, TensorNames};
use crate::kernels::Gate;

/// The activation function of an MLP.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `silu(gate(x)) * up(x)`.
    GatedSilu,
    /// `gelu(gate(x)) * up(x)`, with GELU's approximation by tanh.
    GatedGeluTanh,
    /// GELU by its approximation with tanh.
    GeluTanh,
    /// The exact GELU.
    Gelu,
    /// max(0, x).
    Relu,
}

impl Activation {
    /// What joins the MLP's two first projections, if it has two.
    pub(crate) fn gate(self) -> Option<Gate> {
        match self {
            Self::GatedSilu => Some(Gate::SILU),
            Self::GatedGeluTanh => Some(Gate::GELU_TANH),
            Self::GeluTanh | Self::Gelu | Self::Relu => None,
        }
    }
}

/// The kind of all of a model's norms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Norm {
    /// Divides by the root mean square, and multiplies by a weight.
    Rms,
    /// Like `Rms`, but it multiplies by one plus the weight.
    RmsPlusOne,
    /// Also subtracts the mean first, and adds a bias last.
    Layer,
}

impl Norm {
    /// The factors that a norm with these weights multiplies by.
    pub(crate) fn gains(self, mut weights: Vec<f32>) -> Vec<f32> {
        if self == Self::RmsPlusOne {
            weights.iter_mut().for_each(|weight| *weight += 1.0);
        }
        weights
    }
}

/// How a model knows a token's position.
#[derive(Clone, Debug)]
pub enum Positions {
    /// It rotates queries and keys, in each block by one of these.
    Rotary(Vec<Rope>),
    /// It adds a row of this tensor to the token's embedding.
    Learned(&'static str),
}

/// A mixture of experts: gated MLPs, of which a router chooses a few for each token and weighs their results.
#[derive(Clone, Copy, Debug)]
pub struct Mixture {
    pub experts: usize,
    /// The number of experts that a token goes to.
    pub chosen: usize,
    /// The inner width of an expert.
    pub width: usize,
    /// Whether the chosen experts' probabilities are scaled to add up to 1.
    pub normalises: bool,
    pub gate: Gate,
    pub router: &'static str,
    pub tensors: ExpertTensors,
}

/// The constant factors of a decoder.
#[derive(Clone, Copy, Debug)]
pub struct Scales {
    /// On the embedding. Layer 0 includes it.
    pub embedding: f32,
    /// Whether that factor is rounded to bf16 when the model runs in bf16.
    pub rounds_embedding: bool,
    /// On attention's scores, in place of one over the root of a head's width.
    pub attention: Option<f32>,
    /// On the attention's output and the MLP's.
    pub branches: f32,
}

impl Default for Scales {
    fn default() -> Self {
        Self { embedding: 1.0, rounds_embedding: false, attention: None, branches: 1.0 }
    }
}

/// What turns the LM head's products into logits.
#[derive(Clone, Copy, Debug)]
pub struct LogitTransform {
    /// The factor on the products.
    pub scale: f32,
    /// A soft cap c, which then turns x into c·tanh(x / c).
    pub cap: Option<f32>,
}

impl Default for LogitTransform {
    fn default() -> Self {
        Self { scale: 1.0, cap: None }
    }
}

impl LogitTransform {
    /// The logit for a product.
    pub fn apply(&self, product: f32) -> f32 {
        self.cap.map_or(product * self.scale, |cap| cap * (product * self.scale / cap).tanh())
    }

    /// The derivative of [`Self::apply`] where it gives `logit`.
    pub fn slope(&self, logit: f32) -> f32 {
        self.scale * self.cap.map_or(1.0, |cap| 1.0 - (logit / cap).powi(2))
    }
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
    /// Which of the model's rotary embeddings is applied, if any.
    pub rope: Option<usize>,
    /// Whether the model's mixture of experts takes the place of the MLP.
    pub is_mixture: bool,
}

impl BlockSpec {
    /// Attention over all tokens with the first rotary embedding, and one MLP.
    pub const PLAIN: Self = Self { window: None, rope: Some(0), is_mixture: false };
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
    pub(crate) scales: Scales,
    /// The soft cap on attention's scores, after their scaling.
    pub(crate) attention_cap: Option<f32>,
    pub(crate) logits: LogitTransform,
    /// Whether the MLP reads the block's input, and not the sum of that and the attention's output.
    pub(crate) is_parallel: bool,
    pub(crate) mixture: Option<Mixture>,
}

impl Spec {
    /// A decoder with no factors, caps or mixture.
    pub(super) fn new(
        norm: Norm,
        activation: Activation,
        positions: Positions,
        biases: Biases,
        blocks: Vec<BlockSpec>,
        tensors: TensorNames,
    ) -> Self {
        let (scales, logits) = Default::default();
        let (attention_cap, is_parallel, mixture) = (None, false, None);
        Self {
            norm,
            activation,
            positions,
            biases,
            blocks,
            tensors,
            scales,
            attention_cap,
            logits,
            is_parallel,
            mixture,
        }
    }

    /// The rotary embeddings, of which there may be none.
    pub(crate) fn ropes(&self) -> &[Rope] {
        if let Positions::Rotary(ropes) = &self.positions { ropes } else { &[] }
    }

    /// The mixture of experts of a block, if it has one.
    pub(crate) fn mixture_of(&self, block: usize) -> Option<Mixture> {
        self.mixture.filter(|_| self.blocks[block].is_mixture)
    }
}
