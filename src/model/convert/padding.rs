//! Padding attention heads to a width that ONNX Runtime can rotate.

use crate::Architecture;

/// Widens each head's run of `unit`-sized items to the padded width. Rotation pairs item i with
/// item i + half, so each half is padded on its own.
pub fn pad_heads(model: &Architecture, values: Vec<f32>, unit: usize) -> Vec<f32> {
    if model.padded_head_width() == model.head_width {
        return values;
    }
    let zeros = vec![0.0; (model.padded_head_width() - model.head_width) / 2 * unit];
    values.chunks(model.head_width / 2 * unit).flat_map(|half| [half, &zeros].concat()).collect()
}
