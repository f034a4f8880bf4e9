//! The model card that `cotlake train` writes into a checkpoint's folder.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Checkpoint;

/// What a trained model predicts from a prefix of a chain of thought.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Objective {
    /// The true answer.
    Answer,
    /// Whether the chain ends in a correct answer.
    Outcome,
    /// Whether a rollout from the prefix is rewarded.
    Value,
}

impl Objective {
    /// The subcommands of `cotlake train` and of `cotlake measure` for a model with this objective.
    pub fn commands(self) -> (&'static str, &'static str) {
        match self {
            Self::Answer => ("supervisor", "answers"),
            Self::Outcome => ("orm", "outcomes"),
            Self::Value => ("critic", "critic"),
        }
    }
}

/// How a checkpoint was trained.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    /// What the model predicts.
    pub objective: Objective,
    /// Whether training has run to the end.
    pub finished: bool,
    /// The training flags that affect the weights, by name.
    pub settings: Value,
    /// The hashes of all questions that the model was trained or validated on.
    pub questions: BTreeSet<String>,
}

impl Card {
    /// The model card's file name in a checkpoint's folder.
    pub const FILE: &str = "cotlake.json";

    /// Reads a model card.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        serde_json::from_slice(&bytes)
            .with_context(|| format!("{} is damaged; restore it, or train again", path.display()))
    }

    /// A checkpoint's model card, if it has one.
    pub fn of(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        checkpoint.files.optional_file(Self::FILE)?.map(|path| Self::read(&path)).transpose()
    }
}
