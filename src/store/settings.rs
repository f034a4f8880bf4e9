//! Comparing the settings that a job asks for with those that a store has recorded.

use anyhow::{Result, bail};
use cotlake_core::shorten;
use serde_json::Value;

/// Merges several JSON objects of settings into one.
pub fn merged(parts: &[Value]) -> Value {
    Value::Object(parts.iter().filter_map(Value::as_object).flat_map(Clone::clone).collect())
}

/// Fails if two JSON objects of settings differ. The error names the first differing entry, after `prefix`.
pub fn require_same(stored: &Value, asked: &Value, prefix: &str) -> Result<()> {
    let show =
        |value: &Value| if value.is_null() { "not set".into() } else { shorten(&value.to_string(), 60) };
    for name in [stored, asked].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys()) {
        if stored[name] != asked[name] {
            bail!("{prefix}{name} was {}, but is {} now", show(&stored[name]), show(&asked[name]));
        }
    }
    Ok(())
}
