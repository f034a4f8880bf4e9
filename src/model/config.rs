//! Reading the values of a `config.json`.

use anyhow::{Context, Result, bail};
use serde_json::Value;

/// The largest size accepted. No real model reaches it; it keeps a corrupt number from exhausting memory.
pub const LARGEST_SIZE: usize = 1 << 24;

/// Fails if the key `name` is set to anything but `supported`, the only value that is implemented.
pub fn require(config: &Value, name: &str, supported: Value) -> Result<()> {
    let found = &config[name];
    if found.is_null() || *found == supported || found.is_number() && found.as_f64() == supported.as_f64() {
        return Ok(());
    }
    bail!("{name} = {found} is not supported; use a checkpoint with {supported} there")
}

/// Reads an integer from 1 to [`LARGEST_SIZE`]. A missing or null key gives `default`, or else an error.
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

/// The keys under which configurations give the number of transformer blocks.
pub const NUM_LAYERS: &[&str] = &["num_hidden_layers", "n_layer", "num_layers"];
/// The keys under which configurations give the length of a hidden state.
pub const HIDDEN_SIZE: &[&str] = &["hidden_size", "n_embd", "d_model"];

/// Reads a size under the first of `names` that is set, also looking in the nested sections that multimodal
/// models and onnxruntime-genai use.
pub fn size_by_any_name(config: &Value, names: &[&str], default: Option<usize>) -> Result<usize> {
    let places = [config, &config["text_config"], &config["model"], &config["model"]["decoder"]];
    let mut candidates = names.iter().flat_map(|name| places.map(|place| (place, name)));
    let (place, name) =
        candidates.find(|(place, name)| !place[name].is_null()).unwrap_or((config, &names[0]));
    size(place, name, default)
}

/// Reads a number above 0. A missing or null key gives `default`, or else an error.
pub fn positive(config: &Value, name: &str, default: Option<f64>) -> Result<f64> {
    match &config[name] {
        Value::Null => default.with_context(|| format!("it has no {name}")),
        found => found
            .as_f64()
            .filter(|&number| number > 0.0)
            .with_context(|| format!("{name} = {found} is not a number above 0")),
    }
}

/// Reads a number above 0, or `None` for a missing or null key.
pub fn optional_positive(config: &Value, name: &str) -> Result<Option<f32>> {
    (!config[name].is_null()).then(|| Ok(positive(config, name, None)? as f32)).transpose()
}

/// The configuration, with `defaults` for the keys that it lacks. A key that is null stays so.
pub fn with_defaults(config: &Value, mut defaults: Value) -> Value {
    config.as_object().into_iter().flatten().for_each(|(key, value)| defaults[key] = value.clone());
    defaults
}

/// Reads a boolean. A missing or null key gives `default`.
pub fn switch(config: &Value, name: &str, default: bool) -> Result<bool> {
    match &config[name] {
        Value::Null => Ok(default),
        found => found.as_bool().with_context(|| format!("{name} = {found} is neither true nor false")),
    }
}
