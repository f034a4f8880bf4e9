//! Small files that appear whole or not at all, and survive a power cut.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::math::hash;

const SEAL: &str = "checksum";

/// The context of a failed write.
pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {} (free some space or fix the permissions, then run again)", path.display())
}

pub fn create_folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).with_context(|| cannot_write(path))
}

/// Makes a rename in `folder` durable. Some systems cannot sync a folder, and need not.
pub fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

fn write(path: &Path, bytes: &[u8], replace: bool) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    // Made with the usual permissions, so that colleagues can read the store.
    let mut sibling = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    sibling.as_file_mut().write_all(bytes)?;
    sibling.as_file().sync_all()?;
    match if replace { sibling.persist(path) } else { sibling.persist_noclobber(path) } {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => return Err(failure.error),
        _ => sync_folder(folder),
    }
    Ok(())
}

/// Writes or replaces a file.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    write(path, bytes, true).with_context(|| cannot_write(path))
}

/// Writes a file, unless another job has done so first.
pub fn create_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, &serde_json::to_vec_pretty(value)?, false).with_context(|| cannot_write(path))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let parse = || {
        let mut value: Value = serde_json::from_slice(&bytes)?;
        let seal = value.as_object_mut().and_then(|entries| entries.shift_remove(SEAL));
        ensure!(seal.is_none_or(|seal| seal == hash::fingerprint(value.to_string())), "its checksum differs");
        Ok(serde_json::from_value(value)?)
    };
    parse().map_err(|error| anyhow!("{} is damaged ({error}); restore it from a copy", path.display()))
}

/// An object with a checksum of its entries, which [`read_json`] verifies.
pub fn sealed(object: &impl Serialize) -> Result<Value> {
    let mut value = serde_json::to_value(object)?;
    value[SEAL] = hash::fingerprint(value.to_string()).into();
    Ok(value)
}

/// The files in a folder with an extension, in order. A missing folder has none.
pub fn list(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", folder.display()))?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let entry = entry?;
        // Copies made on macOS put a hidden twin beside each file.
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !hidden && entry.path().extension().is_some_and(|found| found == extension) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

/// Whether a folder can be taken: it is missing, or holds only the hidden files that a desktop leaves.
pub fn is_vacant(folder: &Path) -> bool {
    let hidden = |entry: std::fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
    std::fs::read_dir(folder).map_or(!folder.exists(), |entries| entries.flatten().all(hidden))
}

/// Removes a file if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error).with_context(|| cannot_write(path)),
        _ => Ok(()),
    }
}
