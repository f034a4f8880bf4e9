//! Adding, replacing and removing commits, beside other jobs that do the same.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use object_store::PutMode;

use super::bucket::{Object, is_remote};
use super::commit::Content;
use super::{Commit, StagedFile, Store, files};
use crate::math::hash;

/// How often a job on S3 starts a commit again because another got there first.
const ATTEMPTS: usize = 8;

fn bytes_of<C: Content>(commit: &Commit<C>) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec_pretty(&files::sealed(commit)?)?)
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

impl Store {
    /// Keeps other jobs from committing until the result is dropped. S3 has no locks.
    pub(super) fn lock(&self) -> Result<Option<File>> {
        if is_remote(&self.root) {
            return Ok(None);
        }
        let path = self.root.join(".lock");
        let file = File::create(&path).with_context(|| files::cannot_write(&path))?;
        // Nor have some cluster file systems. Jobs with different parts need none.
        let _ = file.lock();
        Ok(Some(file))
    }

    /// Adds a commit, unless another job has added one of that name first. Gives what the store's holds.
    pub fn add<C: Content>(&self, name: String, content: C, staged: Vec<StagedFile>) -> Result<C> {
        Ok(self.publish(Commit { name, content, files: Vec::new() }, staged, false)?.content)
    }

    /// Writes a commit anew, with the staged files in place of its own in the same tables.
    pub fn replace<C: Content>(&self, mut commit: Commit<C>, staged: Vec<StagedFile>) -> Result<Commit<C>> {
        commit.files.retain(|file| staged.iter().all(|new| new.file.table != file.table));
        self.publish(commit, staged, true)
    }

    fn publish<C: Content>(
        &self,
        mut commit: Commit<C>,
        staged: Vec<StagedFile>,
        again: bool,
    ) -> Result<Commit<C>> {
        if is_remote(&self.root) {
            return self.publish_without_lock(commit, &staged, again);
        }
        let (_lock, own) = (self.lock()?, self.commit_path::<C>(&commit.name));
        if !again && let Some(first) = files::find_json(&own)? {
            return Ok(first);
        }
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
        files::write_atomically(&own, &bytes_of(&commit)?)?;
        for (folder, current) in folders.iter().filter(|_| again) {
            remove_versions(folder, &commit.name, Some(current))?;
        }
        Ok(commit)
    }

    /// On S3 each upload has a name that is never used again, and the commit is written only if it is
    /// unchanged since before the upload. So the winner may remove all other versions that it saw before
    /// it won: any job that uploaded one of them has lost.
    fn publish_without_lock<C: Content>(
        &self,
        mut commit: Commit<C>,
        staged: &[StagedFile],
        again: bool,
    ) -> Result<Commit<C>> {
        let (own, kept) = (self.commit_path::<C>(&commit.name), commit.files.len());
        let object = |path: &Path| Object::at(path)?.context("not on S3");
        for _ in 0..ATTEMPTS {
            let before = files::if_found(object(&own)?.head()).with_context(|| files::cannot_read(&own))?;
            if before.is_some() && !again {
                return files::read_json(&own);
            }
            commit.files.truncate(kept);
            // Another job may be reading the files that it has just written.
            if before.is_some()
                && let Ok(Some(stored)) = files::find_json(&own)
                && self.already_holds(&stored, &commit, staged)?
            {
                return Ok(stored);
            }
            let (mut ours, mut others) = (Vec::new(), Vec::new());
            for StagedFile { path, file } in staged {
                let mut file = file.clone();
                let version = hash::fingerprint(rand::random::<u64>().to_le_bytes());
                file.name = format!("{}.{}.parquet", commit.name, &version[..12]);
                let target = self.path_of(&file);
                object(&target)?.upload(File::open(path)?).with_context(|| files::cannot_write(&target))?;
                others.extend(
                    versions(&self.root.join(file.table.name()), &commit.name)?
                        .into_iter()
                        .filter(|path| *path != target),
                );
                ours.push(target);
                commit.files.push(file);
            }
            let (bytes, mode) =
                (bytes_of(&commit)?, before.map_or(PutMode::Create, |head| PutMode::Update(head.version)));
            match object(&own)?.write(bytes, mode) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    // A request that was repeated after a lost reply is refused because of its own first try.
                    let named = files::find_json::<Commit<C>>(&own)?.map_or(Vec::new(), |now| now.files);
                    ours.retain(|path| named.iter().all(|file| self.path_of(file) != *path));
                    ours.iter().try_for_each(|path| files::remove(path))?;
                }
                outcome => {
                    outcome.with_context(|| files::cannot_write(&own))?;
                    others.iter().try_for_each(|path| files::remove(path))?;
                    return Ok(commit);
                }
            }
        }
        bail!("other jobs keep changing {}; run the command again when they have ended", own.display())
    }

    /// Whether a stored commit is sound, and has the content and the very bytes that a new one would have.
    fn already_holds<C: Content>(
        &self,
        stored: &Commit<C>,
        new: &Commit<C>,
        staged: &[StagedFile],
    ) -> Result<bool> {
        let files = new.files.iter().chain(staged.iter().map(|staged| &staged.file));
        let is_same = serde_json::to_value(&stored.content)? == serde_json::to_value(&new.content)?
            && stored.files.iter().map(|file| &file.checksum).eq(files.map(|file| &file.checksum));
        Ok(is_same
            && stored
                .files
                .iter()
                .skip(new.files.len())
                .all(|file| matches!(self.fault(file, true), Ok(None))))
    }

    /// Removes what a job left behind that was stopped in the middle of replacing a commit. Other tools would read it.
    /// On S3 that cannot be told from a job at work, and is left to a repair.
    pub fn remove_superseded<C: Content>(&self, commit: &Commit<C>) -> Result<()> {
        for table in commit.files.iter().map(|file| file.table).filter(|_| !is_remote(&self.root)) {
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
