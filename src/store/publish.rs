//! Adding, replacing and removing commits, safely while other jobs do so too.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail};
use cotlake_core::hash;
use object_store::PutMode;

use crate::bucket::{Object, is_remote};
use crate::commit::Content;
use crate::{Commit, Derived, StagedFile, Store, StoredFile, files};

/// How many times a job tries to write a commit on S3 when other jobs keep changing that commit first.
const ATTEMPTS: usize = 8;

/// A random suffix that gives each version of a file a unique name.
pub(super) fn new_version() -> String {
    hash::fingerprint(rand::random::<u64>().to_le_bytes())[..12].to_owned()
}

impl Store {
    /// Adds a commit, unless another job has added one of that name first. Returns the content of the commit
    /// that is in the store afterwards.
    pub fn add<C: Content>(&self, name: String, content: C, staged: Vec<StagedFile>) -> Result<C> {
        Ok(self.publish(Commit { name, content, files: Vec::new() }, staged, false, |_| true)?.content)
    }

    /// Rewrites a commit. Each staged file replaces the commit's file in the same table.
    pub fn replace<C: Content>(&self, mut commit: Commit<C>, staged: Vec<StagedFile>) -> Result<Commit<C>> {
        commit.files.retain(|file| staged.iter().all(|new| new.file.table != file.table));
        let content = serde_json::to_value(&commit.content)?;
        let files = commit.files.iter().chain(staged.iter().map(|staged| &staged.file));
        let (checksums, kept) = (Vec::from_iter(files.map(|file| file.checksum.clone())), commit.files.len());
        // An identical, undamaged commit is kept, since the job that has just written it may be reading its
        // files.
        self.publish(commit, staged, true, |stored| {
            serde_json::to_value(&stored.content).is_ok_and(|own| own == content)
                && stored.files.iter().map(|file| &file.checksum).eq(&checksums)
                && self.are_sound(&stored.files[kept..])
        })
    }

    /// Commits a derived file, unless another job has just committed one with the same fingerprint. Returns
    /// the files of the commit that is in the store afterwards.
    pub fn derive(&self, name: String, fingerprint: String, staged: StagedFile) -> Result<Vec<StoredFile>> {
        let commit =
            Commit { name, content: Derived { fingerprint: fingerprint.clone() }, files: Vec::new() };
        let is_kept = |stored: &Commit<Derived>| {
            stored.content.fingerprint == fingerprint && self.are_sound(&stored.files)
        };
        Ok(self.publish(commit, vec![staged], true, is_kept)?.files)
    }

    fn are_sound(&self, files: &[StoredFile]) -> bool {
        files.iter().all(|file| matches!(self.fault(file, true), Ok(None)))
    }

    /// Writes a commit, unless one of that name exists and `is_kept` accepts it. `again` says that the commit
    /// may replace an earlier one, so its files get versioned names.
    ///
    /// On S3 each upload gets a unique name, and the commit is written only if the stored commit is unchanged
    /// since before the upload. The job whose write succeeds may remove all other versions that it listed
    /// before that write, since the conditional write of any job that uploaded one of them fails.
    fn publish<C: Content>(
        &self,
        mut commit: Commit<C>,
        staged: Vec<StagedFile>,
        again: bool,
        is_kept: impl Fn(&Commit<C>) -> bool,
    ) -> Result<Commit<C>> {
        if !is_remote(&self.root) {
            return self.publish_on_disk(commit, staged, again, is_kept);
        }
        let (own, kept) = (self.commit_path::<C>(&commit.name), commit.files.len());
        let object = |path: &Path| Object::at(path)?.context("not on S3");
        for _ in 0..ATTEMPTS {
            let before = files::if_found(object(&own)?.head()).with_context(|| files::cannot_read(&own))?;
            if before.is_some() && !again {
                return files::read_json(&own);
            }
            commit.files.truncate(kept);
            if before.is_some()
                && let Ok(Some(stored)) = files::find_json(&own)
                && is_kept(&stored)
            {
                return Ok(stored);
            }
            let (mut ours, mut others) = (Vec::new(), Vec::new());
            for StagedFile { path, file } in &staged {
                let mut file = file.clone();
                file.name = format!("{}.{}.parquet", commit.name, new_version());
                let target = self.path_of(&file);
                object(&target)?.upload(File::open(path)?).with_context(|| files::cannot_write(&target))?;
                let versions = self.versions(file.table, &commit.name)?;
                others.extend(versions.into_iter().filter(|path| *path != target));
                ours.push(target);
                commit.files.push(file);
            }
            let mode = before.map_or(PutMode::Create, |head| PutMode::Update(head.version));
            match object(&own)?.write(files::sealed_bytes(&commit)?, mode) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    // If a reply was lost, the retried request fails although the first try succeeded. So
                    // only the uploads that the stored commit does not name are removed.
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

    /// Removes the old files of a commit whose replacement was interrupted, which other Parquet tools would
    /// read. On S3 such files cannot be told from a running job's uploads, so they are left to
    /// `cotlake check --repair`.
    pub fn remove_superseded<C: Content>(&self, commit: &Commit<C>) -> Result<()> {
        if is_remote(&self.root) {
            return Ok(());
        }
        self.remove_replaced(C::KIND, &commit.name, &commit.files)
    }

    /// Removes a commit and its files. If the call is interrupted, a second call finishes the removal.
    pub fn remove<C: Content>(&self, commit: &Commit<C>) -> Result<()> {
        if !is_remote(&self.root) {
            return self.remove_on_disk(commit);
        }
        for file in &commit.files {
            self.versions(file.table, &commit.name)?.iter().try_for_each(|path| files::remove(path))?;
        }
        files::remove(&self.commit_path::<C>(&commit.name))
    }
}
