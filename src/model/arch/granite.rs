//! Granite: Llama with factors on the embedding, attention's scores, each branch and the logits.

use anyhow::Result;
use serde_json::Value;

use super::Architecture;
use super::llama::LLAMA;
use super::spec::Scales;
use crate::config::positive;

pub fn granite(config: &Value) -> Result<Architecture> {
    let factor = |name: &str| positive(config, name, Some(1.0)).map(|factor| factor as f32);
    let scales = Scales {
        embedding: factor("embedding_multiplier")?,
        attention: Some(factor("attention_multiplier")?),
        branches: factor("residual_multiplier")?,
        ..Scales::default()
    };
    let divisor = factor("logits_scaling")?;
    Ok(LLAMA.read(config)?.with(|spec| (spec.scales, spec.logits.scale) = (scales, divisor.recip())))
}
