//! A job's private folder for files that are not committed yet. The folder is inside the store, or in the
//! local cache if the store is on S3.

use anyhow::{Context, Result};
use cotlake_core::{cache, scratch};

use crate::{Store, files, is_remote};

const FOLDER: &str = ".staging";

/// A staging folder. It is removed when this value is dropped, or by a later job if its own job is killed.
pub type Staging = tempfile::TempDir;

impl Store {
    /// Makes this job's folder, and clears those of dead jobs.
    pub fn staging(&self) -> Result<Staging> {
        let parent = if is_remote(&self.root) { cache::folder("staging")? } else { self.root.join(FOLDER) };
        files::create_folder(&parent)?;
        scratch::folder(&parent).with_context(|| files::cannot_write(&parent))
    }
}
