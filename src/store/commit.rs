//! Commits: the small files that make table files part of the store.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{StagedFile, Store, Table, files};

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
pub trait Content: Serialize + DeserializeOwned {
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

    /// Each commit of a kind, or why it cannot be read, with its file.
    pub(super) fn each_commit<C: Content>(&self) -> Result<Vec<(PathBuf, Result<Commit<C>>)>> {
        let read = |path: &Path| {
            let commit: Commit<C> = files::read_json(path)?;
            // Stores are passed around, and these names are used to delete files.
            let plain = |name: &str| Path::new(name).file_name().is_some_and(|last| last == name);
            let sound = plain(&commit.name) && commit.files.iter().all(|file| plain(&file.name));
            ensure!(sound, "{} is damaged: it names a file outside its table", path.display());
            Ok(commit)
        };
        let paths = files::list(&self.root.join(FOLDER).join(C::KIND), "json")?;
        let all = paths.into_iter().map(|path| (path.clone(), read(&path)));
        // Another job may have removed one since it was listed.
        Ok(all.filter(|(path, commit)| commit.is_ok() || path.exists()).collect())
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

    /// Keeps other jobs from committing until the result is dropped.
    pub(super) fn lock(&self) -> Result<File> {
        let path = self.root.join(".lock");
        let file = File::create(&path).with_context(|| files::cannot_write(&path))?;
        // Some cluster file systems have no locks. Jobs with different parts need none.
        let _ = file.lock();
        Ok(file)
    }

    /// Adds a commit, unless another job has added one of that name first. Gives what the store's holds.
    pub fn add<C: Content>(&self, name: String, content: C, staged: Vec<StagedFile>) -> Result<C> {
        let (_lock, path) = (self.lock()?, self.commit_path::<C>(&name));
        let commit = Commit { name, content, files: Vec::new() };
        Ok(if path.exists() { files::read_json(&path)? } else { self.publish(commit, staged, false)? }
            .content)
    }

    /// Writes a commit anew, with the staged files in place of its own in the same tables.
    pub fn replace<C: Content>(&self, mut commit: Commit<C>, staged: Vec<StagedFile>) -> Result<Commit<C>> {
        let _lock = self.lock()?;
        commit.files.retain(|file| staged.iter().all(|new| new.file.table != file.table));
        self.publish(commit, staged, true)
    }

    fn publish<C: Content>(
        &self,
        mut commit: Commit<C>,
        staged: Vec<StagedFile>,
        again: bool,
    ) -> Result<Commit<C>> {
        let mut folders = Vec::new();
        for StagedFile { path, mut file } in staged {
            // A replacement takes a new name, so the old commit holds until the new one is there.
            let version = if again { format!(".{}", &file.checksum[..12]) } else { String::new() };
            file.name = format!("{}{version}.parquet", commit.name);
            let (folder, target) = (self.root.join(file.table.name()), self.path_of(&file));
            files::create_folder(&folder)?;
            path.persist(&target)
                .map_err(|failure| failure.error)
                .with_context(|| files::cannot_write(&target))?;
            files::sync_folder(&folder);
            folders.push((folder, target));
            commit.files.push(file);
        }
        files::write_atomically(
            &self.commit_path::<C>(&commit.name),
            &serde_json::to_vec_pretty(&files::sealed(&commit)?)?,
        )?;
        for (folder, current) in folders.iter().filter(|_| again) {
            remove_versions(folder, &commit.name, Some(current))?;
        }
        Ok(commit)
    }

    /// Removes what a job left behind that was stopped in the middle of replacing a commit. Other tools would read it.
    pub fn remove_superseded<C: Content>(&self, commit: &Commit<C>) -> Result<()> {
        for table in commit.files.iter().map(|file| file.table) {
            let folder = self.root.join(table.name());
            if versions(&folder, &commit.name)?.len() > 1 {
                let _lock = self.lock()?;
                let now: Commit<C> = files::read_json(&self.commit_path::<C>(&commit.name))?;
                let current =
                    now.files.iter().find(|file| file.table == table).map(|file| self.path_of(file));
                remove_versions(&folder, &commit.name, current.as_deref())?;
            }
        }
        Ok(())
    }

    /// Removes a commit and its files. Whatever a stop leaves of them, a second call removes.
    pub fn remove<C: Content>(&self, commit: &Commit<C>) -> Result<()> {
        let _lock = self.lock()?;
        for file in &commit.files {
            remove_versions(&self.root.join(file.table.name()), &commit.name, None)?;
        }
        files::remove(&self.commit_path::<C>(&commit.name))
    }
}

/// A commit's files in a table's folder, whether it names them or not.
pub(super) fn versions(folder: &Path, commit: &str) -> Result<Vec<PathBuf>> {
    let (prefix, mut paths) = (format!("{commit}."), files::list(folder, "parquet")?);
    paths.retain(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix)));
    Ok(paths)
}

/// Removes them, but for `current`.
fn remove_versions(folder: &Path, commit: &str, current: Option<&Path>) -> Result<()> {
    let others = versions(folder, commit)?.into_iter().filter(|path| Some(path.as_path()) != current);
    others.into_iter().try_for_each(|path| files::remove(&path))
}
