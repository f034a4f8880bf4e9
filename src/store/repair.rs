//! Dropping what is damaged, so that a rerun makes it again.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::commit::{Content, remove_versions};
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

    /// The files go first, so that a repair that is stopped finds the commit again.
    fn drop_all<C: Content>(&self, names: &BTreeSet<String>) -> Result<()> {
        for name in names {
            self.tables().try_for_each(|table| remove_versions(&self.root.join(table.name()), name, None))?;
            files::remove(&self.commit_path::<C>(name))?;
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
            planned: self.unsound::<Planned>(|_| false)?,
            derived: self.unsound::<Derived>(|_| false)?,
            shards,
        };
        self.drop_all::<Derived>(&dropped.derived)?;
        self.drop_all::<Planned>(&dropped.planned)?;
        self.drop_all::<Measured>(&dropped.measured)?;
        self.drop_all::<Shard>(&dropped.shards)?;
        Ok(dropped)
    }
}
