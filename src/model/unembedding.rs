//! A model's final norm and LM head, computed directly from the checkpoint without ONNX Runtime.

use anyhow::Result;
use cotlake_core::math::gram::matrix;
use ndarray::Axis;
use rayon::prelude::*;

use crate::Checkpoint;
use crate::arch::{LogitTransform, Norm};
use crate::convert::head_name;

/// The number of vocabulary rows of the LM head that one thread multiplies at a time.
const TOKENS: usize = 4096;

/// A model's final norm and head.
pub struct Unembedding {
    /// The factors that the norm multiplies by.
    pub gain: Vec<f32>,
    /// The norm's bias, if it is a layer norm; an RMS norm has none.
    pub bias: Option<Vec<f32>>,
    /// The LM head's matrix, with a row for each token id.
    pub table: Vec<f32>,
    /// What turns the products with that matrix into logits.
    pub transform: LogitTransform,
    epsilon: f32,
}

impl Unembedding {
    /// Reads the final norm and LM head of a checkpoint, fetching only the shards that hold them.
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let model = &checkpoint.architecture;
        let spec = model.spec()?;
        let norm = spec.tensors.final_norm;
        let modules = [Some(norm), Some(spec.tensors.head), model.tied.then_some(spec.tensors.embedding)];
        // A checkpoint's names may lack their first part, as in `Weights::entry`.
        let is_wanted = |name: &str| {
            let module = name.rsplit_once('.').map_or(name, |(module, _)| module);
            modules.iter().flatten().any(|wanted| wanted.ends_with(module))
        };
        let weights = checkpoint.weights(is_wanted)?;
        let vector = |part: &str| weights.read(&format!("{norm}.{part}"), &[model.hidden_size]);
        Ok(Self {
            gain: spec.norm.gains(vector("weight")?),
            bias: (spec.norm == Norm::Layer).then(|| vector("bias")).transpose()?,
            table: weights.read(&head_name(model, spec, &weights), &[model.vocabulary, model.hidden_size])?,
            transform: spec.logits,
            epsilon: model.epsilon,
        })
    }

    /// Applies the norm to a state.
    pub fn normalise(&self, state: &mut [f32]) {
        let width = state.len() as f64;
        let mean =
            self.bias.as_ref().map_or(0.0, |_| state.iter().copied().map(f64::from).sum::<f64>() / width);
        let variance = state.iter().map(|&value| (f64::from(value) - mean).powi(2)).sum::<f64>() / width;
        let scale = (variance + f64::from(self.epsilon)).sqrt().recip();
        for (at, value) in state.iter_mut().enumerate() {
            *value = ((f64::from(*value) - mean) * scale) as f32 * self.gain[at]
                + self.bias.as_ref().map_or(0.0, |bias| bias[at]);
        }
    }

    /// The next-token logits for each of `states`, which must already be normalised.
    pub fn logits(&self, states: &[f32]) -> Vec<Vec<f32>> {
        let width = self.gain.len();
        let parts: Vec<_> = self
            .table
            .par_chunks(TOKENS * width)
            .map(|rows| matrix(states, width).dot(&matrix(rows, width).t()))
            .collect();
        let row = |row: usize| {
            let products = parts.iter().flat_map(|part| part.index_axis(Axis(0), row));
            products.map(|&product| self.transform.apply(product)).collect()
        };
        (0..states.len() / width).map(row).collect()
    }
}
