//! Commits: the small files that make table files part of the store.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Store, Table, files};

pub(super) const FOLDER: &str = "commits";

/// A committed file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredFile {
    /// The table, which is also its folder.
    pub table: Table,
    /// Its name in that folder.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// Its number of rows.
    pub rows: usize,
    /// The 128-bit XXH3 hash of its bytes.
    pub checksum: String,
}

/// Files that were added together, and what they hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit<C> {
    /// The stem of the commit's file, and of its table files.
    pub name: String,
    /// What the files hold.
    #[serde(flatten)]
    pub content: C,
    /// The files.
    pub files: Vec<StoredFile>,
}

/// A kind of commit.
pub trait Content: Serialize + DeserializeOwned + Send {
    /// Its folder below `commits/`.
    const KIND: &str;
}

/// The traces of a range of a data set's questions, in the order of their hashes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shard {
    /// The data set.
    pub dataset: String,
    /// The rank of the first question.
    pub start: usize,
    /// The rank after the last question's.
    pub end: usize,
}

impl Content for Shard {
    const KIND: &str = "shards";
}

/// What one run of `measure` has found for the traces of one shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measured {
    /// The table that the run fills.
    pub measure: Table,
    /// The run.
    pub run: String,
    /// The name of the shard's commit.
    pub shard: String,
}

impl Content for Measured {
    const KIND: &str = "measured";
}

/// One run of `train ebrm` on one task with one seed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Planned {
    /// The run.
    pub run: String,
    /// The flags that decide its rows, by name.
    pub settings: serde_json::Value,
    /// The file of its weights, from the store's folder.
    pub weights_file: String,
    /// That file's fingerprint.
    pub weights: String,
}

impl Content for Planned {
    const KIND: &str = "planned";
}

/// What `features` has computed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Derived {
    /// A fingerprint of how it was computed, and from which files.
    pub fingerprint: String,
}

impl Content for Derived {
    const KIND: &str = "derived";
}

impl<C> Commit<C> {
    /// The number of rows that the commit adds to a table.
    pub fn rows(&self, table: Table) -> usize {
        self.files.iter().filter(|file| file.table == table).map(|file| file.rows).sum()
    }
}

impl Store {
    /// Where a committed file lies.
    pub fn path_of(&self, file: &StoredFile) -> PathBuf {
        self.root.join(file.table.name()).join(&file.name)
    }

    pub(super) fn commit_path<C: Content>(&self, name: &str) -> PathBuf {
        self.root.join(FOLDER).join(C::KIND).join(format!("{name}.json"))
    }

    /// Each commit of a kind, or how it is damaged, with its file.
    pub(super) fn each_commit<C: Content>(&self) -> Result<Vec<(PathBuf, Result<Commit<C>>)>> {
        let parse = |path: &Path, bytes: Vec<u8>| {
            let commit: Commit<C> = files::parse(path, &bytes)?;
            // Stores are passed around, and these names are used to delete files.
            let plain = |name: &str| Path::new(name).file_name().is_some_and(|last| last == name);
            let sound = plain(&commit.name) && commit.files.iter().all(|file| plain(&file.name));
            ensure!(sound, "{} is damaged: it names a file outside its table", path.display());
            Ok(commit)
        };
        let paths = files::list(&self.root.join(FOLDER).join(C::KIND), "json")?;
        // Another job may have removed one since it was listed.
        let read = |path: PathBuf| Ok(files::read(&path)?.map(|bytes| (path.clone(), parse(&path, bytes))));
        paths.into_par_iter().map(read).filter_map(Result::transpose).collect()
    }

    fn commits<C: Content>(&self) -> Result<Vec<Commit<C>>> {
        let advise =
            |error: anyhow::Error| anyhow!("{error:#}, or set it aside with `cotlake check --repair`");
        self.each_commit()?.into_iter().map(|(_, commit)| commit.map_err(advise)).collect()
    }

    /// The dumped shards, by data set and then by rank.
    pub fn shards(&self) -> Result<Vec<Commit<Shard>>> {
        let mut shards = self.commits::<Shard>()?;
        shards.sort_by_cached_key(|shard| (shard.content.dataset.clone(), shard.content.start));
        Ok(shards)
    }

    /// What the runs of `measure` have added.
    pub fn measured(&self) -> Result<Vec<Commit<Measured>>> {
        self.commits()
    }

    /// What `train ebrm` has added.
    pub fn planned(&self) -> Result<Vec<Commit<Planned>>> {
        self.commits()
    }

    /// What `features` has stored.
    pub fn derived(&self) -> Result<Vec<Commit<Derived>>> {
        self.commits()
    }

    /// The files that `dump`, `measure` and `train` have committed.
    pub fn captured_files(&self) -> Result<Vec<StoredFile>> {
        let dumped = self.shards()?.into_iter().flat_map(|commit| commit.files);
        let measured = self.measured()?.into_iter().flat_map(|commit| commit.files);
        Ok(dumped
            .chain(measured)
            .chain(self.planned()?.into_iter().flat_map(|commit| commit.files))
            .collect())
    }

    /// Every committed file.
    pub fn files(&self) -> Result<Vec<StoredFile>> {
        let derived = self.derived()?.into_iter().flat_map(|commit| commit.files);
        Ok(self.captured_files()?.into_iter().chain(derived).collect())
    }
}
