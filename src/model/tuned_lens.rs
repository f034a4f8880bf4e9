//! A tuned lens: an affine map for each layer, after which the model's own norm and head read it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use cotlake_core::math::gram::matrix;
use cotlake_core::stats::folds::{Folds, QuestionKeys};
use ndarray::ArrayView1;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Checkpoint, Weights};

/// What a lens's file says of it.
#[derive(Serialize, Deserialize)]
pub struct LensCard {
    /// The name of the model that it reads.
    pub model: String,
    /// That model's revision.
    pub revision: String,
    /// The flags that it was trained with.
    pub settings: Value,
    /// The layers that it has maps for.
    pub layers: Vec<usize>,
    /// The folds of the questions that it has seen.
    pub folds: Folds,
    /// For each of those layers, the held-out KL divergence from the model's output without and with the map.
    pub divergences: Vec<[f64; 2]>,
}

impl LensCard {
    /// The file in a lens's folder.
    pub const FILE: &str = "lens.safetensors";
    /// The card's key in that file's header.
    pub const NOTE: &str = "card";

    /// Which of a lens's two sets of maps reads a question. It was fitted on the questions that the other reads.
    pub fn half(folds: &Folds, question: QuestionKeys) -> usize {
        folds.of(question) % 2
    }

    /// The names of a map's matrix, with a row for each input, and of its bias.
    pub fn tensors(half: usize, layer: usize) -> [String; 2] {
        ["weight", "bias"].map(|part| format!("{half}.{layer}.{part}"))
    }

    /// The card in a folder, and the weights beside it.
    pub fn open(folder: &Path) -> Result<(Self, Weights)> {
        let path = folder.join(Self::FILE);
        ensure!(
            path.is_file(),
            "{} holds no tuned lens; make one with `cotlake train lens`",
            folder.display()
        );
        let damaged = || format!("{} is damaged; train it again with --fresh", path.display());
        let weights = Weights::open(std::slice::from_ref(&path)).ok().with_context(damaged)?;
        let card =
            serde_json::from_str(weights.note(Self::NOTE).unwrap_or_default()).with_context(damaged)?;
        Ok((card, weights))
    }
}

/// A lens, ready to read.
pub struct TunedLens {
    /// Its card.
    pub card: LensCard,
    /// For each of the card's layers and each half, the matrix and the bias.
    maps: Vec<[[Vec<f32>; 2]; 2]>,
}

impl TunedLens {
    /// Loads a lens, which must be of this model.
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

    /// A layer's states of a question, mapped. A layer with no map, as the last is, stays as it is.
    pub fn translate(&self, question: QuestionKeys, layer: usize, states: Vec<f32>) -> Vec<f32> {
        let Some(at) = self.card.layers.iter().position(|&own| own == layer) else { return states };
        let [weight, bias] = &self.maps[at][LensCard::half(&self.card.folds, question)];
        (matrix(&states, bias.len()).dot(&matrix(weight, bias.len())) + ArrayView1::from(bias))
            .iter()
            .copied()
            .collect()
    }
}
