//! A checkpoint's `config.json`, checked against what the generated ONNX graphs implement.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::Precision;
use crate::config::{HIDDEN_SIZE, NUM_LAYERS, positive, require, size, size_by_any_name, switch};
use crate::rope::Rope;

/// The activation function of GPT-2's MLP.
#[derive(Clone, Copy, Debug)]
pub enum Activation {
    /// GELU by its approximation with tanh.
    GeluTanh,
    /// The exact GELU.
    Gelu,
    /// max(0, x).
    Relu,
}

/// The kind of decoder, with the settings that only that kind has.
#[derive(Clone, Copy, Debug)]
pub enum Family {
    /// RMS norms, rotary position embeddings and a gated MLP.
    Llama(Llama),
    /// Layer norms, biases and learnt position embeddings.
    Gpt2(Activation),
    /// A model that came as an ONNX file, of any architecture.
    Export,
}

/// The settings in which Llama-type models differ from each other.
#[derive(Clone, Copy, Debug)]
pub struct Llama {
    /// The rotary position embedding.
    pub rope: Rope,
    /// Whether the queries, keys and values have a bias.
    pub qkv_bias: bool,
    /// Whether the attention's output projection has a bias.
    pub o_proj_bias: bool,
    /// Whether the MLP's projections have a bias.
    pub mlp_bias: bool,
    /// Whether an RMS norm is applied to each head's query and key.
    pub qk_norm: bool,
}

/// How a `config.json` says which layers use sliding-window attention.
#[derive(Clone, Copy)]
enum Windows {
    Never,
    /// Every layer does, unless `sliding_window` is null.
    Always,
    /// Each layer's use follows from `use_sliding_window`, and `layer_types` or `max_window_layers`.
    PerLayer,
}

/// One Llama-type architecture. The sizes are the defaults of `transformers` for keys that `config.json`
/// lacks.
struct Description {
    model_type: &'static str,
    /// Whether the queries, keys and values have a bias whatever the configuration says.
    qkv_bias: bool,
    /// The keys of `config.json` that turn biases on in this architecture. Other such keys are ignored.
    switches: &'static [&'static str],
    qk_norm: bool,
    windows: Windows,
    context: usize,
    kv_heads: Option<usize>,
    head_dim: Option<usize>,
}

const LLAMA: Description = Description {
    model_type: "llama",
    qkv_bias: false,
    switches: &["attention_bias", "mlp_bias"],
    qk_norm: false,
    windows: Windows::Never,
    context: 2048,
    kv_heads: None,
    head_dim: None,
};
const QWEN: Description =
    Description { switches: &[], windows: Windows::PerLayer, context: 32_768, kv_heads: Some(32), ..LLAMA };
const DESCRIPTIONS: [Description; 4] = [
    LLAMA,
    Description {
        model_type: "mistral",
        switches: &[],
        windows: Windows::Always,
        context: 131_072,
        kv_heads: Some(8),
        ..LLAMA
    },
    Description { model_type: "qwen2", qkv_bias: true, ..QWEN },
    Description {
        model_type: "qwen3",
        switches: &["attention_bias"],
        qk_norm: true,
        head_dim: Some(128),
        ..QWEN
    },
];
const DEFAULT_WINDOW: usize = 4096;
const DEFAULT_FIRST_WINDOWED: u64 = 28;

/// The sizes and constants of a decoder.
#[derive(Clone, Debug)]
pub struct Architecture {
    /// The kind of decoder.
    pub family: Family,
    /// The number of transformer blocks.
    pub num_layers: usize,
    /// The length of a hidden state.
    pub hidden_size: usize,
    /// The inner width of a block's MLP.
    pub intermediate_size: usize,
    /// The number of query heads.
    pub heads: usize,
    /// The number of key and value heads.
    pub kv_heads: usize,
    /// The width of one head.
    pub head_dim: usize,
    /// The vocabulary size, which is the length of a row of logits.
    pub vocabulary: usize,
    /// The context length: the most tokens that a sequence may have.
    pub context: usize,
    /// The norms' ε.
    pub epsilon: f32,
    /// Whether the LM head shares the input embedding's weights.
    pub tied: bool,
    /// Each layer's sliding window: how many tokens a token attends to, itself included. `None` or a missing
    /// entry means full attention.
    pub windows: Vec<Option<usize>>,
}

