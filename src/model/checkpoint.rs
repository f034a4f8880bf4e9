//! A model's files, in a folder or on the hub.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Architecture;
use super::hub::Snapshot;
use crate::math::hash;

enum Home {
    Folder(PathBuf),
    Hub(Box<Snapshot>),
}

impl Home {
    fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            Self::Hub(snapshot) => snapshot.file(name),
        }
    }

    fn json(&self, name: &str) -> Result<Value> {
        let Some(path) = self.file(name)? else { return Ok(Value::Null) };
        let text =
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        serde_json::from_str(&text).with_context(|| format!("{} is not valid JSON", path.display()))
    }
}

/// A `config.json`, a tokenizer and weights as safetensors.
pub struct Checkpoint {
    home: Home,
    /// The hub name, or the folder's name.
    pub name: String,
    /// The hub commit, or a fingerprint of the folder's configuration and weights.
    pub revision: String,
    /// The model's shape.
    pub architecture: Architecture,
}

impl Checkpoint {
    /// Finds a folder, or else a hub model at `commit` or its newest. No weights are fetched yet.
    pub fn find(model: &str, commit: Option<&str>) -> Result<Self> {
        let path = Path::new(model);
        let (home, name) = if path.is_dir() {
            let folder = path.canonicalize()?;
            let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            (Home::Folder(path.to_owned()), name)
        } else {
            let part = |part: &str| {
                part.starts_with(|c: char| c.is_ascii_alphanumeric())
                    && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            };
            ensure!(
                !path.exists() && model.split('/').count() <= 2 && model.split('/').all(part),
                "the model '{model}' is not a folder; name one that holds config.json, or a hub model as OWNER/NAME"
            );
            (Home::Hub(Box::new(Snapshot::find(model, commit)?)), model.to_owned())
        };
        let config = home.json("config.json")?;
        ensure!(!config.is_null(), "{model} has no config.json; name a checkpoint's folder");
        let architecture =
            Architecture::from_config(&config).with_context(|| format!("{model}/config.json"))?;
        let mut checkpoint = Self { home, name, revision: String::new(), architecture };
        checkpoint.revision = match &checkpoint.home {
            Home::Hub(snapshot) => snapshot.commit.clone(),
            Home::Folder(_) => {
                let mut parts = config.to_string();
                for path in checkpoint.weight_files()? {
                    parts +=
                        &hash::of_file(&path).with_context(|| format!("cannot read {}", path.display()))?;
                }
                hash::fingerprint(parts)
            }
        };
        Ok(checkpoint)
    }

    /// Its folder, unless it is on the hub.
    pub fn folder(&self) -> Option<&Path> {
        match &self.home {
            Home::Folder(folder) => Some(folder),
            Home::Hub(_) => None,
        }
    }

    /// A file that a checkpoint may lack.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>> {
        self.home.file(name)
    }

    /// A file that a checkpoint must have.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let remedy = "save it with `save_pretrained` of a current `transformers`";
        self.home.file(name)?.with_context(|| format!("the model '{}' has no {name}; {remedy}", self.name))
    }

    /// A JSON file's contents; null if there is no such file.
    pub fn json(&self, name: &str) -> Result<Value> {
        self.home.json(name)
    }

    /// The safetensors files, fetched if need be.
    pub fn weight_files(&self) -> Result<Vec<PathBuf>> {
        if let Some(single) = self.home.file("model.safetensors")? {
            return Ok(vec![single]);
        }
        match self.json("model.safetensors.index.json")?["weight_map"].as_object() {
            Some(map) => {
                let names: BTreeSet<&str> = map.values().filter_map(Value::as_str).collect();
                names.into_iter().map(|name| self.file(name)).collect()
            }
            None => Ok(vec![self.file("model.safetensors")?]),
        }
    }
}
