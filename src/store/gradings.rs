//! The ordered log of a store's gradings (runs of `cotlake grade`). A grading takes effect when it is added
//! to the log; the shards are then rewritten to match the log.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Commit, Replaced, Shard, Store, files, identity};

const FOLDER: &str = "gradings";
/// Replaces the data set's part of the file name when a grading applies to all data sets.
const ALL: &str = "all";

fn scope(dataset: Option<&str>) -> String {
    dataset.map_or(ALL.into(), |name| format!("{:05x}", identity::dataset_bits(name)))
}

/// The files of a store's gradings.
pub struct Gradings(Vec<PathBuf>);

impl Gradings {
    fn of(&self, dataset: &str) -> impl Iterator<Item = &PathBuf> {
        let endings = [None, Some(dataset)].map(|dataset| format!("-{}.json", scope(dataset)));
        let applies = move |path: &str| endings.iter().any(|ending| path.ends_with(ending));
        self.0.iter().filter(move |path| applies(&path.to_string_lossy()))
    }

    /// The number of gradings that apply to a data set.
    pub fn count(&self, dataset: &str) -> usize {
        self.of(dataset).count()
    }

    /// Whether some grading has not yet been applied to a shard's rows.
    pub fn is_due(&self, shard: &Commit<Shard>) -> bool {
        shard.content.gradings < self.count(&shard.content.dataset)
    }

    /// Reads the gradings that apply to a data set, oldest first.
    pub fn read<T: DeserializeOwned>(&self, dataset: &str) -> Result<Vec<T>> {
        self.of(dataset).map(|path| files::read_json(path)).collect()
    }
}

impl Store {
    /// Lists the gradings.
    pub fn gradings(&self) -> Result<Gradings> {
        files::list(&self.root.join(FOLDER), "json").map(Gradings)
    }

    /// Appends a grading of one data set, or of all if `dataset` is `None`. If another job has just taken the
    /// file's name, the next number is tried.
    pub fn add_grading(&self, dataset: Option<&str>, grading: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(&files::sealed(grading)?)?;
        for number in self.gradings()?.0.len() + 1.. {
            let path = self.root.join(FOLDER).join(format!("{number:06}-{}.json", scope(dataset)));
            if files::create(&path, &bytes)? {
                break;
            }
        }
        Ok(())
    }

    /// Fails if a grading has not been applied to one of `shards`, as happens while another job is applying
    /// it.
    pub(super) fn require_graded(&self, shards: &[Commit<Shard>]) -> Result<()> {
        let gradings = self.gradings()?;
        if let Some(shard) = shards.iter().find(|shard| gradings.is_due(shard)) {
            bail!(Replaced(self.commit_path::<Shard>(&shard.name)));
        }
        Ok(())
    }
}
