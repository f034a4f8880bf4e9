//! What holds for one data set of a store. It is written once and never changed.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Store, files, identity};
use crate::terminal::shorten;

const FOLDER: &str = "datasets";

/// The contents of a file in `datasets/`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dataset {
    /// The data set's name.
    pub name: String,
    /// The number of questions in the whole input.
    pub questions: usize,
    /// The number of questions in a full shard.
    pub shard_size: usize,
    /// A fingerprint of the input's questions and responses.
    pub texts: String,
    /// A fingerprint of the input's gold answers and labels.
    pub labels: String,
    /// The flags that decide what is stored, by name.
    pub settings: Value,
}

/// Several objects of settings as one.
pub fn merged(parts: &[Value]) -> Value {
    Value::Object(parts.iter().filter_map(Value::as_object).flat_map(Clone::clone).collect())
}

/// Names the first entry in which two objects of settings differ.
pub fn require_same(stored: &Value, asked: &Value, prefix: &str) -> Result<()> {
    let show =
        |value: &Value| if value.is_null() { "not set".into() } else { shorten(&value.to_string(), 60) };
    for name in [stored, asked].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys()) {
        if stored[name] != asked[name] {
            bail!("{prefix}{name} was {}, but is {} now", show(&stored[name]), show(&asked[name]));
        }
    }
    Ok(())
}

impl Store {
    /// Every data set that a dump has begun.
    pub fn datasets(&self) -> Result<Vec<Dataset>> {
        files::list(&self.root.join(FOLDER), "json")?.iter().map(|path| files::read_json(path)).collect()
    }

    /// The data set of this name, if a dump has begun it.
    pub fn dataset(&self, name: &str) -> Result<Option<Dataset>> {
        Ok(self.datasets()?.into_iter().find(|dataset| dataset.name == name))
    }

    /// Records a data set. One that is there already must have the same input and settings.
    pub fn add_dataset(&self, asked: &Dataset) -> Result<Dataset> {
        // Named by the bits in its trace ids, so that two data sets can never share those.
        let path = self.root.join(FOLDER).join(format!("{:05x}.json", identity::dataset_bits(&asked.name)));
        if !files::exists(&path)? {
            files::create_json(&path, &files::sealed(asked)?)?;
        }
        let stored: Dataset = files::read_json(&path)?;
        let place = format!("data set '{}' in {}", stored.name, self.root.display());
        if stored.name != asked.name {
            bail!("'{}' would share its trace ids with {place}; choose another --dataset", asked.name);
        }
        require_same(&stored.settings, &asked.settings, "--").with_context(|| {
            format!(
                "{place} was dumped with other settings; repeat them, or use another --dataset or --store"
            )
        })?;
        if stored.texts != asked.texts {
            bail!(
                "{place} came from an input with other questions, responses or fields; use another --dataset or --store"
            );
        }
        if stored.labels != asked.labels {
            bail!(
                "{place} came from an input with other gold answers or labels; dump the earlier input, \
                 then apply the new ones with `cotlake grade --gold FILE` or `--labels FILE`"
            );
        }
        Ok(stored)
    }
}
