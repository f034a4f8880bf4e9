//! A checkpoint's `config.json`, checked against what the graph implements.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

/// The sizes and constants of a Llama-type decoder.
#[derive(Clone, Debug)]
pub struct Architecture {
    /// The number of blocks.
    pub blocks: usize,
    /// The length of a state.
    pub width: usize,
    /// The inner width of a block's feed-forward part.
    pub inner_width: usize,
    /// The number of query heads.
    pub heads: usize,
    /// The number of key and value heads.
    pub kv_heads: usize,
    /// The width of one head.
    pub head_width: usize,
    /// The length of a row of logits.
    pub vocabulary: usize,
    /// The most tokens in a sequence.
    pub context: usize,
    /// The norms' ε.
    pub epsilon: f32,
    /// The base of the rotary frequencies.
    pub rope_base: f32,
    /// Whether the head shares the embedding's weights.
    pub tied: bool,
}

/// Beyond any real model; it keeps a wrong number from asking for all memory.
const LARGEST_SIZE: u64 = 1 << 24;

/// Refuses a setting that would change the mathematics.
fn require(config: &Value, pointer: &str, supported: Value) -> Result<()> {
    let found = config.pointer(pointer).filter(|found| !found.is_null());
    match found
        .filter(|&found| *found != supported && (!found.is_number() || found.as_f64() != supported.as_f64()))
    {
        Some(found) => bail!(
            "{} = {found} is not supported; use a checkpoint with {supported} there",
            pointer[1..].replace('/', "."),
        ),
        None => Ok(()),
    }
}

impl Architecture {
    /// Reads a configuration, in the older or the newer spelling of its rotary settings.
    pub fn from_config(config: &Value) -> Result<Self> {
        let kind = config["model_type"].as_str().context("it has no model_type")?;
        ensure!(
            kind == "llama",
            "the architecture '{kind}' is not supported; use a Llama-type checkpoint, \
             such as HuggingFaceTB/SmolLM2-135M-Instruct"
        );
        for rope in ["/rope_scaling", "/rope_parameters"] {
            require(config, &format!("{rope}/rope_type"), json!("default"))?;
            require(config, &format!("{rope}/type"), json!("default"))?;
            require(config, &format!("{rope}/partial_rotary_factor"), json!(1))?;
        }
        require(config, "/partial_rotary_factor", json!(1))?;
        require(config, "/hidden_act", json!("silu"))?;
        require(config, "/quantization_config", Value::Null)?;
        for switch in ["/attention_bias", "/mlp_bias", "/rope_interleaved"] {
            require(config, switch, json!(false))?;
        }
        let size = |name: &str, default: Option<usize>| match &config[name] {
            Value::Null => default.with_context(|| format!("it has no {name}")),
            found => {
                let size = found.as_u64().filter(|size| (1..=LARGEST_SIZE).contains(size));
                size.map(|size| size as usize)
                    .with_context(|| format!("{name} = {found} is not a usable size"))
            }
        };
        let (width, heads) = (size("hidden_size", None)?, size("num_attention_heads", None)?);
        let base = [&config["rope_parameters"]["rope_theta"], &config["rope_theta"]];
        let architecture = Self {
            blocks: size("num_hidden_layers", None)?,
            width,
            inner_width: size("intermediate_size", None)?,
            heads,
            kv_heads: size("num_key_value_heads", Some(heads))?,
            head_width: size("head_dim", Some(width / heads))?,
            vocabulary: size("vocab_size", None)?,
            context: size("max_position_embeddings", Some(2048))?,
            epsilon: config["rms_norm_eps"].as_f64().unwrap_or(1e-6) as f32,
            rope_base: base.into_iter().find_map(Value::as_f64).unwrap_or(10_000.0) as f32,
            tied: config["tie_word_embeddings"].as_bool().unwrap_or(false),
        };
        ensure!(
            heads.is_multiple_of(architecture.kv_heads) && architecture.head_width > 0,
            "num_attention_heads does not fit num_key_value_heads and hidden_size"
        );
        Ok(architecture)
    }

    /// The width of a head as the graph runs it. ONNX Runtime rotates only multiples of 16, so
    /// narrower heads are padded with zeros, which change no product.
    pub fn padded_head_width(&self) -> usize {
        self.head_width.next_multiple_of(16)
    }

    /// The values that a token has in all layers together.
    pub fn state_values(&self) -> usize {
        (self.blocks + 1) * self.width
    }

    /// About the bytes that a loaded copy of the model takes.
    pub fn weight_bytes(&self) -> usize {
        let block = 2 * (self.heads + self.kv_heads) * self.padded_head_width() + 3 * self.inner_width;
        (self.blocks * block + self.vocabulary) * self.width * size_of::<f32>()
    }

    /// The bytes that one token takes in the key-value cache.
    pub fn cache_bytes(&self) -> usize {
        2 * self.blocks * self.kv_heads * self.padded_head_width() * size_of::<f32>()
    }
}
