//! A tuned lens: an affine map for each layer, applied to hidden states before the model's final norm and
//! head.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cotlake_core::math::gram::matrix;
use cotlake_core::stats::{Folds, QuestionKeys};
use ndarray::ArrayView1;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Checkpoint, Weights};

/// The metadata in the header of a tuned lens's file.
#[derive(Serialize, Deserialize)]
pub struct LensCard {
    /// The name of the model that the lens was trained on.
    pub model: String,
    /// That model's revision.
    pub revision: String,
    /// The flags that the lens was trained with.
    pub settings: Value,
    /// The layers that have a map.
    pub layers: Vec<usize>,
    /// The assignment of the training questions to folds.
    pub folds: Folds,
    /// For each of `layers`, the held-out KL divergence from the model's output, without and with the map.
    pub divergences: Vec<[f64; 2]>,
}

impl LensCard {
    /// The file in a lens's folder.
    pub const FILE: &str = "lens.safetensors";
    /// The key of the `LensCard` in that file's safetensors header.
    pub const NOTE: &str = "card";

    /// Which of the lens's two sets of maps to apply to a question. The sets are cross-fitted: each was
    /// trained on the questions that the other is applied to.
    pub fn half(folds: &Folds, question: QuestionKeys) -> usize {
        folds.of(question) % 2
    }

    /// The tensor names of a map's matrix, which has a row for each input, and of its bias.
    pub fn tensors(half: usize, layer: usize) -> [String; 2] {
        ["weight", "bias"].map(|part| format!("{half}.{layer}.{part}"))
    }

    /// Reads the metadata of the lens in `folder`, and opens its weights.
    pub fn open(folder: &Path) -> Result<(Self, Weights)> {
        let path = folder.join(Self::FILE);
        if !path.is_file() {
            bail!("{} holds no tuned lens; make one with `cotlake train lens`", folder.display());
        }
        let damaged = || format!("{} is damaged; train it again with --fresh", path.display());
        let weights = Weights::open(std::slice::from_ref(&path)).ok().with_context(damaged)?;
        let card =
            serde_json::from_str(weights.note(Self::NOTE).unwrap_or_default()).with_context(damaged)?;
        Ok((card, weights))
    }
}

/// A tuned lens that is loaded into memory.
pub struct TunedLens {
    /// The lens's metadata.
    pub card: LensCard,
    /// The matrix and the bias for each of `card.layers` and each of the two cross-fitted halves.
    maps: Vec<[[Vec<f32>; 2]; 2]>,
}

impl TunedLens {
    /// Loads a lens, and fails if it was trained on another model or revision than `checkpoint`.
    pub fn load(folder: &Path, checkpoint: &Checkpoint) -> Result<Self> {
        let ((card, weights), width) = (LensCard::open(folder)?, checkpoint.architecture.hidden_size);
        ensure!(
            card.revision == checkpoint.revision,
            "the lens in {} was trained on another model or revision ({}); train one for this with `cotlake train lens`",
            folder.display(),
            card.model
        );
        let map = |half, layer| {
            let [weight, bias] = LensCard::tensors(half, layer);
            anyhow::Ok([weights.read(&weight, &[width, width])?, weights.read(&bias, &[width])?])
        };
        let maps =
            card.layers.iter().map(|&layer| Ok([map(0, layer)?, map(1, layer)?])).collect::<Result<_>>()?;
        Ok(Self { card, maps })
    }

    /// Applies a layer's map to hidden states from a trace of `question`. A layer with no map, such as the
    /// last, is returned unchanged.
    pub fn translate(&self, question: QuestionKeys, layer: usize, states: Vec<f32>) -> Vec<f32> {
        let Some(at) = self.card.layers.iter().position(|&own| own == layer) else { return states };
        let [weight, bias] = &self.maps[at][LensCard::half(&self.card.folds, question)];
        let mapped = matrix(&states, bias.len()).dot(&matrix(weight, bias.len())) + ArrayView1::from(bias);
        mapped.iter().copied().collect()
    }
}
