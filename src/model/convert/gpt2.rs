//! Converting a GPT-2 checkpoint's weights to the names and layout that the ONNX graph uses.

use anyhow::Result;

use super::WeightsFile;
use super::padding::pad_heads;
use crate::{Architecture, Weights};

/// Writes all weights but the token embedding and the LM head.
pub fn write(model: &Architecture, weights: &Weights, out: &mut WeightsFile) -> Result<()> {
    let (width, inner) = (model.hidden_size, model.intermediate_size);
    let read = |source: &str, part: &str, shape: &[usize]| {
        weights.read(&format!("transformer.{source}.{part}"), shape)
    };
    // GPT-2 stores a matrix as [inputs, outputs] and the graph needs [outputs, inputs], so it is transposed.
    let matrix = |source: &str, inputs: usize, outputs: usize| -> Result<Vec<f32>> {
        let values = read(source, "weight", &[inputs, outputs])?;
        Ok((0..outputs).flat_map(|output| values[output..].iter().step_by(outputs).copied()).collect())
    };
    let mut add = |name: &str, source: &str, shape: &[usize], values: Vec<f32>, outputs: usize| {
        match shape {
            &[_, inputs] => out.add_matrix(name, inputs, &values)?,
            _ => out.add(name, shape, &values)?,
        }
        let bias = read(source, "bias", &[outputs])?;
        let bias = if shape[0] == outputs { bias } else { pad_heads(model, bias, 1) };
        out.add(&format!("{name}.bias"), &shape[..1], &bias)
    };
    add("final_norm", "ln_f", &[width], read("ln_f", "weight", &[width])?, width)?;
    let padded = model.heads * model.padded_head_dim();
    for block in 0..model.num_layers {
        for (name, part) in [("attention_norm", "ln_1"), ("mlp_norm", "ln_2")] {
            let source = format!("h.{block}.{part}");
            add(&format!("{block}.{name}"), &source, &[width], read(&source, "weight", &[width])?, width)?;
        }
        for (name, part, inputs, outputs, shape) in [
            ("qkv", "attn.c_attn", width, 3 * width, [3 * padded, width]),
            ("o_proj", "attn.c_proj", width, width, [width, padded]),
            ("up", "mlp.c_fc", width, inner, [inner, width]),
            ("down", "mlp.c_proj", inner, width, [width, inner]),
        ] {
            let source = format!("h.{block}.{part}");
            let values = matrix(&source, inputs, outputs)?;
            let values = match name {
                "qkv" => pad_heads(model, values, width),
                "o_proj" => pad_heads(model, values, 1),
                _ => values,
            };
            add(&format!("{block}.{name}"), &source, &shape, values, outputs)?;
        }
    }
    let position_embedding = [model.context, width];
    out.add("position_embedding", &position_embedding, &read("wpe", "weight", &position_embedding)?)
}
