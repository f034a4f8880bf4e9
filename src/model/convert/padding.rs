//! Padding attention heads to a width that ONNX Runtime's rotary embedding accepts.

use crate::Architecture;

/// Pads each attention head in `values` with zeros; one dimension of a head spans `unit` values. The rotary
/// embedding pairs dimension i with i + `head_dim` / 2, so each half is padded on its own.
pub fn pad_heads(model: &Architecture, values: Vec<f32>, unit: usize) -> Vec<f32> {
    if model.padded_head_dim() == model.head_dim {
        return values;
    }
    let zeros = vec![0.0; (model.padded_head_dim() - model.head_dim) / 2 * unit];
    values.chunks(model.head_dim / 2 * unit).flat_map(|half| [half, &zeros].concat()).collect()
}
