//! Rotary position embeddings (RoPE), and the scalings with which models extend their context.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::config::{LARGEST_SIZE, optional_positive, positive, require, switch, with_defaults};

/// How each pair of dimensions blends its original frequency with that frequency divided by the scaling
/// factor.
#[derive(Clone, Debug)]
enum Blend {
    /// Every frequency is divided by the whole factor.
    Linear,
    /// A pair is fully scaled if it makes fewer than `low` turns within the original context, and unscaled if
    /// it makes more than `high`.
    Llama3 { original: f64, low: f64, high: f64 },
    /// Scaling ramps up with the pair's index, from the pair that makes `fast` turns within the original
    /// context to the pair that makes `slow` turns.
    Yarn { original: f64, fast: f64, slow: f64, truncate: bool },
    /// LongRoPE: each pair has its own factor, and another in a sequence that is longer than the original context.
    Long { original: usize, short: Vec<f32>, long: Vec<f32> },
}

/// What a model's rotary embedding takes from outside its own settings.
#[derive(Clone, Copy)]
pub struct RopeDefaults {
    pub theta: f64,
    pub context: usize,
    pub head_dim: usize,
}

/// A model's rotary position embedding.
#[derive(Clone, Debug)]
pub struct Rope {
    /// How many of a head's dimensions rotate. They are its first ones.
    pub dimensions: usize,
    base: f64,
    factor: f64,
    blend: Blend,
    /// The factor on the cosines and sines: the `attention_factor` of YaRN or LongRoPE, or else 1.
    amplitude: f32,
}

/// The key of the rotary embedding's settings: the older `rope_scaling` if it is given, else `rope_parameters`.
pub fn settings_key(config: &Value) -> &'static str {
    let is_older = config["rope_scaling"].as_object().is_some_and(|settings| !settings.is_empty());
    if is_older { "rope_scaling" } else { "rope_parameters" }
}

/// Reads one of LongRoPE's lists, which has a factor for each pair of dimensions.
fn factors(own: &Value, name: &str, pairs: usize) -> Result<Vec<f32>> {
    let factors: Vec<f32> = serde_json::from_value(own[name].clone()).unwrap_or_default();
    let fits = factors.len() == pairs && factors.iter().all(|&factor| factor > 0.0);
    ensure!(fits, "{name} must be a list of {pairs} numbers above 0");
    Ok(factors)
}

impl Rope {
    /// Reads a rotation of whole heads, from `rope_theta` and `rope_scaling` or from `rope_parameters`.
    pub fn from_config(config: &Value, defaults: RopeDefaults) -> Result<Self> {
        let key = settings_key(config);
        require(config, "partial_rotary_factor", json!(1))?;
        require(&config[key], "partial_rotary_factor", json!(1)).context(key)?;
        let theta = positive(config, "rope_theta", Some(defaults.theta))?;
        Self::partial(config, RopeDefaults { theta, ..defaults }, 1.0)
    }

    /// Reads a rotation of part of each head. `share` is that part, unless the settings give their own.
    pub fn partial(config: &Value, defaults: RopeDefaults, share: f64) -> Result<Self> {
        let (key, original) = (
            settings_key(config),
            optional_positive(config, "original_max_position_embeddings")?.map(f64::from),
        );
        let share = positive(&config[key], "partial_rotary_factor", Some(share)).context(key)?;
        let dimensions = (defaults.head_dim as f64 * share) as usize;
        ensure!(
            (2..=defaults.head_dim).contains(&dimensions) && dimensions.is_multiple_of(2),
            "partial_rotary_factor = {share} must leave an even number of a head's {} dimensions",
            defaults.head_dim
        );
        Self::from_settings(&config[key], RopeDefaults { head_dim: dimensions, ..defaults }, original)
            .context(key)
    }

    /// Reads the rotation of the blocks that attend to all tokens, and that of the blocks with a window, whose
    /// default θ is `windowed_theta`. The older `rope_theta` and `rope_scaling` apply only to the first.
    pub fn by_layer_type(config: &Value, defaults: RopeDefaults, windowed_theta: f64) -> Result<Vec<Self>> {
        let (kinds, parameters) = (["full_attention", "sliding_attention"], &config["rope_parameters"]);
        let mut keys = parameters.as_object().into_iter().flat_map(|parameters| parameters.keys());
        if let Some(key) = keys.find(|key| !kinds.contains(&key.as_str())) {
            bail!("rope_parameters has {key}; put it under full_attention or sliding_attention");
        }
        let read = |own: Value, theta: f64| {
            let rope =
                Self::from_config(&json!({ "rope_parameters": own }), RopeDefaults { theta, ..defaults })?;
            ensure!(rope.short_context().is_none(), "longrope is not supported for this architecture");
            Ok(rope)
        };
        let full = json!(parameters[kinds[0]].as_object().cloned().unwrap_or_default());
        let theta = positive(config, "rope_theta", Some(defaults.theta))?;
        Ok(vec![
            read(with_defaults(&config["rope_scaling"], full), theta).context(settings_key(config))?,
            read(parameters[kinds[1]].clone(), windowed_theta)?,
        ])
    }

