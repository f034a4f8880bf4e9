//! The folder of a probe or a critic.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::items::Item;
use super::reader::Reader;
use crate::learn::tensors::{self, Tensors};
use crate::math::hash;
use crate::methods::Span;
use crate::model::Weights;
use crate::stats::folds::{FOLDS, Folds};
use crate::store::{Run, Store, Table, dataset, identity, is_vacant, write_atomically};

const CARD: &str = "fitted.json";

/// The flags that probes and critics share.
#[derive(Clone, Debug, clap::Args)]
pub struct Destination {
    /// The store to learn from; the predictions are added to it
    #[arg(long, alias = "input", value_name = "DIR")]
    pub store: PathBuf,
    /// Takes only this data set; may be repeated
    #[arg(long, value_name = "NAME")]
    pub dataset: Vec<String>,
    /// The name of its predictions in the store
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub run: Option<String>,
    /// The folder to save it in [default: one in STORE/trained]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replaces one of the same name that had other settings
    #[arg(long)]
    pub fresh: bool,
}

impl Destination {
    /// The folder for a run. One that holds anything else is refused.
    pub fn folder(&self, store: &Store, run: &Run) -> Result<PathBuf> {
        let own = || {
            store.root().join("trained").join(format!(
                "{}-{}",
                run.measure.name(),
                identity::file_stem(&run.name)
            ))
        };
        let folder = self.out.clone().unwrap_or_else(own);
        let runs = store.runs()?;
        let is_free = match Saved::read(&folder) {
            Ok(Saved { run: old, .. }) => {
                let is_of_store = runs.iter().chain([run]).any(|own| own.revision == old.revision);
                self.fresh || is_of_store && (old.measure, &old.settings) == (run.measure, &run.settings)
            }
            Err(_) => is_vacant(&folder)?,
        };
        ensure!(
            is_free,
            "{} holds other files, or what was trained otherwise; name another --run or --out, or use --fresh",
            folder.display()
        );
        Ok(folder)
    }
}

/// A fingerprint of what is read: the items with their labels, and the store's states.
pub fn revision(store: &Store, items: &[Item]) -> Result<String> {
    let states = store.captured_files()?.into_iter().filter(|file| file.table == Table::Pooled);
    let states: Vec<String> = states.map(|file| file.checksum).collect();
    let labels: Vec<_> = items.iter().map(|item| (item.key(), item.label)).collect();
    Ok(hash::fingerprint(serde_json::to_vec(&(states, labels))?))
}

/// What must be the same for a store's states to mean the same.
pub fn states_of(store: &Store) -> Value {
    json!({"the model's revision": store.model().revision, "precision": store.model().precision, "final_norm": store.model().final_norm, "the imported layers": store.model().captured_layers})
}

/// The card in a folder.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    /// Its run in the store that it learnt from.
    pub run: Run,
    /// The states that it reads, with [`states_of`] its store. `None` for a critic of the text.
    pub reads: Option<(Span, Value)>,
    /// The names of its readers, or of its checkpoints' folders.
    pub parts: Vec<String>,
    pub folds: Folds,
}

fn weights_file(folder: &Path, reader: &str, fold: usize) -> PathBuf {
    folder.join(format!("{reader}-{fold}.safetensors"))
}

impl Saved {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(CARD);
        let bytes = std::fs::read(&path).with_context(|| {
            format!("cannot read {}; name the folder of a probe or a critic", path.display())
        })?;
        serde_json::from_slice(&bytes).with_context(|| format!("{} is damaged; train again", path.display()))
    }

    /// Writes the card, and each fold's readers in the order of the parts.
    pub fn write(&self, folder: &Path, readers: &[Vec<Reader>], width: usize) -> Result<()> {
        // The card goes first, so that the folder is known for ours. Each file names the card that it belongs to.
        write_atomically(&folder.join(CARD), &serde_json::to_vec(self)?)?;
        for (fold, readers) in readers.iter().enumerate() {
            for (name, Reader(weights)) in self.parts.iter().zip(readers) {
                let note = Some(("revision", self.run.revision.clone()));
                let shapes = Reader::shapes(width, name == "mlp");
                tensors::write(&weights_file(folder, name, fold), &[("", weights)], &shapes, note)?;
            }
        }
        Ok(())
    }

    /// Each fold's readers, for a store of the same model.
    pub fn readers(&self, folder: &Path, store: &Store) -> Result<Vec<Vec<Reader>>> {
        let own = self.reads.as_ref().map_or(&Value::Null, |reads| &reads.1);
        dataset::require_same(own, &states_of(store), "").with_context(|| {
            format!("{} reads the states of {}, and no others", folder.display(), self.run.model)
        })?;
        let width = store.model().present_layers().len() * store.model().width;
        let read = |name: &String, fold| -> Result<Tensors> {
            let path = weights_file(folder, name, fold);
            let weights = Weights::open(std::slice::from_ref(&path))?;
            let is_own = weights.note("revision") == Some(&self.run.revision);
            ensure!(is_own, "{} is from another training; train again", path.display());
            tensors::read(&weights, "", &Reader::shapes(width, name == "mlp"))
        };
        (0..FOLDS).map(|fold| self.parts.iter().map(|name| read(name, fold).map(Reader)).collect()).collect()
    }
}
