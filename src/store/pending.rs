//! Committing on a disk with no lock, since cluster file systems often have none between nodes.
//!
//! A new file waits in `.pending` until its commit is written, and only then moves to its table's folder. So a file in
//! that folder which its commit does not name has been replaced, and any job may remove it. Any job also finishes
//! what a stopped one left between those steps.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::commit::{self, Content};
use crate::publish::{bytes_of, new_version, versions};
use crate::{Commit, StagedFile, Store, StoredFile, files};

const FOLDER: &str = ".pending";
/// The start of the name of a commit that is being removed.
const REMOVED: &str = "removed";

/// A commit of any kind.
#[derive(Deserialize)]
struct AnyCommit {
    name: String,
    files: Vec<StoredFile>,
}

impl AnyCommit {
    /// `None` if it is not there or cannot be trusted to name the files to delete.
    fn read(path: &Path) -> Option<Self> {
        let commit: Self = files::find_json(path).ok()??;
        commit::has_plain_names(&commit.name, &commit.files).then_some(commit)
    }
}

impl Store {
    fn pending_path(&self, kind: &str, file: &StoredFile) -> PathBuf {
        let checksum: String = file.checksum.chars().filter(char::is_ascii_hexdigit).collect();
        self.root.join(FOLDER).join(format!("{kind}.{}.{}.{checksum}", file.name, file.table.name()))
    }

    /// Removes the files that a commit once named. The folders are listed first, so no newer file can be among those.
    pub(super) fn remove_replaced(&self, kind: &str, name: &str, named: &[StoredFile]) -> Result<()> {
        let listed =
            named.iter().map(|file| Ok((file.table, versions(&self.root.join(file.table.name()), name)?)));
        let listed = listed.collect::<Result<Vec<_>>>()?;
        let Some(now) = AnyCommit::read(&self.commit_path_of(kind, name)) else { return Ok(()) };
        for (table, paths) in listed {
            // A node may read a commit from its cache after it was replaced. Its file is then gone.
            let current = now.files.iter().find(|file| file.table == table);
            let current =
                current.filter(|file| self.pending_path(kind, file).exists() || self.path_of(file).exists());
            let replaced =
                paths.iter().filter(|path| current.is_some_and(|file| self.path_of(file) != **path));
            replaced.into_iter().try_for_each(|path| files::remove(path))?;
        }
        Ok(())
    }

    /// Moves a written commit's files into their folders. The replaced ones go first, so that other tools see no row twice.
    fn move_into_place(&self, kind: &str, name: &str, named: &[StoredFile]) -> Result<()> {
        let waiting =
            Vec::from_iter(named.iter().filter(|file| self.pending_path(kind, file).exists()).cloned());
        self.remove_replaced(kind, name, &waiting)?;
        for file in &waiting {
            let (folder, target) = (self.root.join(file.table.name()), self.path_of(file));
            files::create_folder(&folder)?;
            // Another job may have moved it meanwhile.
            files::if_found(std::fs::rename(self.pending_path(kind, file), &target))
                .with_context(|| files::cannot_write(&target))?;
            files::sync_folder(&folder);
        }
        // Another job may have replaced the commit meanwhile.
        self.remove_replaced(kind, name, &waiting)
    }

    /// Finishes every commit and removal that was begun, by a job that was stopped or is still at it.
    pub(super) fn finish_pending(&self) -> Result<()> {
        for path in files::entries(&self.root.join(FOLDER))? {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            match name.split('.').collect::<Vec<_>>()[..] {
                [REMOVED, _] => {
                    let named = AnyCommit::read(&path).map_or(Vec::new(), |commit| commit.files);
                    named.iter().try_for_each(|file| files::remove(&self.path_of(file)))?;
                    files::remove(&path)?;
                }
                [kind, commit, ..] => {
                    let named = AnyCommit::read(&self.commit_path_of(kind, commit))
                        .map_or(Vec::new(), |commit| commit.files);
                    self.move_into_place(kind, commit, &named)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Removes the files of commits that were never written. No job may be writing.
    pub(super) fn clear_pending(&self) -> Result<()> {
        self.finish_pending()?;
        files::entries(&self.root.join(FOLDER))?.iter().try_for_each(|path| files::remove(path))
    }

    /// Writes a commit with the staged files, unless `is_kept` holds for the one that is there. Gives the one that stands.
    pub(super) fn publish_on_disk<C: Content>(
        &self,
        mut commit: Commit<C>,
        staged: Vec<StagedFile>,
        is_versioned: bool,
        is_kept: impl Fn(&Commit<C>) -> bool,
    ) -> Result<Commit<C>> {
        let (own, folder, kept) =
            (self.commit_path::<C>(&commit.name), self.root.join(FOLDER), commit.files.len());
        files::create_folder(&folder)?;
        for StagedFile { path, mut file } in staged {
            let version = if is_versioned { format!(".{}", new_version()) } else { String::new() };
            file.name = format!("{}{version}.parquet", commit.name);
            let pending = self.pending_path(C::KIND, &file);
            path.persist(&pending)
                .map_err(|failure| failure.error)
                .with_context(|| files::cannot_write(&pending))?;
            commit.files.push(file);
        }
        files::sync_folder(&folder);
        let bytes = bytes_of(&commit)?;
        if !files::create(&own, &bytes)? {
            let stored = files::find_json::<Commit<C>>(&own);
            let stored = if is_versioned { stored.unwrap_or(None) } else { stored? };
            if let Some(stored) = stored.filter(|stored| is_kept(stored)) {
                // Two jobs that write the same bytes under one name share a pending file.
                let mut unused = commit.files[kept..].iter().filter(|file| !stored.files.contains(file));
                unused.try_for_each(|file| files::remove(&self.pending_path(C::KIND, file)))?;
                commit = stored;
            } else {
                files::write_atomically(&own, &bytes)?;
            }
        }
        self.move_into_place(C::KIND, &commit.name, &commit.files)?;
        Ok(commit)
    }

    /// Removes a commit, and then its files.
    pub(super) fn remove_on_disk<C: Content>(&self, commit: &Commit<C>) -> Result<()> {
        self.remove_replaced(C::KIND, &commit.name, &commit.files)?;
        let (own, folder) = (self.commit_path::<C>(&commit.name), self.root.join(FOLDER));
        files::create_folder(&folder)?;
        let moved = std::fs::rename(&own, folder.join(format!("{REMOVED}.{}", new_version())));
        files::if_found(moved).with_context(|| files::cannot_write(&own))?;
        self.finish_pending()
    }
}
