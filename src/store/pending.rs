//! Commits on a disk without file locks, which often do not work between the nodes of a cluster file system.
//!
//! A new file stays in `.pending` until its commit is written, and only then moves to its table's folder. So
//! a file in a table's folder that its commit does not name has been replaced, and any job may remove it. If
//! a job is stopped between those steps, any other job finishes them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::commit::{self, Content};
use crate::publish::new_version;
use crate::{Commit, StagedFile, Store, StoredFile, files};

const FOLDER: &str = ".pending";
/// The prefix of a commit's file name in `.pending` while the commit is being removed.
const REMOVED: &str = "removed";

/// A commit of any kind.
#[derive(Deserialize)]
struct AnyCommit {
    name: String,
    files: Vec<StoredFile>,
}

/// The files that the commit at `path` names; `None` if the commit is missing or damaged, and so cannot be
/// trusted to name the files to delete.
fn named_files(path: &Path) -> Option<Vec<StoredFile>> {
    let commit: AnyCommit = files::find_json(path).ok()??;
    commit::has_plain_names(&commit.name, &commit.files).then_some(commit.files)
}

impl Store {
    fn pending_path(&self, kind: &str, file: &StoredFile) -> PathBuf {
        let checksum: String = file.checksum.chars().filter(char::is_ascii_hexdigit).collect();
        self.root.join(FOLDER).join(format!("{kind}.{}.{}.{checksum}", file.name, file.table.name()))
    }

    /// Removes the files of commit `name` that the commit no longer names, in the tables of `named`. The
    /// folders are listed before the commit is read, so a file of a newer commit is never removed.
    pub(super) fn remove_replaced(&self, kind: &str, name: &str, named: &[StoredFile]) -> Result<()> {
        let listed = named.iter().map(|file| Ok((file.table, self.versions(file.table, name)?)));
        let listed = listed.collect::<Result<Vec<_>>>()?;
        let Some(now) = named_files(&self.commit_path_of(kind, name)) else { return Ok(()) };
        for (table, paths) in listed {
            // A node's cache may return a commit that has since been replaced. That commit's file is then
            // gone, and in that case nothing is removed.
            let current = now.iter().find(|file| file.table == table);
            let current =
                current.filter(|file| self.pending_path(kind, file).exists() || self.path_of(file).exists());
            let replaced =
                paths.iter().filter(|path| current.is_some_and(|file| self.path_of(file) != **path));
            replaced.into_iter().try_for_each(|path| files::remove(path))?;
        }
        Ok(())
    }

    /// Moves a written commit's files from `.pending` into their tables' folders. The files that they replace
    /// are removed first, so that other Parquet tools never see a row twice.
    fn move_into_place(&self, kind: &str, name: &str, named: &[StoredFile]) -> Result<()> {
        let waiting =
            Vec::from_iter(named.iter().filter(|file| self.pending_path(kind, file).exists()).cloned());
        self.remove_replaced(kind, name, &waiting)?;
        for file in &waiting {
            let (folder, target) = (self.root.join(file.table.name()), self.path_of(file));
            files::create_folder(&folder)?;
            // Another job may have moved the file meanwhile.
            files::if_found(std::fs::rename(self.pending_path(kind, file), &target))
                .with_context(|| files::cannot_write(&target))?;
            files::sync_folder(&folder);
        }
        // Another job may have replaced the commit meanwhile.
        self.remove_replaced(kind, name, &waiting)
    }

    /// Finishes every commit and removal that another job has begun, whether that job was stopped or is
    /// running.
    pub(super) fn finish_pending(&self) -> Result<()> {
        for path in files::entries(&self.root.join(FOLDER))? {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            match name.split('.').collect::<Vec<_>>()[..] {
                [REMOVED, _] => {
                    let named = named_files(&path).unwrap_or_default();
                    named.iter().try_for_each(|file| files::remove(&self.path_of(file)))?;
                    files::remove(&path)?;
                }
                [kind, commit, ..] => {
                    let named = named_files(&self.commit_path_of(kind, commit)).unwrap_or_default();
                    self.move_into_place(kind, commit, &named)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Removes the pending files of commits that were never written. No other job may be writing to the
    /// store.
    pub(super) fn clear_pending(&self) -> Result<()> {
        self.finish_pending()?;
        files::entries(&self.root.join(FOLDER))?.iter().try_for_each(|path| files::remove(path))
    }

    /// Writes `commit` with the staged files, unless a commit of that name exists and `is_kept` accepts it.
    /// Returns the commit that is in the store afterwards.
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
            let moved = path.persist(&pending).map_err(|failure| failure.error);
            moved.with_context(|| files::cannot_write(&pending))?;
            commit.files.push(file);
        }
        files::sync_folder(&folder);
        let bytes = files::sealed_bytes(&commit)?;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ModelInfo, Shard, Table, TableWriter, TraceRow};

    #[test]
    fn a_reader_finds_the_files_that_another_job_has_committed_but_not_yet_moved() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open_or_create(folder.path(), ModelInfo::default(), &Default::default()).unwrap();
        let staging = store.staging().unwrap();
        let rows = [TraceRow { trace_id: 7, ..TraceRow::default() }];
        let mut writer = TableWriter::new(&store, &staging, Table::Traces).unwrap();
        writer.write_rows(&rows).unwrap();
        let content = serde_json::json!({"dataset": "sums", "start": 0, "end": 1});
        let content: Shard = serde_json::from_value(content).unwrap();
        store.add("shard".into(), content, vec![writer.finish().unwrap()]).unwrap();
        let shard = &store.shards().unwrap()[0];
        let file = &shard.files[0];
        let move_back =
            || std::fs::rename(store.path_of(file), store.pending_path(Shard::KIND, file)).unwrap();

        move_back();
        assert_eq!(store.read_rows::<TraceRow, _>(shard, Table::Traces).unwrap(), rows);
        move_back();
        store.verify(file).unwrap();
        move_back();
        store.verify_size(file).unwrap();
    }
}
