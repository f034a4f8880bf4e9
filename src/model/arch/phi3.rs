//! Phi-3 and Phi-4: Llama with fused projections, a rotation of part of each head, and LongRoPE.

use anyhow::Result;
use serde_json::{Value, json};

use super::Architecture;
use super::llama::{LLAMA, LlamaType, NO_BIASES, TENSORS, sliding_window};
use super::rope::{Rope, RopeDefaults, settings_key};
use super::spec::BlockSpec;
use super::tensor_names::{Qkv, TensorNames};
use crate::config::{positive, with_defaults};

const PHI3: LlamaType = LlamaType {
    context: 4096,
    epsilon: 1e-5,
    ropes,
    tensors: TensorNames {
        qkv: Qkv::Fused("self_attn.qkv_proj"),
        gate: None,
        up: "mlp.gate_up_proj",
        ..TENSORS
    },
    biases: |_| Ok(NO_BIASES),
    block: |config, _| Ok(BlockSpec { window: sliding_window(config, None)?, ..BlockSpec::PLAIN }),
    ..LLAMA
};

fn ropes(config: &Value, defaults: RopeDefaults) -> Result<Vec<Rope>> {
    let mut config = with_defaults(config, json!({"original_max_position_embeddings": 4096}));
    let key = settings_key(&config);
    // This family's first configurations had other names for LongRoPE.
    if let Some("su" | "yarn") = config[key]["rope_type"].as_str().or(config[key]["type"].as_str()) {
        config[key]["rope_type"] = "longrope".into();
    }
    let theta = positive(&config, "rope_theta", Some(defaults.theta))?;
    let share = positive(&config, "partial_rotary_factor", Some(1.0))?;
    Ok(vec![Rope::partial(&config, RopeDefaults { theta, ..defaults }, share)?])
}

pub fn phi3(config: &Value) -> Result<Architecture> {
    PHI3.read(config)
}
