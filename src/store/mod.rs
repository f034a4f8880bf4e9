//! The store on disk: its manifest, tables and commits. It is all that the two stages share.

mod commit;
pub mod dataset;
mod files;
mod hidden;
pub mod identity;
mod manifest;
pub mod packed;
pub mod rows;
mod run;
mod schema;
mod staging;
mod verify;
mod writer;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub use commit::{Commit, Derived, Measured, Shard, StoredFile};
pub use files::{is_vacant, write_atomically};
pub use manifest::{Dtype, ModelInfo};
use manifest::{FORMAT_VERSION, Manifest};
pub use run::{DEFAULT_RUN, GIVEN_RUN, Run};
pub use schema::Table;
pub use staging::Staging;
pub use writer::{StagedFile, TableWriter};

const MANIFEST: &str = "manifest.json";
/// Apart from the manifest, since it changes when the folder moves.
const MODEL_FOLDER: &str = "model_folder.json";

/// One model's view of any number of data sets.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
    model: ModelInfo,
}

impl Store {
    /// Whether `root` is a store's folder.
    pub fn exists(root: &Path) -> bool {
        root.join(MANIFEST).is_file() && root.join(commit::FOLDER).is_dir()
    }

    /// Opens an existing store.
    pub fn open(root: &Path) -> Result<Self> {
        let path = root.join(MANIFEST);
        ensure!(
            path.is_file(),
            "{} is not a store: it has no {MANIFEST}; name the folder that `cotlake dump` wrote{}",
            root.display(),
            Self::hint(root).unwrap_or_default(),
        );
        let version = files::read_json::<serde_json::Value>(&path)?["format_version"].clone();
        ensure!(
            version == FORMAT_VERSION,
            "{} has format version {version}, and this cotlake reads {FORMAT_VERSION}; upgrade cotlake",
            path.display(),
        );
        let manifest: Manifest = files::read_json(&path)?;
        Ok(Self { root: root.to_owned(), model: manifest.model })
    }

    /// A pipeline's `out` is easily taken for the store below it.
    fn hint(root: &Path) -> Option<String> {
        let mut below = std::fs::read_dir(root).ok()?.flatten().map(|entry| entry.path());
        below.find(|path| Self::exists(path)).map(|path| format!(", such as {}", path.display()))
    }

    /// Opens the store of `model`, creating it if need be. A store of anything else is refused.
    pub fn open_or_create(root: &Path, model: ModelInfo) -> Result<Self> {
        let path = root.join(MANIFEST);
        if !path.exists() {
            let taken = Table::ALL.iter().find(|table| root.join(table.name()).exists());
            if let Some(table) = taken.filter(|_| !path.exists()) {
                bail!(
                    "{} has no {MANIFEST} but holds '{}'; name another folder",
                    root.display(),
                    table.name()
                );
            }
            files::create_folder(&root.join(commit::FOLDER))?;
            files::create_json(&path, &Manifest { format_version: FORMAT_VERSION, model: model.clone() })?;
        }
        let store = Self::open(root)?;
        let (stored, asked) = (serde_json::to_value(&store.model)?, serde_json::to_value(&model)?);
        dataset::require_same(&stored, &asked, "")
            .with_context(|| format!("{} holds one model's states; use another --store", root.display()))?;
        Ok(store)
    }

    /// The store's folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The model whose states the store holds.
    pub fn model(&self) -> &ModelInfo {
        &self.model
    }

    /// Where the model lay when it was last dumped from, unless it is on the hub.
    pub fn model_folder(&self) -> Result<Option<String>> {
        let path = self.root.join(MODEL_FOLDER);
        path.exists().then(|| files::read_json(&path)).transpose()
    }

    /// Notes the absolute path of the model, for `measure` to find it.
    pub fn set_model_folder(&self, folder: &Path) -> Result<()> {
        let folder = folder.to_string_lossy().into_owned();
        if self.model_folder().ok().flatten().as_ref() == Some(&folder) {
            return Ok(());
        }
        write_atomically(&self.root.join(MODEL_FOLDER), &serde_json::to_vec(&folder)?)
    }
}
