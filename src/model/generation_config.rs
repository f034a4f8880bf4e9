//! The decoding settings that a model's makers recommend, from its `generation_config.json`.

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Checkpoint;

const FILE: &str = "generation_config.json";

/// The values that apply where no flag is given. Keys are spelt as in `generation_config.json`, or as in a
/// data set's recorded settings.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct GenerationDefaults {
    /// Whether tokens are sampled even if no flag asks for that.
    pub do_sample: Option<bool>,
    /// The temperature, if tokens are sampled.
    pub temperature: Option<f64>,
    /// See [`crate::Sampling::top_p`].
    #[serde(alias = "top-p")]
    pub top_p: Option<f64>,
    /// See [`crate::Sampling::top_k`]. 0 and −1 both mean no limit.
    #[serde(alias = "top-k")]
    pub top_k: Option<i64>,
    /// See [`crate::Sampling::min_p`].
    #[serde(alias = "min-p")]
    pub min_p: Option<f64>,
    /// See [`crate::Sampling::repetition_penalty`].
    #[serde(alias = "repetition-penalty")]
    pub repetition_penalty: Option<f64>,
    /// The most tokens in a response.
    #[serde(alias = "max-new-tokens")]
    pub max_new_tokens: Option<std::num::NonZeroUsize>,
}

impl GenerationDefaults {
    /// Reads a model's file, if it has one. A setting that would change the text and that cotlake lacks is
    /// refused.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let config = checkpoint.files.json(FILE)?;
        let remedy = "add --ignore-generation-config, and give the settings as flags";
        Self::from_config(config)
            .with_context(|| format!("cannot follow {}/{FILE}; {remedy}", checkpoint.name))
    }

    fn from_config(config: Value) -> Result<Self> {
        let without_effect = json!({
            "num_beams": 1, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "no_repeat_ngram_size": 0,
            "min_length": 0, "min_new_tokens": 0, "penalty_alpha": 0, "guidance_scale": 1, "presence_penalty": 0,
            "frequency_penalty": 0, "bad_words_ids": [], "suppress_tokens": [], "begin_suppress_tokens": [],
            "sequence_bias": [], "stop_strings": [],
        });
        for (name, neutral) in without_effect.as_object().into_iter().flatten() {
            let found = &config[name];
            if !(found.is_null()
                || found == neutral
                || found.is_number() && found.as_f64() == neutral.as_f64())
            {
                bail!("{name} = {found} is not supported");
            }
        }
        Ok(serde_json::from_value::<Option<Self>>(config)?.unwrap_or_default())
    }
}
