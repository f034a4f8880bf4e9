//! A Llama-type checkpoint's weights, under the graph's names.

use anyhow::Result;

use super::{WeightsFile, pad_heads};
use crate::model::{Architecture, Weights};

/// The rotation angles by position, worked in float32 as `transformers` works them.
fn angles(model: &Architecture, base: f32) -> Vec<f32> {
    let frequency = |pair: usize| base.powf((2 * pair) as f32 / model.head_width as f32).recip();
    let frequencies: Vec<f32> = (0..model.padded_head_width() / 2).map(frequency).collect();
    (0..model.context).flat_map(|position| frequencies.iter().map(move |f| position as f32 * f)).collect()
}

/// Writes all but the embedding and the head.
pub fn write(model: &Architecture, rope_base: f32, weights: &Weights, out: &mut WeightsFile) -> Result<()> {
    let (width, padded) = (model.width, model.padded_head_width());
    let copy = |out: &mut WeightsFile, name: &str, source: &str, shape: &[usize]| {
        out.add(name, shape, &weights.read(&format!("{source}.weight"), shape)?)
    };
    copy(out, "final_norm", "model.norm", &[width])?;
    let angles = angles(model, rope_base);
    for (name, function) in [("cos", f32::cos as fn(f32) -> f32), ("sin", f32::sin)] {
        out.add(
            name,
            &[model.context, padded / 2],
            &angles.iter().copied().map(function).collect::<Vec<_>>(),
        )?;
    }
    for block in 0..model.blocks {
        let source = format!("model.layers.{block}");
        for (name, part, shape) in [
            ("attention_norm", "input_layernorm", &[width][..]),
            ("mlp_norm", "post_attention_layernorm", &[width]),
            ("gate", "mlp.gate_proj", &[model.inner_width, width]),
            ("up", "mlp.up_proj", &[model.inner_width, width]),
            ("down", "mlp.down_proj", &[width, model.inner_width]),
        ] {
            copy(out, &format!("{block}.{name}"), &format!("{source}.{part}"), shape)?;
        }
        let projection = |name: &str, shape: [usize; 2]| {
            weights.read(&format!("{source}.self_attn.{name}_proj.weight"), &shape)
        };
        let mut fused = Vec::new();
        for (name, heads) in [("q", model.heads), ("k", model.kv_heads), ("v", model.kv_heads)] {
            fused.extend(pad_heads(model, projection(name, [heads * model.head_width, width])?, width));
        }
        out.add(&format!("{block}.qkv"), &[fused.len() / width, width], &fused)?;
        let merge = pad_heads(model, projection("o", [width, model.heads * model.head_width])?, 1);
        out.add(&format!("{block}.merge"), &[width, model.heads * padded], &merge)?;
    }
    Ok(())
}
