//! Changes to the residual stream while the model runs.

use anyhow::Result;
use ort::value::Tensor;

/// What a patch does with the state that it meets.
#[derive(Clone, Copy, PartialEq)]
pub enum Edit {
    /// Adds its values to it.
    Add,
    /// Puts its values in its place.
    Replace,
}

/// A change to one token's state at one layer, which all later layers and tokens then see.
#[derive(Clone, Copy)]
pub struct Patch<'a> {
    /// The layer; the last is patched before the final norm.
    pub layer: usize,
    /// The token's index among those whose states are returned.
    pub token: usize,
    /// What is done.
    pub edit: Edit,
    /// A whole state.
    pub values: &'a [f32],
}

/// What a layer's states of this shape are multiplied by, and what is then added.
pub(super) fn tensors(patches: &[Patch], layer: usize, shape: [usize; 3]) -> Result<[Tensor<f32>; 2]> {
    let own = || patches.iter().filter(|patch| patch.layer == layer);
    // A layer with no patch gets single numbers, which the graph broadcasts.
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
