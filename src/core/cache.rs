//! The folder for what can be fetched or rebuilt: the runtime, converted models and downloads.

use std::path::PathBuf;

use anyhow::{Context, Result};

/// Returns the cache's subfolder `name`, and creates it if it is missing.
pub fn folder(name: &str) -> Result<PathBuf> {
    let named = std::env::var_os("COTLAKE_CACHE").filter(|root| !root.is_empty()).map(PathBuf::from);
    let root = named.or_else(|| Some(dirs::cache_dir()?.join("cotlake")));
    let folder = root.context("this account has no cache folder; name one in COTLAKE_CACHE")?.join(name);
    std::fs::create_dir_all(&folder).with_context(|| {
        format!("cannot create {}; name a writable folder in COTLAKE_CACHE", folder.display())
    })?;
    Ok(folder)
}
