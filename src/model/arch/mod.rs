//! Architectures as data. Each family has a file that turns its `config.json` into an [`Architecture`], from
//! which the graph, the head and the names of the weights all follow.

mod gpt2;
mod llama;
mod mistral;
mod qwen;
mod rope;
mod smollm3;
mod spec;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::config::{HIDDEN_SIZE, NUM_LAYERS, require, size_by_any_name};
pub use spec::{Activation, Architecture, Norm, Positions, Qkv, Spec};

type Family = fn(&Value) -> Result<Architecture>;

/// Each supported `model_type`.
const FAMILIES: [(&str, Family); 6] = [
    ("llama", llama::llama),
    ("mistral", mistral::mistral),
    ("qwen2", qwen::qwen2),
    ("qwen3", qwen::qwen3),
    ("smollm3", smollm3::smollm3),
    ("gpt2", gpt2::gpt2),
];

impl Architecture {
    /// Reads a checkpoint's `config.json`, and refuses settings that the graphs do not implement.
    pub fn from_config(config: &Value) -> Result<Self> {
        require(config, "quantization_config", Value::Null)?;
        let kind = config["model_type"].as_str().context("it has no model_type")?;
        let Some((_, family)) = FAMILIES.iter().find(|(name, _)| *name == kind) else {
            bail!(
                "the architecture '{kind}' is not supported; use one of {}, or an ONNX export, \
                 or capture its states elsewhere for `cotlake import`",
                FAMILIES.map(|(name, _)| name).join(", ")
            );
        };
        let dtype = config["dtype"].as_str().or(config["torch_dtype"].as_str());
        Ok(Self { is_bf16: dtype == Some("bfloat16"), ..family(config)? })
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
