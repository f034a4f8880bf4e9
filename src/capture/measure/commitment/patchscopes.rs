//! Patchscopes: reading states by patching them into a prompt that copies its last token.

use anyhow::Result;
use cotlake_model::{Edit, Network, Patch, Sequence, Span};

/// The number of states that are patched in one call of the model.
const BATCH: usize = 64;

/// For each of `states`, runs the prompt with its last token's state at `layer` replaced by that state.
/// Returns the resulting last-layer states of that token.
pub fn patched_into(
    network: &mut Network,
    prompt: &[u32],
    layer: usize,
    states: &[f32],
    chunk: usize,
) -> Result<Vec<f32>> {
    let (width, before) = (network.architecture().hidden_size, prompt.len() - 1);
    let mut sequence = Sequence::new(network, chunk)?;
    sequence.read(network, &prompt[..before], 0)?;
    let mut ends = Vec::new();
    for states in states.chunks(BATCH * width) {
        let patch = |(token, values)| Patch { layer, token, edit: Edit::Replace, values };
        let patches: Vec<Patch> = states.chunks(width).enumerate().map(patch).collect();
        let mut cache = sequence.cache.fork(0, &vec![before; patches.len()])?;
        let spans = Vec::from_iter((0..patches.len()).map(|slot| Span { slot, tokens: &prompt[before..] }));
        let rows = network.forward(&mut cache, &spans, &patches)?;
        rows.iter().for_each(|row| ends.extend_from_slice(&row[row.len() - width..]));
    }
    Ok(ends)
}
