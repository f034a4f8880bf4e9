//! Qwen2, which has biases on its queries, keys and values; Qwen3, which norms its queries and keys; and Qwen3's
//! mixtures of experts.

use anyhow::Result;
use serde_json::Value;

use super::Architecture;
use super::llama::{
    LLAMA, LlamaType, TENSORS, attention_biases, expert_counts, is_windowed_if_switched_on, sliding_window,
};
use super::spec::{Biases, BlockSpec, Mixture};
use super::tensor_names::{ExpertTensors, QkNorms, TensorNames};
use crate::config::{size, switch};
use crate::kernels::Gate;

const QWEN2: LlamaType = LlamaType {
    context: 32_768,
    kv_heads: Some(32),
    biases: |_| Ok(Biases { qkv: true, o_proj: false, mlp: false }),
    block: |config, block| {
        let is_late = block as u64 >= config["max_window_layers"].as_u64().unwrap_or(28);
        let window = if is_windowed_if_switched_on(config, block, is_late)? {
            sliding_window(config, Some(4096))?
        } else {
            None
        };
        Ok(BlockSpec { window, ..BlockSpec::PLAIN })
    },
    ..LLAMA
};

const QWEN3: LlamaType = LlamaType {
    head_dim: Some(128),
    tensors: TensorNames {
        qk_norms: Some(QkNorms::EachHead(["self_attn.q_norm", "self_attn.k_norm"])),
        ..TENSORS
    },
    biases: attention_biases,
    ..QWEN2
};

const QWEN3_MOE: LlamaType = LlamaType {
    kv_heads: Some(4),
    head_dim: None,
    block: |config, block| {
        let has_window = switch(config, "use_sliding_window", false)?;
        let is_dense =
            config["mlp_only_layers"].as_array().is_some_and(|dense| dense.contains(&block.into()));
        Ok(BlockSpec {
            window: if has_window { sliding_window(config, Some(4096))? } else { None },
            is_mixture: !is_dense
                && (block + 1).is_multiple_of(size(config, "decoder_sparse_step", Some(1))?),
            ..BlockSpec::PLAIN
        })
    },
    ..QWEN3
};

pub fn qwen2(config: &Value) -> Result<Architecture> {
    QWEN2.read(config)
}

pub fn qwen3(config: &Value) -> Result<Architecture> {
    QWEN3.read(config)
}

pub fn qwen3_moe(config: &Value) -> Result<Architecture> {
    let (experts, chosen) = expert_counts(config, 8)?;
    let mixture = Mixture {
        experts,
        chosen,
        width: size(config, "moe_intermediate_size", Some(768))?,
        normalises: switch(config, "norm_topk_prob", false)?,
        gate: Gate::SILU,
        router: "mlp.gate",
        tensors: ExpertTensors::Separate,
    };
    Ok(QWEN3_MOE.read(config)?.with(|spec| spec.mixture = Some(mixture)))
}
