//! A checkpoint's `config.json`, checked against what the graph implements.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

/// The function between the two layers of GPT-2's feed-forward part.
#[derive(Clone, Copy, Debug)]
pub enum Activation {
    /// GELU by its approximation with tanh.
    GeluTanh,
    /// The exact GELU.
    Gelu,
    /// max(0, x).
    Relu,
}

/// The kind of decoder, with what only that kind has.
#[derive(Clone, Copy, Debug)]
pub enum Family {
    /// RMS norms, rotary positions and a gated feed-forward part.
    Llama {
        /// The base of the rotary frequencies.
        rope_base: f32,
    },
    /// Layer norms, biases and learnt positions.
    Gpt2(Activation),
}

/// The sizes and constants of a decoder.
#[derive(Clone, Debug)]
pub struct Architecture {
    /// Its kind.
    pub family: Family,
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

fn size(config: &Value, name: &str, default: Option<usize>) -> Result<usize> {
    match &config[name] {
        Value::Null => default.with_context(|| format!("it has no {name}")),
        found => {
            let size = found.as_u64().filter(|size| (1..=LARGEST_SIZE).contains(size));
            size.map(|size| size as usize).with_context(|| format!("{name} = {found} is not a usable size"))
        }
    }
}

/// In the older or the newer spelling of its rotary settings.
fn llama(config: &Value) -> Result<Architecture> {
    for rope in ["/rope_scaling", "/rope_parameters"] {
        require(config, &format!("{rope}/rope_type"), json!("default"))?;
        require(config, &format!("{rope}/type"), json!("default"))?;
        require(config, &format!("{rope}/partial_rotary_factor"), json!(1))?;
    }
    require(config, "/partial_rotary_factor", json!(1))?;
    require(config, "/hidden_act", json!("silu"))?;
    for switch in ["/attention_bias", "/mlp_bias", "/rope_interleaved"] {
        require(config, switch, json!(false))?;
    }
    let (width, heads) = (size(config, "hidden_size", None)?, size(config, "num_attention_heads", None)?);
    let base = [&config["rope_parameters"]["rope_theta"], &config["rope_theta"]];
    let architecture = Architecture {
        family: Family::Llama {
            rope_base: base.into_iter().find_map(Value::as_f64).unwrap_or(10_000.0) as f32,
        },
        blocks: size(config, "num_hidden_layers", None)?,
        width,
        inner_width: size(config, "intermediate_size", None)?,
        heads,
        kv_heads: size(config, "num_key_value_heads", Some(heads))?,
        head_width: size(config, "head_dim", Some(width / heads))?,
        vocabulary: size(config, "vocab_size", None)?,
        context: size(config, "max_position_embeddings", Some(2048))?,
        epsilon: config["rms_norm_eps"].as_f64().unwrap_or(1e-6) as f32,
        tied: config["tie_word_embeddings"].as_bool().unwrap_or(false),
    };
    ensure!(
        heads.is_multiple_of(architecture.kv_heads) && architecture.head_width > 0,
        "num_attention_heads does not fit num_key_value_heads and hidden_size"
    );
    Ok(architecture)
}

fn gpt2(config: &Value) -> Result<Architecture> {
    require(config, "/scale_attn_weights", json!(true))?;
    require(config, "/scale_attn_by_inverse_layer_idx", json!(false))?;
    require(config, "/add_cross_attention", json!(false))?;
    let activation = match config["activation_function"].as_str().unwrap_or("gelu_new") {
        "gelu_new" | "gelu_pytorch_tanh" => Activation::GeluTanh,
        "gelu" => Activation::Gelu,
        "relu" => Activation::Relu,
        other => bail!("activation_function = \"{other}\" is not supported; use gelu_new, gelu or relu"),
    };
    let (width, heads) = (size(config, "n_embd", None)?, size(config, "n_head", None)?);
    ensure!(
        width.is_multiple_of(2 * heads),
        "the width {width} must be an even multiple of the {heads} heads"
    );
    Ok(Architecture {
        family: Family::Gpt2(activation),
        blocks: size(config, "n_layer", None)?,
        width,
        inner_width: size(config, "n_inner", Some(4 * width))?,
        heads,
        kv_heads: heads,
        head_width: width / heads,
        vocabulary: size(config, "vocab_size", None)?,
        context: size(config, "n_positions", Some(1024))?,
        epsilon: config["layer_norm_epsilon"].as_f64().unwrap_or(1e-5) as f32,
        tied: config["tie_word_embeddings"].as_bool().unwrap_or(true),
    })
}

impl Architecture {
    /// Reads a configuration.
    pub fn from_config(config: &Value) -> Result<Self> {
        require(config, "/quantization_config", Value::Null)?;
        match config["model_type"].as_str().context("it has no model_type")? {
            "llama" => llama(config),
            "gpt2" => gpt2(config),
            kind => bail!(
                "the architecture '{kind}' is not supported; use a Llama-type or GPT-2 checkpoint, \
                 such as HuggingFaceTB/SmolLM2-135M-Instruct"
            ),
        }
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
        let matrices = if matches!(self.family, Family::Llama { .. }) { 3 } else { 2 };
        let block = 2 * (self.heads + self.kv_heads) * self.padded_head_width() + matrices * self.inner_width;
        (self.blocks * block + self.vocabulary) * self.width * size_of::<f32>()
    }

    /// The bytes that one token takes in the key-value cache.
    pub fn cache_bytes(&self) -> usize {
        2 * self.blocks * self.kv_heads * self.padded_head_width() * size_of::<f32>()
    }
}
