//! Changes to the residual stream while the model runs.

use std::ops::Range;

use anyhow::Result;
use ort::value::{DynValue, Tensor};

use crate::{Architecture, graph};

/// How a patch changes a hidden state.
#[derive(Clone, Copy, PartialEq)]
pub enum Edit {
    /// Adds the patch's values to the hidden state.
    Add,
    /// Replaces the hidden state with the patch's values.
    Replace,
}

/// A change to one token's state at one layer, which all later layers and tokens then see.
#[derive(Clone, Copy)]
pub struct Patch<'a> {
    /// The layer; the last is patched before the final norm.
    pub layer: usize,
    /// The token's index among those whose states are returned.
    pub token: usize,
    /// Whether the values are added to the hidden state or replace it.
    pub edit: Edit,
    /// A vector of `hidden_size` values.
    pub values: &'a [f32],
}

/// The patches of some of the tokens, counted anew from the first of those.
pub(super) fn within<'a>(patches: &[Patch<'a>], tokens: Range<usize>) -> Vec<Patch<'a>> {
    let own = patches.iter().filter(|patch| tokens.contains(&patch.token));
    own.map(|patch| Patch { token: patch.token - tokens.start, ..*patch }).collect()
}

/// The inputs with which a patchable graph applies `patches` to tokens of this shape.
pub(super) fn inputs(
    patches: &[Patch],
    model: &Architecture,
    [slots, new]: [usize; 2],
) -> Result<Vec<(String, DynValue)>> {
    let mut inputs = Vec::new();
    for layer in 0..=model.num_layers {
        let tensors = tensors(patches, layer, [slots, new, model.hidden_size])?;
        inputs.extend(graph::patch_names(layer).into_iter().zip(tensors.map(DynValue::from)));
    }
    Ok(inputs)
}

/// The `factor` and `term` inputs that apply a layer's patches as `states * factor + term`. `shape` is that
/// of the layer's states: slots, new tokens, hidden size.
fn tensors(patches: &[Patch], layer: usize, shape: [usize; 3]) -> Result<[Tensor<f32>; 2]> {
    let own = || patches.iter().filter(|patch| patch.layer == layer);
    // A layer with no patch gets a single 1 and a single 0, which the graph broadcasts.
    let [slots, new, width] = if own().next().is_some() { shape } else { [1; 3] };
    let (mut factors, mut terms) = (vec![1.0; slots * new], vec![0.0; slots * new * width]);
    for patch in own() {
        let terms = &mut terms[patch.token * width..][..width];
        if patch.edit == Edit::Replace {
            factors[patch.token] = 0.0;
            terms.fill(0.0);
        }
        terms.iter_mut().zip(patch.values).for_each(|(term, value)| *term += value);
    }
    Ok([Tensor::from_array(([slots, new, 1], factors))?, Tensor::from_array(([slots, new, width], terms))?])
}
