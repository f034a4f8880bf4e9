//! Rotary position embeddings (RoPE), and the scalings with which models extend their context.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::config::{LARGEST_SIZE, positive, require, switch};

/// How each pair of dimensions blends its original frequency with that frequency divided by the scaling
/// factor.
#[derive(Clone, Copy, Debug)]
enum Blend {
    /// Every frequency is divided by the whole factor.
    Linear,
    /// A pair is fully scaled if it makes fewer than `low` turns within the original context, and unscaled if
    /// it makes more than `high`.
    Llama3 { original: f64, low: f64, high: f64 },
    /// Scaling ramps up with the pair's index, from the pair that makes `fast` turns within the original
    /// context to the pair that makes `slow` turns.
    Yarn { original: f64, fast: f64, slow: f64, truncate: bool },
}

/// A model's rotary position embedding.
#[derive(Clone, Copy, Debug)]
pub struct Rope {
    base: f64,
    factor: f64,
    blend: Blend,
    /// The factor on the cosines and sines: YaRN's `attention_factor`, or else 1.
    amplitude: f32,
}

impl Rope {
    /// Reads the older spelling, `rope_theta` and `rope_scaling`, or the newer, `rope_parameters`.
    pub fn from_config(config: &Value, default_theta: f64, context: usize) -> Result<Self> {
        let is_given = |key: &&str| config[key].as_object().is_some_and(|settings| !settings.is_empty());
        let key = ["rope_scaling", "rope_parameters"].into_iter().find(is_given).unwrap_or("rope_parameters");
        require(config, "partial_rotary_factor", json!(1))?;
        let base = positive(config, "rope_theta", Some(default_theta))?;
        let original = config["original_max_position_embeddings"].as_f64();
        Self::from_settings(&config[key], base, original, context as f64).context(key)
    }

    fn from_settings(own: &Value, base: f64, original: Option<f64>, context: f64) -> Result<Self> {
        require(own, "partial_rotary_factor", json!(1))?;
        if let Some((name, _)) = own.as_object().into_iter().flatten().find(|(_, value)| value.is_object()) {
            bail!("settings for each kind of layer, such as {name}, are not supported");
        }
        let number = |name: &str, default: Option<f64>| positive(own, name, default);
        let original =
            original.map_or_else(|| number("original_max_position_embeddings", Some(context)), Ok)?;
        let mut rope = Self {
            base: number("rope_theta", Some(base))?,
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
            kind => {
                bail!("the rope_type '{kind}' is not supported; only default, linear, llama3 and yarn are")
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

    /// For each position, the cosine for each of `pairs` pairs of dimensions, and then the sine for each.
    /// Angles are computed in float32, as in `transformers`.
    pub fn table(&self, head_dim: usize, pairs: usize, positions: impl Iterator<Item = usize>) -> Vec<f32> {
        let frequencies = Vec::from_iter((0..pairs).map(|pair| self.frequency(pair, head_dim)));
        let mut table = Vec::new();
        for position in positions {
            for function in [f32::cos, f32::sin] {
                table.extend(
                    frequencies
                        .iter()
                        .map(|frequency| function(position as f32 * frequency) * self.amplitude),
                );
            }
        }
        table
    }

    /// The angle per position by which a pair of a head's dimensions rotates. It is rounded to float32 at the
    /// points where `transformers` rounds it.
    fn frequency(&self, pair: usize, head_dim: usize) -> f32 {
        let plain = (self.base as f32).powf((2 * pair) as f32 / head_dim as f32).recip();
        let slowed = match self.blend {
            Blend::Linear => 1.0,
            Blend::Llama3 { original, low, high } => {
                (high - original * f64::from(plain) / TAU) / (high - low)
            }
            Blend::Yarn { original, fast, slow, truncate } => {
                let index =
                    |turns: f64| head_dim as f64 * (original / (turns * TAU)).ln() / (2.0 * self.base.ln());
                let (first, last) = if truncate {
                    (index(fast).floor(), index(slow).ceil())
                } else {
                    (index(fast), index(slow))
                };
                let (first, last) = (first.max(0.0), last.min(head_dim as f64 - 1.0));
                (pair as f64 - first) / if first == last { 0.001 } else { last - first }
            }
        };
        let slowed = slowed.clamp(0.0, 1.0) as f32;
        plain / self.factor as f32 * slowed + plain * (1.0 - slowed)
    }
}
