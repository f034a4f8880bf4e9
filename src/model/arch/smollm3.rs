//! SmolLM3: Llama with no rotation in every fourth block. Those blocks may have a sliding window.

use anyhow::{Context, Result};
use serde_json::Value;

use super::Architecture;
use super::llama::{LLAMA, LlamaType, is_windowed_if_switched_on, sliding_window};
use super::spec::BlockSpec;
use crate::config::size;

fn block(config: &Value, block: usize) -> Result<BlockSpec> {
    // Despite its name, `no_rope_layers` has 1 for a block that rotates.
    let rotates = match &config["no_rope_layers"] {
        Value::Null => !(block + 1).is_multiple_of(size(config, "no_rope_layer_interval", Some(4))?),
        flags => {
            let flag = flags[block].as_bool().or(flags[block].as_u64().map(|flag| flag != 0));
            flag.with_context(|| format!("no_rope_layers has neither 0 nor 1 for block {block}"))?
        }
    };
    let window = if is_windowed_if_switched_on(config, block, !rotates)? {
        sliding_window(config, None)?
    } else {
        None
    };
    Ok(BlockSpec { window, rope: rotates.then_some(0), ..BlockSpec::PLAIN })
}

pub fn smollm3(config: &Value) -> Result<Architecture> {
    LlamaType { context: 32_768, kv_heads: Some(4), rope_theta: 2e6, tied: true, block, ..LLAMA }.read(config)
}
