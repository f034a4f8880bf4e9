//! GPT-2: layer norms, biases everywhere, learned positions and an MLP with no gate.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::Architecture;
use super::spec::{Activation, Biases, BlockSpec, Norm, Positions, Spec};
use super::tensor_names::{Qkv, TensorNames};
use crate::config::{require, size, switch};

const TENSORS: TensorNames = TensorNames {
    embedding: "transformer.wte",
    final_norm: "transformer.ln_f",
    head: "lm_head",
    blocks: "transformer.h",
    norms_before: Some(["ln_1", "ln_2"]),
    norms_after: None,
    qkv: Qkv::Fused("attn.c_attn"),
    qk_norms: None,
    sinks: None,
    o_proj: "attn.c_proj",
    gate: None,
    up: "mlp.c_fc",
    down: "mlp.c_proj",
    transposed: true,
    other_prefixes: &[],
    unused_prefixes: &[],
};

/// Reads the activation of an MLP that has no gate.
pub fn ungated_activation(config: &Value, key: &str, default: &str) -> Result<Activation> {
    Ok(match config[key].as_str().unwrap_or(default) {
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Activation::GeluTanh,
        "gelu" => Activation::Gelu,
        "relu" => Activation::Relu,
        other => bail!("{key} = \"{other}\" is not supported; use gelu_new, gelu or relu"),
    })
}

pub fn gpt2(config: &Value) -> Result<Architecture> {
    require(config, "scale_attn_weights", json!(true))?;
    require(config, "scale_attn_by_inverse_layer_idx", json!(false))?;
    require(config, "add_cross_attention", json!(false))?;
    let activation = ungated_activation(config, "activation_function", "gelu_new")?;
    let width = size(config, "n_embd", None)?;
    let heads = size(config, "n_head", None)?;
    ensure!(
        width.is_multiple_of(2 * heads),
        "the width {width} must be an even multiple of the {heads} heads"
    );
    let num_layers = size(config, "n_layer", None)?;
    let spec = Spec::new(
        Norm::Layer,
        activation,
        Positions::Learned("transformer.wpe"),
        Biases { qkv: true, o_proj: true, mlp: true },
        vec![BlockSpec { rope: None, ..BlockSpec::PLAIN }; num_layers],
        TENSORS,
    );
    Ok(Architecture {
        spec: Some(spec),
        num_layers,
        hidden_size: width,
        intermediate_size: size(config, "n_inner", Some(4 * width))?,
        heads,
        kv_heads: heads,
        head_dim: width / heads,
        vocabulary: size(config, "vocab_size", None)?,
        context: size(config, "n_positions", Some(1024))?,
        epsilon: config["layer_norm_epsilon"].as_f64().unwrap_or(1e-5) as f32,
        tied: switch(config, "tie_word_embeddings", true)?,
        ..Architecture::default()
    })
}

impl Spec {
    /// Whether this is GPT-2, the one family that cotlake can train.
    pub fn is_gpt2(&self) -> bool {
        self.tensors.blocks == TENSORS.blocks
    }
}
