//! Checking files against their commits.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use cotlake_core::hash;

use crate::{EbrmRun, Local, Shard, Store, StoredFile, Table, files};

const REMEDY: &str = "restore it from a copy, or set its commit aside with `cotlake check --repair` and run again what made it";

/// The error for a file that another job replaced after a reader had listed it.
#[derive(Debug)]
pub struct Replaced(pub PathBuf);

impl std::fmt::Display for Replaced {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "another job has just replaced {}; run the command again", self.0.display())
    }
}

impl std::error::Error for Replaced {}

impl Store {
    /// Describes how a file differs from its commit; `None` if it does not. The checksum is compared only
    /// with `checksums`, and otherwise just the size.
    pub(super) fn fault(&self, file: &StoredFile, checksums: bool) -> Result<Option<String>> {
        let path = self.path_of(file);
        let mut found = files::stat(&path)?;
        if found.is_none() {
            // The job that committed the file may not have moved it out of `.pending` yet.
            let _ = self.finish_pending();
            found = files::stat(&path)?;
        }
        Ok(match found {
            None => Some("is missing".into()),
            Some((bytes, _)) if bytes != file.bytes => {
                Some(format!("is damaged: it has {bytes} bytes, not {}", file.bytes))
            }
            Some(_) => (checksums && files::checksum(&path)?.as_ref() != Some(&file.checksum))
                .then(|| "is damaged: its checksum differs".into()),
        })
    }

    fn require_sound(&self, file: &StoredFile, checksums: bool) -> Result<()> {
        let Some(fault) = self.fault(file, checksums)? else { return Ok(()) };
        if self.all_files().is_ok_and(|files| !files.contains(file)) {
            bail!(Replaced(self.path_of(file)));
        }
        bail!("{} {fault}; {REMEDY}", self.path_of(file).display())
    }

    /// Checks quickly that a file exists and has the size that its commit records.
    pub fn verify_size(&self, file: &StoredFile) -> Result<()> {
        self.require_sound(file, false)
    }

    /// Checks a file's size and checksum, which reads the whole file.
    pub fn verify(&self, file: &StoredFile) -> Result<()> {
        self.require_sound(file, true)
    }

    /// Returns a local file whose checksum has been verified. A file on S3 is downloaded once, both to verify
    /// and to read it.
    pub(super) fn fetch(&self, file: &StoredFile) -> Result<Local> {
        let path = self.path_of(file);
        let fetch = || {
            let local = Local::of(&path)?;
            let checksum = hash::of_file(local.path())?;
            ensure!(checksum == file.checksum, "it changed on its way; run the command again");
            Ok(local)
        };
        fetch().or_else(|_| {
            // This says what is wrong with the file, or moves it into place if its job has not yet done so.
            self.verify(file)?;
            fetch().map_err(|error| self.unreadable(file, error))
        })
    }

    /// The error for a file that could not be read. Another job may replace a file at any moment, also after it
    /// was verified, and that is [`Replaced`], on which callers try again.
    pub(super) fn unreadable(&self, file: &StoredFile, error: anyhow::Error) -> anyhow::Error {
        self.verify_size(file).err().unwrap_or_else(|| error.context(files::cannot_read(&self.path_of(file))))
    }

    /// Whether a file belongs to `hidden` or `logits` and was not modified after its commit. A query skips
    /// the checksum of such a file, since the query may read only a small part of it.
    pub fn is_large_and_untouched(&self, file: &StoredFile) -> bool {
        let modified = |path: PathBuf| Some(files::stat(&path).ok()??.1);
        let commit = || self.commit_path::<Shard>(file.name.split('.').next().unwrap_or_default());
        matches!(file.table, Table::Hidden | Table::Logits)
            && modified(self.path_of(file)) <= modified(commit())
    }

    /// Whether the weights file of an EBRM run exists and matches its recorded fingerprint.
    pub(super) fn has_weights(&self, run: &EbrmRun) -> Result<bool> {
        Ok(files::checksum(&self.root.join(&run.weights_file))?.as_ref() == Some(&run.weights))
    }

    /// Fails if the weights file of an EBRM run is missing or damaged.
    pub fn verify_weights(&self, run: &EbrmRun) -> Result<()> {
        let path = self.root.join(&run.weights_file);
        ensure!(self.has_weights(run)?, "{} is damaged or missing; {REMEDY}", path.display());
        Ok(())
    }

    /// The Parquet files in the tables' folders that no commit names.
    pub fn strays(&self) -> Result<Vec<PathBuf>> {
        let committed: HashSet<PathBuf> = self.all_files()?.iter().map(|file| self.path_of(file)).collect();
        let mut strays = Vec::new();
        for table in Table::ALL {
            strays.extend(files::list(&self.root.join(table.name()), "parquet")?);
        }
        strays.retain(|path| !committed.contains(path));
        Ok(strays)
    }
}
