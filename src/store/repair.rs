//! Setting aside what is damaged, so that a rerun makes it again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::commit::{Content, versions};
use super::{Commit, Derived, Measured, Planned, Shard, Store, files};

/// The names of the commits that a repair has dropped.
pub struct Dropped {
    /// Those of `dump` and `import`.
    pub shards: BTreeSet<String>,
    /// Those of `measure`.
    pub measured: BTreeSet<String>,
    /// Those of `train ebrm`.
    pub planned: BTreeSet<String>,
    /// Those of `features`.
    pub derived: BTreeSet<String>,
    /// Where their files are now, if there were any.
    pub folder: PathBuf,
}

impl Store {
    /// The commits of a kind that are damaged, have a damaged file, or are `doomed`.
    fn unsound<C: Content>(&self, doomed: impl Fn(&Commit<C>) -> bool) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for (path, commit) in self.each_commit::<C>()? {
            let named = commit.iter().flat_map(|commit| &commit.files).map(|file| self.path_of(file));
            // Lacking the right to read a file is no damage.
            for path in named.chain([path.clone()]) {
                let is_barred = std::fs::File::open(&path)
                    .is_err_and(|error| error.kind() != std::io::ErrorKind::NotFound);
                ensure!(
                    !is_barred,
                    "cannot open {}; fix its permissions, since it may be sound",
                    path.display()
                );
            }
            let is_damaged =
                |commit: &Commit<C>| commit.files.par_iter().any(|file| self.fault(file, true).is_some());
            if commit.as_ref().map_or(true, |commit| doomed(commit) || is_damaged(commit)) {
                names.insert(path.file_stem().unwrap_or_default().to_string_lossy().into_owned());
            }
        }
        Ok(names)
    }

    /// Moves commits and their files to the same places below `aside`. The files go first, so that a repair that is stopped finds the commit again.
    fn set_aside<C: Content>(&self, names: &BTreeSet<String>, aside: &Path) -> Result<()> {
        for name in names {
            let each = self.tables().map(|table| versions(&self.root.join(table.name()), name));
            for path in
                each.collect::<Result<Vec<_>>>()?.concat().into_iter().chain([self.commit_path::<C>(name)])
            {
                let target = aside.join(path.strip_prefix(&self.root)?);
                target.parent().map_or(Ok(()), files::create_folder)?;
                std::fs::rename(&path, &target).with_context(|| files::cannot_write(&target))?;
            }
        }
        Ok(())
    }

    /// Drops every damaged commit. What was measured on a shard goes with it, since a response that is
    /// generated again may differ by rounding.
    pub fn repair(&self) -> Result<Dropped> {
        let _lock = self.lock()?;
        let shards = self.unsound::<Shard>(|_| false)?;
        let is_orphan = |commit: &Commit<Measured>| {
            shards.contains(&commit.content.shard)
                || !self.commit_path::<Shard>(&commit.content.shard).exists()
        };
        let dropped = Dropped {
            measured: self.unsound(is_orphan)?,
            planned: self.unsound::<Planned>(|commit| self.verify_weights(&commit.content).is_err())?,
            derived: self.unsound::<Derived>(|_| false)?,
            shards,
            folder: (1..)
                .map(|n: u32| self.root.join(format!("dropped/{n}")))
                .find(|path| !path.exists())
                .unwrap_or_default(),
        };
        self.set_aside::<Derived>(&dropped.derived, &dropped.folder)?;
        self.set_aside::<Planned>(&dropped.planned, &dropped.folder)?;
        self.set_aside::<Measured>(&dropped.measured, &dropped.folder)?;
        self.set_aside::<Shard>(&dropped.shards, &dropped.folder)?;
        Ok(dropped)
    }
}
