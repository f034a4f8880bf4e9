//! OLMo 2 and 3: norms after each branch and not before it, and norms over all query heads and all key heads.
//! OLMo 3 has a window in three blocks of four, which never scale their rotation.

use anyhow::Result;
use serde_json::Value;

use super::Architecture;
use super::llama::{LLAMA, LlamaType, TENSORS, attention_biases, periodic_block};
use super::rope::Rope;
use super::tensor_names::{QkNorms, TensorNames};

const OLMO2: LlamaType = LlamaType {
    epsilon: 1e-5,
    tensors: TensorNames {
        norms_before: None,
        norms_after: Some(["post_attention_layernorm", "post_feedforward_layernorm"]),
        qk_norms: Some(QkNorms::AllHeads(["self_attn.q_norm", "self_attn.k_norm"])),
        ..TENSORS
    },
    biases: attention_biases,
    ..LLAMA
};

const OLMO3: LlamaType = LlamaType {
    rope_theta: 5e5,
    // As in `transformers`, only `rope_parameters` can change the θ of the blocks with a window.
    ropes: |config, defaults| Rope::by_layer_type(config, defaults, defaults.theta),
    block: |config, block| periodic_block(config, block, 4, 1),
    ..OLMO2
};

pub fn olmo2(config: &Value) -> Result<Architecture> {
    OLMO2.read(config)
}

pub fn olmo3(config: &Value) -> Result<Architecture> {
    OLMO3.read(config)
}