    fn from_settings(own: &Value, defaults: RopeDefaults, original: Option<f64>) -> Result<Self> {
        let (context, dimensions) = (defaults.context as f64, defaults.head_dim);
        if let Some((name, _)) = own.as_object().into_iter().flatten().find(|(_, value)| value.is_object()) {
            bail!("settings for each kind of layer, such as {name}, are not supported");
        }
        let number = |name: &str, default: Option<f64>| positive(own, name, default);
        let original =
            original.map_or_else(|| number("original_max_position_embeddings", Some(context)), Ok)?;
        let mut rope = Self {
            dimensions,
            base: number("rope_theta", Some(defaults.theta))?,
            factor: 1.0,
            blend: Blend::Linear,
            amplitude: 1.0,
        };
        match own["rope_type"].as_str().or(own["type"].as_str()).unwrap_or("default") {
            "default" => {}
            "linear" => rope.factor = number("factor", None)?,
            "llama3" => {
                let (low, high) = (number("low_freq_factor", None)?, number("high_freq_factor", None)?);
                ensure!(low < high, "low_freq_factor must be below high_freq_factor");
                (rope.factor, rope.blend) = (number("factor", None)?, Blend::Llama3 { original, low, high });
            }
            "yarn" => {
                let (fast, slow) = (number("beta_fast", Some(32.0))?, number("beta_slow", Some(1.0))?);
                rope.blend = Blend::Yarn { original, fast, slow, truncate: switch(own, "truncate", true)? };
                rope.factor = number("factor", Some(context / original))?;
                let gain = |scale: f64| 1.0 + 0.1 * scale * rope.factor.ln().max(0.0);
                let scales =
                    ["mscale", "mscale_all_dim"].map(|name| own[name].as_f64().filter(|&scale| scale != 0.0));
                let usual = scales[0].zip(scales[1]).map_or(gain(1.0), |(own, all)| gain(own) / gain(all));
                rope.amplitude = number("attention_factor", Some(usual))? as f32;
            }
            "longrope" => {
                let is_usable = (2.0..=LARGEST_SIZE as f64).contains(&original);
                ensure!(is_usable, "original_max_position_embeddings = {original} is not a usable size");
                let [short, long] =
                    ["short_factor", "long_factor"].map(|name| factors(own, name, dimensions / 2));
                rope.blend = Blend::Long { original: original as usize, short: short?, long: long? };
                let stretch = number("factor", Some(context / original))?.max(1.0);
                rope.amplitude =
                    number("attention_factor", Some((1.0 + stretch.ln() / original.ln()).sqrt()))? as f32;
            }
            kind => {
                bail!(
                    "the rope_type '{kind}' is not supported; only default, linear, llama3, yarn and longrope are"
                )
            }
        }
        Ok(rope)
    }

    /// The context length, given the `declared` one. YaRN may extend it, because Qwen's instructions add YaRN
    /// to `config.json` without raising `max_position_embeddings`.
    pub fn context(&self, declared: usize) -> usize {
        match self.blend {
            Blend::Yarn { original, .. } => {
                declared.max(((original * self.factor) as usize).min(LARGEST_SIZE))
            }
            _ => declared,
        }
    }

    /// The length beyond which a sequence is long, for LongRoPE.
    pub fn short_context(&self) -> Option<usize> {
        if let Blend::Long { original, .. } = self.blend { Some(original) } else { None }
    }

    /// For each position, the cosine for each of `pairs` pairs of dimensions, and then the sine for each. A
    /// position comes with whether its sequence is long. Pairs beyond those that rotate get 1 and 0.
    ///
    /// Angles are computed in float32, as in `transformers`.
    pub fn table(&self, pairs: usize, positions: impl Iterator<Item = (usize, bool)>) -> Vec<f32> {
        let frequencies = [false, true].map(|is_long| {
            Vec::from_iter((0..self.dimensions / 2).map(|pair| self.frequency(pair, is_long)))
        });
        let mut table = Vec::new();
        for (position, is_long) in positions {
            for function in [f32::cos, f32::sin] {
                let angles =
                    frequencies[usize::from(is_long)].iter().map(|frequency| position as f32 * frequency);
                let turned = angles.map(|angle| function(angle) * self.amplitude);
                table.extend(turned.chain(std::iter::repeat(function(0.0))).take(pairs));
            }
        }
        table
    }

    /// The angle per position by which a pair of a head's dimensions rotates. It is rounded to float32 at the
    /// points where `transformers` rounds it.
    fn frequency(&self, pair: usize, is_long: bool) -> f32 {
        let dimensions = self.dimensions;
        let period = (self.base as f32).powf((2 * pair) as f32 / dimensions as f32);
        let plain = period.recip();
        let slowed = match self.blend {
            Blend::Long { ref short, ref long, .. } => {
                return (period * if is_long { long[pair] } else { short[pair] }).recip();
            }
            Blend::Linear => 1.0,
            Blend::Llama3 { original, low, high } => {
                (high - original * f64::from(plain) / TAU) / (high - low)
            }
            Blend::Yarn { original, fast, slow, truncate } => {
                let index =
                    |turns: f64| dimensions as f64 * (original / (turns * TAU)).ln() / (2.0 * self.base.ln());
                let (first, last) = if truncate {
                    (index(fast).floor(), index(slow).ceil())
                } else {
                    (index(fast), index(slow))
                };
                let (first, last) = (first.max(0.0), last.min(dimensions as f64 - 1.0));
                (pair as f64 - first) / if first == last { 0.001 } else { last - first }
            }
        };
        let slowed = slowed.clamp(0.0, 1.0) as f32;
        plain / self.factor as f32 * slowed + plain * (1.0 - slowed)
    }
}
