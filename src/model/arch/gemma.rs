//! Gemma 2 and 3: a scaled embedding, norms before and after each branch, and a window in most blocks. Gemma 2
//! has soft caps; Gemma 3 norms its queries and keys, and rotates otherwise in the blocks with a window.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Architecture;
use super::llama::{LLAMA, LlamaType, TENSORS, attention_biases, periodic_block};
use super::rope::Rope;
use super::spec::{Activation, Norm};
use super::tensor_names::{QkNorms, TensorNames};
use crate::config::{optional_positive, positive, require, size, switch, with_defaults};

const GEMMA2: LlamaType = LlamaType {
    context: 8192,
    kv_heads: Some(4),
    head_dim: Some(256),
    tied: true,
    activation: ("hidden_activation", "gelu_pytorch_tanh", Activation::GatedGeluTanh),
    tensors: TensorNames {
        norms_before: Some(["input_layernorm", "pre_feedforward_layernorm"]),
        norms_after: Some(["post_attention_layernorm", "post_feedforward_layernorm"]),
        ..TENSORS
    },
    biases: attention_biases,
    block: |config, block| periodic_block(config, block, 2, 0),
    ..LLAMA
};

const GEMMA3: LlamaType = LlamaType {
    context: 131_072,
    rope_theta: 1e6,
    ropes: |config, defaults| {
        Rope::by_layer_type(config, defaults, positive(config, "rope_local_base_freq", Some(1e4))?)
    },
    tensors: TensorNames {
        qk_norms: Some(QkNorms::EachHead(["self_attn.q_norm", "self_attn.k_norm"])),
        other_prefixes: &[
            ("language_model.", ""),
            ("model.language_model.model.", "model."),
            ("model.language_model.", "model."),
        ],
        unused_prefixes: &[
            "vision_tower.",
            "model.vision_tower.",
            "multi_modal_projector.",
            "model.multi_modal_projector.",
        ],
        ..GEMMA2.tensors
    },
    block: |config, block| periodic_block(config, block, size(config, "sliding_window_pattern", Some(6))?, 1),
    ..GEMMA2
};

fn read(family: &LlamaType, config: &Value) -> Result<Architecture> {
    require(config, "use_bidirectional_attention", json!(false))?;
    let model = family.read(config)?;
    let (width, scalar) = (model.hidden_size as f32, positive(config, "query_pre_attn_scalar", Some(256.0))?);
    let cap = optional_positive(config, "final_logit_softcapping")?;
    Ok(model.with(|spec| {
        spec.norm = Norm::RmsPlusOne;
        spec.scales.embedding = width.sqrt();
        spec.scales.rounds_embedding = true;
        spec.scales.attention = Some(scalar.sqrt().recip() as f32);
        spec.logits.cap = cap;
    }))
}

pub fn gemma2(config: &Value) -> Result<Architecture> {
    let config = &with_defaults(config, json!({"attn_logit_softcapping": 50, "final_logit_softcapping": 30}));
    let cap = optional_positive(config, "attn_logit_softcapping")?;
    Ok(read(&GEMMA2, config)?.with(|spec| spec.attention_cap = cap))
}

pub fn gemma3_text(config: &Value) -> Result<Architecture> {
    // Published configurations leave out some of these.
    let sizes = json!({
        "vocab_size": 262_208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
    });
    read(&GEMMA3, &with_defaults(config, sizes))
}

/// The language model of a Gemma 3 that also reads images. `transformers` never caps its logits.
pub fn gemma3(config: &Value) -> Result<Architecture> {
    let text =
        gemma3_text(&config["text_config"]).context("text_config")?.with(|spec| spec.logits.cap = None);
    Ok(Architecture { tied: switch(config, "tie_word_embeddings", true)?, ..text })
}
