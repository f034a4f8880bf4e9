//! A model's files, in a folder or on the hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cotlake_core::Events;
use serde_json::Value;

use crate::hub::Snapshot;

/// The file names of an unsharded checkpoint's weights, and of a sharded checkpoint's index.
pub const WEIGHTS: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];
/// The configuration file of an onnxruntime-genai export.
pub const GENAI_CONFIG: &str = "genai_config.json";
/// The paths at which exporters put the ONNX file, in the order in which they are tried.
const GRAPHS: [&str; 4] = ["model.onnx", "onnx/model.onnx", "decoder_model.onnx", "onnx/decoder_model.onnx"];

enum Location {
    Folder(PathBuf),
    Hub(Box<Snapshot>),
}

/// The files of one model.
pub struct Repository {
    home: Location,
    /// The hub name or the folder's name, followed by the ONNX file's path if the user named one.
    pub name: String,
    /// The path of the ONNX file within the repository, if the model is an export.
    pub graph: Option<String>,
    /// Where fetching and loading the model report their progress and warnings.
    pub events: Events,
}

fn is_graph(name: &str) -> bool {
    name.ends_with(".onnx")
}

fn last_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Repository {
    fn in_folder(folder: &Path, events: Events) -> Result<Self> {
        let folder = folder.canonicalize()?;
        let mut own =
            Self { name: last_name(&folder), home: Location::Folder(folder.clone()), graph: None, events };
        if WEIGHTS.iter().all(|name| !folder.join(name).exists()) {
            let named = own.json(GENAI_CONFIG)?["model"]["decoder"]["filename"].as_str().map(str::to_owned);
            let mut all: Vec<String> =
                std::fs::read_dir(&folder)?.flatten().map(|entry| last_name(&entry.path())).collect();
            all.retain(|name| is_graph(name) && !name.starts_with('.'));
            all.sort();
            let usual =
                named.into_iter().chain(GRAPHS.map(str::to_owned)).find(|name| folder.join(name).is_file());
            if usual.is_none() && all.len() > 1 {
                bail!("{} holds {}; name one of them", folder.display(), all.join(", "));
            }
            own.graph = usual.or(all.pop());
        }
        Ok(own)
    }

    /// Opens a model that is named by its ONNX file. The tokenizer may be beside that file or one folder up.
    fn of_graph(path: &Path, events: Events) -> Result<Self> {
        // Only the folder is resolved: the file may be a link to a blob of the hub's cache, with no tokenizer
        // near.
        let beside = std::path::absolute(path)?.parent().unwrap_or(Path::new("/")).canonicalize()?;
        let has_tokenizer = |folder: &&Path| folder.join("tokenizer.json").exists();
        let folder = beside.ancestors().take(2).find(has_tokenizer).unwrap_or(&beside);
        let graph = beside.strip_prefix(folder)?.join(last_name(path)).to_string_lossy().into_owned();
        let name = format!("{}/{graph}", last_name(folder));
        Ok(Self { name, home: Location::Folder(folder.to_owned()), graph: Some(graph), events })
    }

    /// Finds a folder, an ONNX file, or else `OWNER/NAME[/FILE.onnx][@REVISION]` on the hub. The revision
    /// defaults to `pinned`, which a store has recorded, or else to the newest. No weights are fetched yet.
    pub fn find(model: &str, pinned: Option<&str>, events: &Events) -> Result<Self> {
        let path = Path::new(model);
        if path.is_dir() {
            return Self::in_folder(path, events.clone());
        } else if path.is_file() && is_graph(model) {
            return Self::of_graph(path, events.clone());
        }
        let (name, revision) =
            model.split_once('@').map_or((model, None), |(name, revision)| (name, Some(revision)));
        let is_part = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let parts: Vec<&str> = name.split('/').collect();
        let is_name =
            name.split('/').all(is_part) && revision.is_none_or(|revision| revision.split('/').all(is_part));
        if path.exists() || !is_name || (parts.len() > 2) != is_graph(name) {
            bail!(
                "the model '{model}' is not a folder; name one that holds config.json, an ONNX file, or a hub model as OWNER/NAME"
            );
        }
        let (repository, graph) = parts.split_at(parts.len().min(2));
        let commit = revision.or(pinned.and_then(|pinned| pinned.split(':').next()));
        let home = Location::Hub(Box::new(Snapshot::find(&repository.join("/"), commit, events)?));
        let graph = (!graph.is_empty()).then(|| graph.join("/"));
        Ok(Self { home, name: name.to_owned(), graph, events: events.clone() })
    }

    /// The hub commit, followed by `:FILE.onnx` for an export. A local model has none.
    pub fn commit(&self) -> Option<String> {
        let Location::Hub(snapshot) = &self.home else { return None };
        Some(self.graph.iter().fold(snapshot.commit.clone(), |commit, graph| format!("{commit}:{graph}")))
    }

    /// The path of a local model's folder or ONNX file. A hub model has none.
    pub fn place(&self) -> Option<PathBuf> {
        let Location::Folder(folder) = &self.home else { return None };
        Some(self.graph.as_ref().map_or(folder.clone(), |graph| folder.join(graph)))
    }

    /// The path of one of the model's files, fetched if need be; `None` if there is no such file.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>> {
        match &self.home {
            Location::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            Location::Hub(snapshot) => snapshot.file(name),
        }
    }

    /// The path of one of the model's files, fetched if need be. A missing file is an error.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let remedy = "fetch all of its files, or save it with `save_pretrained` of a current `transformers`";
        self.optional_file(name)?
            .with_context(|| format!("the model '{}' has no {name}; {remedy}", self.name))
    }

    /// A JSON file's contents; null if there is no such file.
    pub fn json(&self, name: &str) -> Result<Value> {
        let Some(path) = self.optional_file(name)? else { return Ok(Value::Null) };
        let text =
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .with_context(|| format!("{} is not valid JSON", path.display()))
    }
}
