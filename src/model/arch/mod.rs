//! Architectures as data. Each family has a file that turns its `config.json` into an [`Architecture`], from
//! which the graph, the head and the names of the weights all follow.

mod architecture;
mod gemma;
mod gpt2;
mod gpt_neox;
mod gpt_oss;
mod granite;
mod llama;
mod mistral;
mod olmo;
mod phi3;
mod qwen;
mod rope;
mod smollm3;
mod spec;
mod tensor_names;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::config::{HIDDEN_SIZE, NUM_LAYERS, require, size_by_any_name};
pub use architecture::Architecture;
pub use rope::Rope;
pub use spec::{Activation, LogitTransform, Mixture, Norm, Positions, Spec};
pub use tensor_names::{ExpertTensors, QkNorms, Qkv};

type Family = fn(&Value) -> Result<Architecture>;

/// Each supported `model_type`.
const FAMILIES: [(&str, Family); 16] = [
    ("llama", llama::llama),
    ("mistral", mistral::mistral),
    ("qwen2", qwen::qwen2),
    ("qwen3", qwen::qwen3),
    ("qwen3_moe", qwen::qwen3_moe),
    ("gemma2", gemma::gemma2),
    ("gemma3", gemma::gemma3),
    ("gemma3_text", gemma::gemma3_text),
    ("phi3", phi3::phi3),
    ("olmo2", olmo::olmo2),
    ("olmo3", olmo::olmo3),
    ("granite", granite::granite),
    ("gpt_oss", gpt_oss::gpt_oss),
    ("gpt_neox", gpt_neox::gpt_neox),
    ("smollm3", smollm3::smollm3),
    ("gpt2", gpt2::gpt2),
];

impl Architecture {
    /// Reads a checkpoint's `config.json`, and refuses settings that the graphs do not implement.
    pub fn from_config(config: &Value) -> Result<Self> {
        let kind = config["model_type"].as_str().context("it has no model_type")?;
        let Some((_, family)) = FAMILIES.iter().find(|(name, _)| *name == kind) else {
            bail!(
                "the architecture '{kind}' is not supported; use one of {}, or an ONNX export, \
                 or run it with `transformers` through `cotlake.capture` in Python",
                FAMILIES.map(|(name, _)| name).join(", ")
            );
        };
        let model = family(config)?;
        let experts = model.spec()?.mixture.map(|mixture| mixture.tensors);
        let is_mxfp4 = matches!(experts, Some(ExpertTensors::Mxfp4));
        if !is_mxfp4 {
            require(config, "quantization_config", Value::Null)?;
        }
        let dtype = config["dtype"].as_str().or(config["torch_dtype"].as_str());
        // Every value of MXFP4 is one of bf16, and those checkpoints name no type for their other weights.
        Ok(Self { is_bf16: is_mxfp4 || dtype == Some("bfloat16"), ..model })
    }

    /// The sizes of an ONNX export, from its `config.json` or its `genai_config.json`.
    pub fn of_export(config: &Value) -> Result<Self> {
        let any = |names: &[&str], default: Option<usize>| size_by_any_name(config, names, default);
        let heads = any(&["num_attention_heads", "n_head", "num_key_value_heads"], None)?;
        let head_dim = any(&["head_dim", "head_size"], None).ok();
        let hidden_size = any(HIDDEN_SIZE, head_dim.map(|head| head * heads))?;
        Ok(Self {
            num_layers: any(NUM_LAYERS, None)?,
            hidden_size,
            intermediate_size: any(&["intermediate_size", "n_inner"], Some(4 * hidden_size))?,
            heads,
            kv_heads: any(&["num_key_value_heads"], Some(heads))?,
            head_dim: head_dim.unwrap_or(hidden_size / heads),
            vocabulary: any(&["vocab_size"], None)?,
            context: any(&["max_position_embeddings", "n_positions", "context_length"], None)?,
            ..Self::default()
        })
    }
}
