//! gpt-oss: a mixture of experts with a clamped gate in every block, attention sinks, and a short window in every
//! other block.

use anyhow::Result;
use serde_json::{Value, json};

use super::Architecture;
use super::llama::{LLAMA, LlamaType, TENSORS, expert_counts, periodic_block};
use super::spec::{Biases, BlockSpec, Mixture};
use super::tensor_names::{ExpertTensors, TensorNames};
use crate::config::{positive, switch, with_defaults};
use crate::kernels::Gate;

const GPT_OSS: LlamaType = LlamaType {
    context: 131_072,
    kv_heads: Some(8),
    head_dim: Some(64),
    rope_theta: 150_000.0,
    epsilon: 1e-5,
    tensors: TensorNames { sinks: Some("self_attn.sinks"), ..TENSORS },
    biases: |config| {
        let attention = switch(config, "attention_bias", true)?;
        Ok(Biases { qkv: attention, o_proj: attention, mlp: true })
    },
    block: |config, block| Ok(BlockSpec { is_mixture: true, ..periodic_block(config, block, 2, 0)? }),
    ..LLAMA
};

pub fn gpt_oss(config: &Value) -> Result<Architecture> {
    let mut config = with_defaults(config, json!({"sliding_window": 128}));
    if config["rope_parameters"].is_null() {
        config["rope_parameters"] = json!({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096});
    }
    let (model, (experts, chosen)) = (GPT_OSS.read(&config)?, expert_counts(&config, 4)?);
    let is_mxfp4 = config["quantization_config"]["quant_method"] == "mxfp4";
    let mixture = Mixture {
        experts,
        chosen,
        width: model.intermediate_size,
        normalises: true,
        gate: Gate {
            linear: positive(&config, "swiglu_alpha", Some(1.702))? as f32,
            limit: positive(&config, "swiglu_limit", Some(7.0))? as f32,
            shift: 1.0,
            ..Gate::SILU
        },
        router: "mlp.router",
        tensors: if is_mxfp4 { ExpertTensors::Mxfp4 } else { ExpertTensors::Stacked },
    };
    Ok(model.with(|spec| spec.mixture = Some(mixture)))
}