impl Description {
    fn windows(&self, config: &Value, blocks: usize) -> Result<Vec<Option<usize>>> {
        // A null `sliding_window` means no window; only a missing key takes the default.
        let window = || match config.get("sliding_window") {
            Some(Value::Null) => Ok(None),
            _ => size(config, "sliding_window", Some(DEFAULT_WINDOW)).map(Some),
        };
        let of_block = |block: usize| match (self.windows, &config["layer_types"]) {
            (Windows::Never, _) => Ok(None),
            (Windows::Always, Value::Null) => window(),
            (Windows::Always, _) => bail!("layer_types is not supported for {}", self.model_type),
            (Windows::PerLayer, Value::Null) => {
                let first = config["max_window_layers"].as_u64().unwrap_or(DEFAULT_FIRST_WINDOWED);
                if switch(config, "use_sliding_window", false)? && block as u64 >= first {
                    window()
                } else {
                    Ok(None)
                }
            }
            (Windows::PerLayer, kinds) if kinds[block] == "full_attention" => Ok(None),
            (Windows::PerLayer, kinds)
                if kinds[block] == "sliding_attention" && config["use_sliding_window"] == true =>
            {
                window()
            }
            (Windows::PerLayer, kinds) => bail!(
                "layer_types has {} for block {block}; only full_attention is supported, and sliding_attention with use_sliding_window",
                kinds[block]
            ),
        };
        (0..blocks).map(of_block).collect()
    }

    fn read(&self, config: &Value) -> Result<Architecture> {
        require(config, "hidden_act", json!("silu"))?;
        require(config, "rope_interleaved", json!(false))?;
        require(config, "dual_chunk_attention_config", Value::Null)?;
        let (width, heads) = (size(config, "hidden_size", None)?, size(config, "num_attention_heads", None)?);
        let (blocks, context) = (
            size(config, "num_hidden_layers", None)?,
            size(config, "max_position_embeddings", Some(self.context))?,
        );
        let has =
            |name: &str| if self.switches.contains(&name) { switch(config, name, false) } else { Ok(false) };
        let (rope, o_proj_bias) = (Rope::from_config(config, context)?, has("attention_bias")?);
        let kv_heads = self.kv_heads.filter(|_| config.get("num_key_value_heads").is_none()).unwrap_or(heads);
        let architecture = Architecture {
            family: Family::Llama(Llama {
                rope,
                qkv_bias: self.qkv_bias || o_proj_bias,
                o_proj_bias,
                mlp_bias: has("mlp_bias")?,
                qk_norm: self.qk_norm,
            }),
            num_layers: blocks,
            hidden_size: width,
            intermediate_size: size(config, "intermediate_size", None)?,
            heads,
            kv_heads: size(config, "num_key_value_heads", Some(kv_heads))?,
            head_dim: size(config, "head_dim", self.head_dim.or(Some(width / heads)))?,
            vocabulary: size(config, "vocab_size", None)?,
            context: rope.context(context),
            epsilon: positive(config, "rms_norm_eps", Some(1e-6))? as f32,
            tied: switch(config, "tie_word_embeddings", false)?,
            windows: self.windows(config, blocks)?,
        };
        let Architecture { kv_heads, head_dim, .. } = architecture;
        ensure!(
            heads.is_multiple_of(kv_heads) && head_dim > 0 && head_dim.is_multiple_of(2),
            "num_attention_heads does not fit num_key_value_heads and hidden_size"
        );
        Ok(architecture)
    }
}

