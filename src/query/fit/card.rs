//! The folder in which fitted scorers are saved: `fitted.json`, and `PART-FOLD.safetensors` for each part and fold.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cotlake_core::stats::folds::{FOLDS, Folds};
use cotlake_store::settings::require_same;
use cotlake_store::{Run, Store, identity, write_atomically};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::artifact::Artifact;
use super::matrix::Span;

const FILE: &str = "fitted.json";

/// What a folder holds.
#[derive(Serialize, Deserialize)]
pub struct Card {
    /// Its run in the store that it learnt from.
    pub run: Run,
    /// The states that it reads, and what they were in that store. `None` for a critic of the text.
    pub reads: Option<(Span, Value)>,
    /// The names of its scorers, or for a critic of the text those of its checkpoints' folders.
    pub parts: Vec<String>,
    /// The folds of the questions that it was fitted on.
    pub folds: Folds,
}

/// What must be the same in two stores for their states to mean the same. The keys are part of the saved format.
fn states_of(store: &Store) -> Value {
    let model = store.model();
    json!({"the model's revision": model.revision, "precision": model.precision, "final_norm": model.final_norm, "the imported layers": model.captured_layers})
}

fn artifact_file(folder: &Path, part: &str, fold: usize) -> PathBuf {
    folder.join(format!("{part}-{fold}.safetensors"))
}

impl Card {
    /// The card of scorers that read a store's states.
    pub fn new(store: &Store, run: Run, span: Span, parts: &[&str], folds: Folds) -> Self {
        Self {
            run,
            reads: Some((span, states_of(store))),
            parts: parts.iter().map(|&part| part.into()).collect(),
            folds,
        }
    }

    /// The folder for a run within its own store.
    pub fn default_folder(store: &Store, run: &Run) -> PathBuf {
        store.root().join("trained").join(format!(
            "{}-{}",
            run.measure.name(),
            identity::file_stem(&run.name)
        ))
    }

    /// Reads a folder's card.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let bytes = std::fs::read(&path).with_context(|| {
            format!("cannot read {}; name the folder of a probe or a critic", path.display())
        })?;
        serde_json::from_slice(&bytes).with_context(|| format!("{} is damaged; train again", path.display()))
    }

    /// Writes the card, and for each of its parts what was fitted without each fold.
    pub fn write(&self, folder: &Path, fitted: &[Vec<Artifact>]) -> Result<()> {
        // The card goes first, so that the folder is known for ours. Each file names the card that it belongs to.
        write_atomically(&folder.join(FILE), &serde_json::to_vec(self)?)?;
        for (part, fitted) in self.parts.iter().zip(fitted) {
            (0..).zip(fitted).try_for_each(|(fold, own)| {
                own.write(&artifact_file(folder, part, fold), &self.run.revision)
            })?;
        }
        Ok(())
    }

    /// What [`Self::write`] was given, for use on a store of the same model.
    pub fn fitted(&self, folder: &Path, store: &Store) -> Result<Vec<Vec<Artifact>>> {
        require_same(self.reads.as_ref().map_or(&Value::Null, |reads| &reads.1), &states_of(store), "")
            .with_context(|| {
                format!("{} reads the states of {}, and no others", folder.display(), self.run.model)
            })?;
        let read = |part, fold| Artifact::read(&artifact_file(folder, part, fold), &self.run.revision);
        self.parts.iter().map(|part| (0..FOLDS).map(|fold| read(part, fold)).collect()).collect()
    }
}
