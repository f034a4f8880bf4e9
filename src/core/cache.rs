//! The folder for what can be fetched or rebuilt: the runtime, converted models and downloads.

use std::path::PathBuf;

use anyhow::{Context, Result};

/// Returns the cache's subfolder `name`, and creates it if it is missing.
pub fn folder(name: &str) -> Result<PathBuf> {
    let root = match std::env::var_os("COTLAKE_CACHE").filter(|root| !root.is_empty()) {
        Some(root) => PathBuf::from(root),
        None => dirs::cache_dir()
            .context("this account has no cache folder; name one in COTLAKE_CACHE")?
            .join("cotlake"),
    };
    let folder = root.join(name);
    std::fs::create_dir_all(&folder).with_context(|| {
        format!("cannot create {}; name a writable folder in COTLAKE_CACHE", folder.display())
    })?;
    Ok(folder)
}