fn gpt2(config: &Value) -> Result<Architecture> {
    require(config, "scale_attn_weights", json!(true))?;
    require(config, "scale_attn_by_inverse_layer_idx", json!(false))?;
    require(config, "add_cross_attention", json!(false))?;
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
        num_layers: size(config, "n_layer", None)?,
        hidden_size: width,
        intermediate_size: size(config, "n_inner", Some(4 * width))?,
        heads,
        kv_heads: heads,
        head_dim: width / heads,
        vocabulary: size(config, "vocab_size", None)?,
        context: size(config, "n_positions", Some(1024))?,
        epsilon: config["layer_norm_epsilon"].as_f64().unwrap_or(1e-5) as f32,
        tied: switch(config, "tie_word_embeddings", true)?,
        windows: Vec::new(),
    })
}

impl Architecture {
    /// Reads a checkpoint's `config.json`, and refuses settings that the graphs do not implement.
    pub fn from_config(config: &Value) -> Result<Self> {
        require(config, "quantization_config", Value::Null)?;
        match config["model_type"].as_str().context("it has no model_type")? {
            "gpt2" => gpt2(config),
            kind => match DESCRIPTIONS.iter().find(|known| known.model_type == kind) {
                Some(description) => description.read(config),
                None => bail!(
                    "the architecture '{kind}' is not supported; use Llama, Mistral, Qwen2, Qwen3 or GPT-2, \
                     or an ONNX export, or capture its states elsewhere for `cotlake import`"
                ),
            },
        }
    }

    /// The sizes of an ONNX export, from its `config.json` or its `genai_config.json`.
    pub fn of_export(config: &Value) -> Result<Self> {
        let any = |names: &[&str], default: Option<usize>| size_by_any_name(config, names, default);
        let heads = any(&["num_attention_heads", "n_head", "num_key_value_heads"], None)?;
        let head_dim = any(&["head_dim", "head_size"], None).ok();
        let width = any(HIDDEN_SIZE, head_dim.map(|head| head * heads))?;
        Ok(Self {
            family: Family::Export,
            num_layers: any(NUM_LAYERS, None)?,
            hidden_size: width,
            intermediate_size: any(&["intermediate_size", "n_inner"], Some(4 * width))?,
            heads,
            kv_heads: any(&["num_key_value_heads"], Some(heads))?,
            head_dim: head_dim.unwrap_or(width / heads),
            vocabulary: any(&["vocab_size"], None)?,
            context: any(&["max_position_embeddings", "n_positions", "context_length"], None)?,
            epsilon: 0.0,
            tied: false,
            windows: Vec::new(),
        })
    }

    /// The width of an attention head in the graph. ONNX Runtime's rotary embedding needs a multiple of 16,
    /// so other widths are padded with zeros, which change no dot product.
    pub fn padded_head_dim(&self) -> usize {
        self.head_dim.next_multiple_of(16)
    }

    /// The number of values in one token's hidden states at all layers, the embedding's output included.
    pub fn state_values(&self) -> usize {
        (self.num_layers + 1) * self.hidden_size
    }

    /// Estimates the bytes that a loaded copy of the model takes, with its quantisation scales. The input
    /// embedding is not counted, because only the rows in use are paged in.
    pub fn weight_bytes(&self, precision: Precision) -> usize {
        let matrices = if matches!(self.family, Family::Gpt2(_)) { 2 } else { 3 };
        let block =
            2 * (self.heads + self.kv_heads) * self.padded_head_dim() + matrices * self.intermediate_size;
        let bits =
            precision.bits().map_or(if precision == Precision::Bf16 { 16 } else { 32 }, |bits| bits + 1);
        (self.num_layers.saturating_mul(block) + self.vocabulary).saturating_mul(self.hidden_size * bits) / 8
    }

    /// The bytes that one token takes in a float32 KV cache.
    pub fn cache_bytes(&self) -> usize {
        2 * self.num_layers * self.kv_heads * self.padded_head_dim() * size_of::<f32>()
    }
}
