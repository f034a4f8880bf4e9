//! Reading the values of a `config.json`.

use anyhow::{Context, Result, bail};
use serde_json::Value;

/// Beyond any real model; it keeps a wrong number from asking for all memory.
pub const LARGEST_SIZE: usize = 1 << 24;

/// Refuses a setting that would change the mathematics.
pub fn require(config: &Value, name: &str, supported: Value) -> Result<()> {
    let found = &config[name];
    if found.is_null() || *found == supported || found.is_number() && found.as_f64() == supported.as_f64() {
        return Ok(());
    }
    bail!("{name} = {found} is not supported; use a checkpoint with {supported} there")
}

/// A count that is not 0.
pub fn size(config: &Value, name: &str, default: Option<usize>) -> Result<usize> {
    match &config[name] {
        Value::Null => default.with_context(|| format!("it has no {name}")),
        found => {
            let size =
                found.as_u64().map(|size| size as usize).filter(|size| (1..=LARGEST_SIZE).contains(size));
            size.with_context(|| format!("{name} = {found} is not a usable size"))
        }
    }
}

/// The names that configurations give to the number of blocks.
pub const NUM_LAYERS: &[&str] = &["num_hidden_layers", "n_layer", "num_layers"];
/// The names that they give to the length of a hidden state.
pub const HIDDEN_SIZE: &[&str] = &["hidden_size", "n_embd", "d_model"];

/// A size in the configuration of any architecture, also where multimodal models and onnxruntime-genai nest it.
pub fn size_by_any_name(config: &Value, names: &[&str], default: Option<usize>) -> Result<usize> {
    let places = [config, &config["text_config"], &config["model"], &config["model"]["decoder"]];
    let mut candidates = names.iter().flat_map(|name| places.map(|place| (place, name)));
    let (place, name) =
        candidates.find(|(place, name)| !place[name].is_null()).unwrap_or((config, &names[0]));
    size(place, name, default)
}

/// A number above 0.
pub fn positive(config: &Value, name: &str, default: Option<f64>) -> Result<f64> {
    match &config[name] {
        Value::Null => default.with_context(|| format!("it has no {name}")),
        found => found
            .as_f64()
            .filter(|&number| number > 0.0)
            .with_context(|| format!("{name} = {found} is not a number above 0")),
    }
}

/// A switch.
pub fn switch(config: &Value, name: &str, default: bool) -> Result<bool> {
    match &config[name] {
        Value::Null => Ok(default),
        found => found.as_bool().with_context(|| format!("{name} = {found} is neither true nor false")),
    }
}
