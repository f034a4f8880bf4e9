//! Mistral: Llama with no biases, and a sliding window in every block.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Architecture;
use super::llama::{LLAMA, LlamaType, NO_BIASES, sliding_window};
use super::spec::BlockSpec;

const MISTRAL: LlamaType = LlamaType {
    context: 131_072,
    kv_heads: Some(8),
    biases: |_| Ok(NO_BIASES),
    block: |config, _| Ok(BlockSpec { window: sliding_window(config, Some(4096))?, ..BlockSpec::PLAIN }),
    ..LLAMA
};

pub fn mistral(config: &Value) -> Result<Architecture> {
    ensure!(config["layer_types"].is_null(), "layer_types is not supported for mistral");
    MISTRAL.read(config)
}
