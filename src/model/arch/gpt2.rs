//! GPT-2: layer norms, biases everywhere, learned positions and an MLP with no gate.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::spec::{Activation, Architecture, Biases, BlockSpec, Norm, Positions, Qkv, Spec, TensorNames};
use crate::config::{require, size, switch};

const TENSORS: TensorNames = TensorNames {
    embedding: "transformer.wte",
    final_norm: "transformer.ln_f",
    head: "lm_head",
    blocks: "transformer.h",
    attention_norm: "ln_1",
    qkv: Qkv::Fused("attn.c_attn"),
    qk_norms: None,
    o_proj: "attn.c_proj",
    mlp_norm: "ln_2",
    gate: "",
    up: "mlp.c_fc",
    down: "mlp.c_proj",
    transposed: true,
};

pub fn gpt2(config: &Value) -> Result<Architecture> {
    require(config, "scale_attn_weights", json!(true))?;
    require(config, "scale_attn_by_inverse_layer_idx", json!(false))?;
    require(config, "add_cross_attention", json!(false))?;
    let activation = match config["activation_function"].as_str().unwrap_or("gelu_new") {
        "gelu_new" | "gelu_pytorch_tanh" => Activation::GeluTanh,
        "gelu" => Activation::Gelu,
        "relu" => Activation::Relu,
        other => bail!("activation_function = \"{other}\" is not supported; use gelu_new, gelu or relu"),
    };
    let width = size(config, "n_embd", None)?;
    let heads = size(config, "n_head", None)?;
    ensure!(
        width.is_multiple_of(2 * heads),
        "the width {width} must be an even multiple of the {heads} heads"
    );
    let num_layers = size(config, "n_layer", None)?;
    let spec = Spec {
        norm: Norm::Layer,
        activation,
        positions: Positions::Learned("transformer.wpe"),
        biases: Biases { qkv: true, o_proj: true, mlp: true },
        blocks: vec![BlockSpec { window: None, rotates: false }; num_layers],
        tensors: TENSORS,
    };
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
