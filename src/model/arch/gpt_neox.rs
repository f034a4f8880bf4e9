//! GPT-NeoX and Pythia: layer norms, a rotation of part of each head, and an MLP with no gate that may run beside
//! the attention.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Architecture;
use super::gpt2::ungated_activation;
use super::rope::{Rope, RopeDefaults};
use super::spec::{Biases, BlockSpec, Norm, Positions, Spec};
use super::tensor_names::{Qkv, TensorNames};
use crate::config::{positive, size, switch};

const TENSORS: TensorNames = TensorNames {
    embedding: "gpt_neox.embed_in",
    final_norm: "gpt_neox.final_layer_norm",
    head: "embed_out",
    blocks: "gpt_neox.layers",
    qkv: Qkv::ByHead("attention.query_key_value"),
    o_proj: "attention.dense",
    gate: None,
    up: "mlp.dense_h_to_4h",
    down: "mlp.dense_4h_to_h",
    other_prefixes: &[("lm_head.", "embed_out.")],
    ..super::llama::TENSORS
};

pub fn gpt_neox(config: &Value) -> Result<Architecture> {
    let (hidden_size, heads) =
        (size(config, "hidden_size", None)?, size(config, "num_attention_heads", None)?);
    ensure!(
        hidden_size.is_multiple_of(2 * heads),
        "hidden_size must be an even multiple of num_attention_heads"
    );
    let (num_layers, head_dim) = (size(config, "num_hidden_layers", None)?, hidden_size / heads);
    let context = size(config, "max_position_embeddings", Some(2048))?;
    let defaults = RopeDefaults { theta: positive(config, "rotary_emb_base", Some(1e4))?, context, head_dim };
    let rope = Rope::partial(config, defaults, positive(config, "rotary_pct", Some(0.25))?)?;
    let (context, attention_bias) = (rope.context(context), switch(config, "attention_bias", true)?);
    let spec = Spec::new(
        Norm::Layer,
        ungated_activation(config, "hidden_act", "gelu")?,
        Positions::Rotary(vec![rope]),
        Biases { qkv: attention_bias, o_proj: attention_bias, mlp: true },
        vec![BlockSpec::PLAIN; num_layers],
        TENSORS,
    );
    Ok(Architecture {
        spec: Some(Spec { is_parallel: switch(config, "use_parallel_residual", true)?, ..spec }),
        num_layers,
        hidden_size,
        intermediate_size: size(config, "intermediate_size", None)?,
        heads,
        kv_heads: heads,
        head_dim,
        vocabulary: size(config, "vocab_size", None)?,
        context,
        epsilon: positive(config, "layer_norm_eps", Some(1e-5))? as f32,
        tied: switch(config, "tie_word_embeddings", false)?,
        ..Architecture::default()
    })
}
