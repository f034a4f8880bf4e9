//! Mistral: Llama with no biases, and a sliding window in every block.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::llama::{LLAMA, LlamaType, sliding_window};
use super::spec::{Architecture, Biases, BlockSpec};

const MISTRAL: LlamaType = LlamaType {
    context: 131_072,
    kv_heads: Some(8),
    biases: |_| Ok(Biases { qkv: false, o_proj: false, mlp: false }),
    block: |config, _| Ok(BlockSpec { window: sliding_window(config, Some(4096))?, rotates: true }),
    ..LLAMA
};

pub fn mistral(config: &Value) -> Result<Architecture> {
    ensure!(config["layer_types"].is_null(), "layer_types is not supported for mistral");
    MISTRAL.read(config)
}
