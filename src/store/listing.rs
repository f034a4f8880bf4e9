//! Listing a store's commits and their files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use rayon::prelude::*;

use crate::commit::{Content, FOLDER, has_plain_names};
use crate::{Commit, Derived, EbrmRun, Measured, Shard, Store, StoredFile, Table, files};

fn files_of<C>(commits: Vec<Commit<C>>) -> Vec<StoredFile> {
    commits.into_iter().flat_map(|commit| commit.files).collect()
}

impl Store {
    /// The path of a committed file.
    pub fn path_of(&self, file: &StoredFile) -> PathBuf {
        self.root.join(file.table.name()).join(&file.name)
    }

    /// Every version of a commit's file in a table's folder, including those that the commit does not name.
    pub(super) fn versions(&self, table: Table, commit: &str) -> Result<Vec<PathBuf>> {
        let prefix = format!("{commit}.");
        let mut paths = files::list(&self.root.join(table.name()), "parquet")?;
        paths.retain(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix)));
        Ok(paths)
    }

    pub(super) fn commit_path<C: Content>(&self, name: &str) -> PathBuf {
        self.commit_path_of(C::KIND, name)
    }

    pub(super) fn commit_path_of(&self, kind: &str, name: &str) -> PathBuf {
        self.root.join(FOLDER).join(kind).join(format!("{name}.json"))
    }

    /// The path of each commit of kind `C`, with the parsed commit or the error that says how it is damaged.
    pub(super) fn each_commit<C: Content>(&self) -> Result<Vec<(PathBuf, Result<Commit<C>>)>> {
        let parse = |path: &Path, bytes: Vec<u8>| {
            let commit: Commit<C> = files::parse(path, &bytes)?;
            let sound = has_plain_names(&commit.name, &commit.files);
            ensure!(sound, "{} is damaged: it names a file outside its table", path.display());
            Ok(commit)
        };
        let paths = files::list(&self.root.join(FOLDER).join(C::KIND), "json")?;
        // Another job may have removed a commit since the folder was listed.
        let read = |path: PathBuf| Ok(files::read(&path)?.map(|bytes| (path.clone(), parse(&path, bytes))));
        paths.into_par_iter().map(read).filter_map(Result::transpose).collect()
    }

    fn commits<C: Content>(&self) -> Result<Vec<Commit<C>>> {
        let advise =
            |error: anyhow::Error| anyhow!("{error:#}, or set it aside with `cotlake check --repair`");
        self.each_commit()?.into_iter().map(|(_, commit)| commit.map_err(advise)).collect()
    }

    /// The shards in the store's view, sorted by data set and then by rank. Fails if a grading has not yet
    /// been applied to some shard.
    pub fn shards(&self) -> Result<Vec<Commit<Shard>>> {
        let mut shards = self.all_shards()?;
        self.require_graded(&shards)?;
        shards.retain(|shard| shard.content.start < self.view.limit(&shard.content.dataset));
        Ok(shards)
    }

    /// Every committed shard, regardless of the store's view and of unapplied gradings.
    pub fn all_shards(&self) -> Result<Vec<Commit<Shard>>> {
        let mut shards = self.commits::<Shard>()?;
        shards.sort_by_cached_key(|shard| (shard.content.dataset.clone(), shard.content.start));
        Ok(shards)
    }

    /// The commits of the runs of `measure` that are in the store's view.
    pub fn measured(&self) -> Result<Vec<Commit<Measured>>> {
        let mut measured = self.commits::<Measured>()?;
        if self.view.questions.is_some() || self.view.runs.is_some() {
            let shards: HashMap<String, Shard> =
                self.all_shards()?.into_iter().map(|shard| (shard.name, shard.content)).collect();
            measured.retain(|Commit { content, .. }| {
                shards.get(&content.shard).is_some_and(|shard| self.view.has_measured(content, shard))
            });
        }
        Ok(measured)
    }

    /// The commits of the runs of `train ebrm` that are in the store's view.
    pub fn planned(&self) -> Result<Vec<Commit<EbrmRun>>> {
        let mut planned = self.commits::<EbrmRun>()?;
        planned.retain(|commit| self.view.planned.as_ref().is_none_or(|names| names.contains(&commit.name)));
        Ok(planned)
    }

    /// The commits of the tables that `features` has computed.
    pub fn derived(&self) -> Result<Vec<Commit<Derived>>> {
        self.commits()
    }

    fn files_with(&self, shards: Vec<Commit<Shard>>) -> Result<Vec<StoredFile>> {
        Ok([files_of(shards), files_of(self.measured()?), files_of(self.planned()?)].concat())
    }

    /// The files in the store's view that `dump`, `measure` and `train` have committed.
    pub fn captured_files(&self) -> Result<Vec<StoredFile>> {
        self.files_with(self.shards()?)
    }

    /// The [captured files](Self::captured_files), and the files that `features` has derived from them.
    pub fn files(&self) -> Result<Vec<StoredFile>> {
        Ok([self.captured_files()?, files_of(self.derived()?)].concat())
    }

    /// Every committed file, regardless of the store's view and of unapplied gradings.
    pub fn all_files(&self) -> Result<Vec<StoredFile>> {
        Ok([self.whole().files_with(self.all_shards()?)?, files_of(self.derived()?)].concat())
    }
}
