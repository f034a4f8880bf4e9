//! What `cotlake train` leaves in a checkpoint's folder beside the usual files.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Checkpoint;

/// What a model predicts after a prefix of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Objective {
    /// The true answer.
    Answer,
    /// Whether the chain ends right.
    Outcome,
    /// Whether a rollout from the prefix is rewarded.
    Value,
}

impl Objective {
    /// The kinds of `train` and of `measure` that go with it.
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
    /// What it predicts.
    pub objective: Objective,
    /// Whether its training has run to the end.
    pub finished: bool,
    /// The flags that decide its weights, by name.
    pub settings: Value,
    /// The hashes of all questions that it was trained or validated on.
    pub questions: BTreeSet<String>,
}

impl Card {
    /// The file's name.
    pub const FILE: &str = "cotlake.json";

    /// Reads the file.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        serde_json::from_slice(&bytes)
            .with_context(|| format!("{} is damaged; restore it, or train again", path.display()))
    }

    /// A checkpoint's card, if it has one.
    pub fn of(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        checkpoint.files.optional_file(Self::FILE)?.map(|path| Self::read(&path)).transpose()
    }
}
