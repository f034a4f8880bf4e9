//! Llama, and the reading of `config.json` that the families derived from it share.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::rope::Rope;
use super::spec::{Activation, Architecture, Biases, BlockSpec, Norm, Positions, Qkv, Spec, TensorNames};
use crate::config::{positive, require, size, switch};

pub const TENSORS: TensorNames = TensorNames {
    embedding: "model.embed_tokens",
    final_norm: "model.norm",
    head: "lm_head",
    blocks: "model.layers",
    attention_norm: "input_layernorm",
    qkv: Qkv::Separate(["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
    qk_norms: None,
    o_proj: "self_attn.o_proj",
    mlp_norm: "post_attention_layernorm",
    gate: "mlp.gate_proj",
    up: "mlp.up_proj",
    down: "mlp.down_proj",
    transposed: false,
};

/// A family with RMS norms, rotary positions and a gated MLP. Its numbers are those that `transformers` takes
/// for keys that `config.json` lacks.
pub struct LlamaType {
    pub context: usize,
    pub kv_heads: Option<usize>,
    pub head_dim: Option<usize>,
    pub rope_theta: f64,
    pub tied: bool,
    pub tensors: TensorNames,
    pub biases: fn(&Value) -> Result<Biases>,
    /// Describes the block of a number, from 0.
    pub block: fn(&Value, usize) -> Result<BlockSpec>,
}

pub const LLAMA: LlamaType = LlamaType {
    context: 2048,
    kv_heads: None,
    head_dim: None,
    rope_theta: 10_000.0,
    tied: false,
    tensors: TENSORS,
    biases: |config| {
        let attention = switch(config, "attention_bias", false)?;
        Ok(Biases { qkv: attention, o_proj: attention, mlp: switch(config, "mlp_bias", false)? })
    },
    block: |_, _| Ok(BlockSpec { window: None, rotates: true }),
};

pub fn llama(config: &Value) -> Result<Architecture> {
    LLAMA.read(config)
}

/// The value of `sliding_window`. Null means no window; only a missing key takes the default.
pub fn sliding_window(config: &Value, default: Option<usize>) -> Result<Option<usize>> {
    match config.get("sliding_window") {
        None => Ok(default),
        Some(Value::Null) => Ok(None),
        Some(_) => size(config, "sliding_window", None).map(Some),
    }
}

/// Whether a block has a window, in a family with the switch `use_sliding_window`. `layer_types` decides if it
/// is given, and otherwise `usually` does.
pub fn is_windowed(config: &Value, block: usize, usually: bool) -> Result<bool> {
    let uses_windows = switch(config, "use_sliding_window", false)?;
    match &config["layer_types"] {
        Value::Null => Ok(uses_windows && usually),
        kinds if kinds[block] == "full_attention" => Ok(false),
        kinds if kinds[block] == "sliding_attention" && uses_windows => Ok(true),
        kinds => bail!(
            "layer_types has {} for block {block}; only full_attention is supported, and sliding_attention with use_sliding_window",
            kinds[block]
        ),
    }
}

impl LlamaType {
    pub fn read(&self, config: &Value) -> Result<Architecture> {
        require(config, "hidden_act", json!("silu"))?;
        require(config, "rope_interleaved", json!(false))?;
        require(config, "dual_chunk_attention_config", Value::Null)?;
        let hidden_size = size(config, "hidden_size", None)?;
        let heads = size(config, "num_attention_heads", None)?;
        let num_layers = size(config, "num_hidden_layers", None)?;
        let context = size(config, "max_position_embeddings", Some(self.context))?;
        let rope = Rope::from_config(config, self.rope_theta, context)?;
        // A null `num_key_value_heads` means one for each query head, whatever the family's default is.
        let kv_heads = self.kv_heads.filter(|_| config.get("num_key_value_heads").is_none()).unwrap_or(heads);
        let kv_heads = size(config, "num_key_value_heads", Some(kv_heads))?;
        let head_dim = size(config, "head_dim", self.head_dim.or(Some(hidden_size / heads)))?;
        ensure!(
            heads.is_multiple_of(kv_heads) && head_dim > 0 && head_dim.is_multiple_of(2),
            "num_attention_heads does not fit num_key_value_heads and hidden_size"
        );
        let spec = Spec {
            norm: Norm::Rms,
            activation: Activation::GatedSilu,
            positions: Positions::Rotary(rope),
            biases: (self.biases)(config)?,
            blocks: (0..num_layers).map(|block| (self.block)(config, block)).collect::<Result<_>>()?,
            tensors: self.tensors,
        };
        Ok(Architecture {
            spec: Some(spec),
            num_layers,
            hidden_size,
            intermediate_size: size(config, "intermediate_size", None)?,
            heads,
            kv_heads,
            head_dim,
            vocabulary: size(config, "vocab_size", None)?,
            context: rope.context(context),
            epsilon: positive(config, "rms_norm_eps", Some(1e-6))? as f32,
            tied: switch(config, "tie_word_embeddings", self.tied)?,
            ..Architecture::default()
        })
    }
}
