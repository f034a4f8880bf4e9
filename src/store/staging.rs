//! A job's private folder for files that are not committed yet: inside the store, or for one on S3 in the cache.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::{Store, files, is_remote};
use crate::cache;

const FOLDER: &str = ".staging";
/// A job holds a lock on this file in its folder for as long as it lives.
const OWNER: &str = "owner";
/// A folder this young may belong to a job that has not taken its lock yet.
const GRACE: Duration = Duration::from_millis(200);

/// Removed when dropped, or by a later job if this one is killed.
pub struct Staging {
    _owner: File,
    folder: TempDir,
}

impl Staging {
    /// The folder.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn is_abandoned(folder: &Path) -> std::io::Result<bool> {
    let owner = File::options().write(true).open(folder.join(OWNER))?;
    let old = owner.metadata()?.modified()?.elapsed().is_ok_and(|age| age > GRACE);
    Ok(old && owner.try_lock().is_ok())
}

impl Store {
    /// Makes this job's folder, and clears those of dead jobs.
    pub fn staging(&self) -> Result<Staging> {
        let parent = if is_remote(&self.root) { cache::folder("staging")? } else { self.root.join(FOLDER) };
        files::create_folder(&parent)?;
        let create = || -> std::io::Result<Staging> {
            for entry in std::fs::read_dir(&parent)?.flatten() {
                if is_abandoned(&entry.path()).unwrap_or(false) {
                    let _ = std::fs::remove_dir_all(entry.path());
                }
            }
            let folder = TempDir::new_in(&parent)?;
            let owner = File::create(folder.path().join(OWNER))?;
            // Where there are no locks, no folder is ever taken for abandoned.
            let _ = owner.lock();
            Ok(Staging { _owner: owner, folder })
        };
        create().with_context(|| files::cannot_write(&parent))
    }
}
