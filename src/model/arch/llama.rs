//! Llama, and the reading of `config.json` that the families derived from it share.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::Architecture;
use super::rope::{Rope, RopeDefaults};
use super::spec::{Activation, Biases, BlockSpec, Norm, Positions, Spec};
use super::tensor_names::{Qkv, TensorNames};
use crate::config::{positive, require, size, size_by_any_name, switch};

pub const TENSORS: TensorNames = TensorNames {
    embedding: "model.embed_tokens",
    final_norm: "model.norm",
    head: "lm_head",
    blocks: "model.layers",
    norms_before: Some(["input_layernorm", "post_attention_layernorm"]),
    norms_after: None,
    qkv: Qkv::Separate(["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
    qk_norms: None,
    sinks: None,
    o_proj: "self_attn.o_proj",
    gate: Some("mlp.gate_proj"),
    up: "mlp.up_proj",
    down: "mlp.down_proj",
    transposed: false,
    other_prefixes: &[],
    unused_prefixes: &[],
};

/// A family with RMS norms, rotary positions and a gated MLP. Its numbers are those that `transformers` takes
/// for keys that `config.json` lacks.
pub struct LlamaType {
    pub context: usize,
    pub kv_heads: Option<usize>,
    pub head_dim: Option<usize>,
    pub rope_theta: f64,
    pub epsilon: f64,
    pub tied: bool,
    /// The key that names the activation, the only name that it may have, and what that stands for.
    pub activation: (&'static str, &'static str, Activation),
    pub ropes: fn(&Value, RopeDefaults) -> Result<Vec<Rope>>,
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
    epsilon: 1e-6,
    tied: false,
    activation: ("hidden_act", "silu", Activation::GatedSilu),
    ropes: |config, defaults| Ok(vec![Rope::from_config(config, defaults)?]),
    tensors: TENSORS,
    biases: |config| {
        let attention = switch(config, "attention_bias", false)?;
        Ok(Biases { qkv: attention, o_proj: attention, mlp: switch(config, "mlp_bias", false)? })
    },
    block: |_, _| Ok(BlockSpec::PLAIN),
};

pub const NO_BIASES: Biases = Biases { qkv: false, o_proj: false, mlp: false };

/// The biases of a family whose MLP never has any.
pub fn attention_biases(config: &Value) -> Result<Biases> {
    Ok(Biases { mlp: false, ..(LLAMA.biases)(config)? })
}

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

/// Whether a block has a window. `layer_types` decides if it is given, and otherwise `usually` does.
pub fn is_windowed(config: &Value, block: usize, usually: bool) -> Result<bool> {
    match &config["layer_types"] {
        Value::Null => Ok(usually),
        kinds if kinds[block] == "full_attention" => Ok(false),
        kinds if kinds[block] == "sliding_attention" => Ok(true),
        kinds => bail!(
            "layer_types has {} for block {block}; only full_attention and sliding_attention are supported",
            kinds[block]
        ),
    }
}

/// Like [`is_windowed`], for a family with the switch `use_sliding_window`.
pub fn is_windowed_if_switched_on(config: &Value, block: usize, usually: bool) -> Result<bool> {
    let is_on = switch(config, "use_sliding_window", false)?;
    let is_windowed = is_windowed(config, block, usually && is_on)?;
    ensure!(
        is_on || !is_windowed,
        "layer_types has sliding_attention for block {block}, but use_sliding_window is off"
    );
    Ok(is_windowed)
}

/// A block of a family in which, unless `layer_types` says otherwise, all but every `period`th have a window.
/// Those that do rotate by the model's rotary embedding of the number `windowed_rope`.
pub fn periodic_block(
    config: &Value,
    block: usize,
    period: usize,
    windowed_rope: usize,
) -> Result<BlockSpec> {
    Ok(match is_windowed(config, block, !(block + 1).is_multiple_of(period))? {
        true => BlockSpec {
            window: sliding_window(config, Some(4096))?,
            rope: Some(windowed_rope),
            ..BlockSpec::PLAIN
        },
        false => BlockSpec::PLAIN,
    })
}

/// The number of experts, and how many of them a token goes to.
pub fn expert_counts(config: &Value, usually_chosen: usize) -> Result<(usize, usize)> {
    let experts = size_by_any_name(config, &["num_experts", "num_local_experts"], Some(128))?;
    let chosen = size(config, "num_experts_per_tok", Some(usually_chosen))?;
    ensure!(chosen <= experts, "num_experts_per_tok = {chosen} is more than the {experts} experts");
    Ok((experts, chosen))
}

impl LlamaType {
    pub fn read(&self, config: &Value) -> Result<Architecture> {
        let (key, name, activation) = self.activation;
        require(config, key, json!(name))?;
        require(config, "rope_interleaved", json!(false))?;
        require(config, "dual_chunk_attention_config", Value::Null)?;
        let hidden_size = size(config, "hidden_size", None)?;
        let heads = size(config, "num_attention_heads", None)?;
        let num_layers = size(config, "num_hidden_layers", None)?;
        let context = size(config, "max_position_embeddings", Some(self.context))?;
        // A null `num_key_value_heads` means one for each query head, whatever the family's default is.
        let kv_heads = self.kv_heads.filter(|_| config.get("num_key_value_heads").is_none()).unwrap_or(heads);
        let kv_heads = size(config, "num_key_value_heads", Some(kv_heads))?;
        let head_dim = size(config, "head_dim", self.head_dim.or(Some(hidden_size / heads)))?;
        ensure!(
            heads.is_multiple_of(kv_heads) && head_dim > 0 && head_dim.is_multiple_of(2),
            "num_attention_heads does not fit num_key_value_heads and hidden_size"
        );
        let ropes = (self.ropes)(config, RopeDefaults { theta: self.rope_theta, context, head_dim })?;
        let context = ropes[0].context(context);
        let blocks = (0..num_layers).map(|block| (self.block)(config, block)).collect::<Result<_>>()?;
        let spec = Spec::new(
            Norm::Rms,
            activation,
            Positions::Rotary(ropes),
            (self.biases)(config)?,
            blocks,
            self.tensors,
        );
        Ok(Architecture {
            spec: Some(spec),
            num_layers,
            hidden_size,
            intermediate_size: size(config, "intermediate_size", None)?,
            heads,
            kv_heads,
            head_dim,
            vocabulary: size(config, "vocab_size", None)?,
            context,
            epsilon: positive(config, "rms_norm_eps", Some(self.epsilon))? as f32,
            tied: switch(config, "tie_word_embeddings", self.tied)?,
            ..Architecture::default()
        })
    }
}
