//! Converting a Llama-type checkpoint's weights to the names and layout that the ONNX graph uses.

use anyhow::Result;

use super::WeightsFile;
use super::padding::pad_heads;
use crate::architecture::Llama;
use crate::{Architecture, Weights};

/// Writes the rotary embedding's cosine and sine tables. Angles are computed in float32, as in
/// `transformers`.
fn write_rotations(model: &Architecture, Llama { rope, .. }: &Llama, out: &mut WeightsFile) -> Result<()> {
    let pairs = model.padded_head_dim() / 2;
    let frequencies: Vec<f32> = (0..pairs).map(|pair| rope.frequency(pair, model.head_dim)).collect();
    for (name, function) in [("cos", f32::cos as fn(f32) -> f32), ("sin", f32::sin)] {
        let angles =
            (0..model.context).flat_map(|position| frequencies.iter().map(move |f| position as f32 * f));
        out.add(
            name,
            &[model.context, pairs],
            &angles.map(|angle| function(angle) * rope.amplitude).collect::<Vec<_>>(),
        )?;
    }
    Ok(())
}

/// Writes all weights but the token embedding and the LM head.
pub fn write(model: &Architecture, llama: &Llama, weights: &Weights, out: &mut WeightsFile) -> Result<()> {
    let (width, inner, padded) = (model.hidden_size, model.intermediate_size, model.padded_head_dim());
    out.add("final_norm", &[width], &weights.read("model.norm.weight", &[width])?)?;
    write_rotations(model, llama, out)?;
    for block in 0..model.num_layers {
        let read = |name: &str, shape: &[usize]| weights.read(&format!("model.layers.{block}.{name}"), shape);
        let named = |name: &str| format!("{block}.{name}");
        for (name, source) in
            [("attention_norm", "input_layernorm"), ("mlp_norm", "post_attention_layernorm")]
        {
            out.add(&named(name), &[width], &read(&format!("{source}.weight"), &[width])?)?;
        }
        for (name, outputs, inputs) in [("gate", inner, width), ("up", inner, width), ("down", width, inner)]
        {
            out.add_matrix(
                &named(name),
                inputs,
                &read(&format!("mlp.{name}_proj.weight"), &[outputs, inputs])?,
            )?;
            if llama.mlp_bias {
                out.add(
                    &named(&format!("{name}.bias")),
                    &[outputs],
                    &read(&format!("mlp.{name}_proj.bias"), &[outputs])?,
                )?;
            }
        }
        let (mut fused, mut biases) = (Vec::new(), Vec::new());
        for (name, heads) in [("q", model.heads), ("k", model.kv_heads), ("v", model.kv_heads)] {
            let (source, outputs) = (format!("self_attn.{name}"), heads * model.head_dim);
            fused.extend(pad_heads(model, read(&format!("{source}_proj.weight"), &[outputs, width])?, width));
            if llama.qkv_bias {
                biases.extend(pad_heads(model, read(&format!("{source}_proj.bias"), &[outputs])?, 1));
            }
            if llama.qk_norm && name != "v" {
                let mut gains =
                    pad_heads(model, read(&format!("{source}_norm.weight"), &[model.head_dim])?, 1);
                // Zero padding lowers a head's mean square, which the norm divides by; the gains compensate.
                gains.iter_mut().for_each(|gain| *gain *= (model.head_dim as f32 / padded as f32).sqrt());
                out.add(&named(&format!("{name}_norm")), &[padded], &gains)?;
            }
        }
        out.add_matrix(&named("qkv"), width, &fused)?;
        if llama.qkv_bias {
            out.add(&named("qkv.bias"), &[biases.len()], &biases)?;
        }
        let o_proj = read("self_attn.o_proj.weight", &[width, model.heads * model.head_dim])?;
        out.add_matrix(&named("o_proj"), model.heads * padded, &pad_heads(model, o_proj, 1))?;
        if llama.o_proj_bias {
            out.add(&named("o_proj.bias"), &[width], &read("self_attn.o_proj.bias", &[width])?)?;
        }
    }
    Ok(())
}
