//! Moves damaged commits and their files to `dropped/`, so that a rerun computes them again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;

use crate::commit::Content;
use crate::{Commit, Derived, EbrmRun, Measured, Shard, Store, files};

const FOLDER: &str = "dropped";

/// The names of the commits that a repair has dropped.
pub struct Dropped {
    /// The dropped commits of `dump` and `import`.
    pub shards: BTreeSet<String>,
    /// The dropped commits of `measure`.
    pub measured: BTreeSet<String>,
    /// The dropped commits of `train ebrm`.
    pub planned: BTreeSet<String>,
    /// The dropped commits of `features`.
    pub derived: BTreeSet<String>,
    /// The files in the tables' folders that no commit named.
    pub strays: Vec<PathBuf>,
    /// The folder to which the dropped files were moved, if there were any.
    pub folder: PathBuf,
}

impl Store {
    /// The names of the commits of kind `C` that are damaged, have a damaged file, or for which `doomed` is
    /// true. An I/O error is returned and not counted as damage, since the unreadable file may be intact.
    fn unsound<C: Content>(&self, doomed: impl Fn(&Commit<C>) -> Result<bool>) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for (path, commit) in self.each_commit::<C>()? {
            let is_unsound = |commit: Commit<C>| {
                let faults =
                    commit.files.par_iter().map(|file| self.fault(file, true)).collect::<Result<Vec<_>>>()?;
                anyhow::Ok(faults.iter().any(Option::is_some) || doomed(&commit)?)
            };
            if commit.map_or(Ok(true), is_unsound)? {
                names.insert(path.file_stem().unwrap_or_default().to_string_lossy().into_owned());
            }
        }
        Ok(names)
    }

    fn move_below(&self, path: &Path, aside: &Path) -> Result<()> {
        files::rename(path, &aside.join(path.strip_prefix(&self.root)?))
    }

    /// Moves commits and their files to the same relative paths below `aside`. The files are moved first, so
    /// that the next repair still finds the commit if this one is interrupted.
    fn set_aside<C: Content>(&self, names: &BTreeSet<String>, aside: &Path) -> Result<()> {
        for name in names {
            let versions =
                self.tables().map(|table| self.versions(table, name)).collect::<Result<Vec<_>>>()?;
            for path in versions.into_iter().flatten().chain([self.commit_path::<C>(name)]) {
                self.move_below(&path, aside)?;
            }
        }
        Ok(())
    }

    /// Drops every damaged commit. A shard's `measure` commits are dropped with the shard, since a response
    /// that is generated again may differ through rounding.
    pub fn repair(&self) -> Result<Dropped> {
        self.clear_pending()?;
        let shards = self.unsound::<Shard>(|_| Ok(false))?;
        let is_orphan = |commit: &Commit<Measured>| {
            Ok(shards.contains(&commit.content.shard)
                || !files::exists(&self.commit_path::<Shard>(&commit.content.shard))?)
        };
        let earlier = files::entries(&self.root.join(FOLDER))?;
        let mut folders = (1..).map(|n: u32| self.root.join(FOLDER).join(n.to_string()));
        let mut dropped = Dropped {
            measured: self.unsound(is_orphan)?,
            planned: self.unsound::<EbrmRun>(|commit| Ok(!self.has_weights(&commit.content)?))?,
            derived: self.unsound::<Derived>(|_| Ok(false))?,
            shards,
            strays: Vec::new(),
            folder: folders.find(|path| !earlier.contains(path)).unwrap_or_default(),
        };
        self.set_aside::<Derived>(&dropped.derived, &dropped.folder)?;
        self.set_aside::<EbrmRun>(&dropped.planned, &dropped.folder)?;
        self.set_aside::<Measured>(&dropped.measured, &dropped.folder)?;
        self.set_aside::<Shard>(&dropped.shards, &dropped.folder)?;
        dropped.strays = self.strays()?;
        dropped.strays.iter().try_for_each(|path| self.move_below(path, &dropped.folder))?;
        Ok(dropped)
    }
}
