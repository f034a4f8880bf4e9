//! Qwen2, which has biases on its queries, keys and values, and Qwen3, which norms its queries and keys.

use anyhow::Result;
use serde_json::Value;

use super::llama::{LLAMA, LlamaType, TENSORS, is_windowed, sliding_window};
use super::spec::{Architecture, Biases, BlockSpec, TensorNames};

const QWEN2: LlamaType = LlamaType {
    context: 32_768,
    kv_heads: Some(32),
    biases: |_| Ok(Biases { qkv: true, o_proj: false, mlp: false }),
    block: |config, block| {
        let is_late = block as u64 >= config["max_window_layers"].as_u64().unwrap_or(28);
        let window =
            if is_windowed(config, block, is_late)? { sliding_window(config, Some(4096))? } else { None };
        Ok(BlockSpec { window, rotates: true })
    },
    ..LLAMA
};

const QWEN3: LlamaType = LlamaType {
    head_dim: Some(128),
    tensors: TensorNames { qk_norms: Some(["self_attn.q_norm", "self_attn.k_norm"]), ..TENSORS },
    biases: |config| Ok(Biases { mlp: false, ..(LLAMA.biases)(config)? }),
    ..QWEN2
};

pub fn qwen2(config: &Value) -> Result<Architecture> {
    QWEN2.read(config)
}

pub fn qwen3(config: &Value) -> Result<Architecture> {
    QWEN3.read(config)
}
