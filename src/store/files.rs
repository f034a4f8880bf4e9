//! File operations on a store, on a disk or on S3. Each file is written atomically, and survives a power cut.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use cotlake_core::cache;
use cotlake_core::hash::{self, Fingerprinter};
use object_store::PutMode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::NamedTempFile;
use url::Url;

use crate::bucket::{Object, is_remote};

const SEAL: &str = "checksum";

/// The error context for a failed write.
pub fn cannot_write(path: &Path) -> String {
    let remedy =
        if is_remote(path) { "" } else { " (free some space or fix the permissions, then run again)" };
    format!("cannot write {}{remedy}", path.display())
}

/// The error context for a failed read.
pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Turns a "not found" error into `None`.
pub fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Refuses a URL, which would otherwise become a folder with a strange name.
pub fn require_local(path: &Path) -> Result<()> {
    ensure!(
        !path.to_string_lossy().contains("://"),
        "{} is not on this machine; only stores and reports can be elsewhere, as s3://BUCKET/FOLDER",
        path.display()
    );
    Ok(())
}

pub fn create_folder(path: &Path) -> Result<()> {
    if is_remote(path) {
        return Ok(());
    }
    require_local(path)?;
    std::fs::create_dir_all(path).with_context(|| cannot_write(path))
}

/// Makes a rename in `folder` durable. Some systems cannot sync a folder, and need not.
pub fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Writes a file atomically, and returns whether it did. Without `replace`, an existing file is kept.
fn write(path: &Path, bytes: &[u8], replace: bool) -> Result<bool> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create_folder(folder)?;
    let write = || {
        if let Some(object) = Object::at(path)? {
            return object.write(bytes.to_vec(), if replace { PutMode::Overwrite } else { PutMode::Create });
        }
        // A temporary file is private by default. This one gets the usual permissions, so that colleagues can
        // read the store.
        let mut sibling = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        sibling.as_file_mut().write_all(bytes)?;
        sibling.as_file().sync_all()?;
        if replace { sibling.persist(path) } else { sibling.persist_noclobber(path) }?;
        sync_folder(folder);
        Ok(())
    };
    match write() {
        Err(error) if !replace && error.kind() == ErrorKind::AlreadyExists => Ok(false),
        outcome => outcome.map(|()| true).with_context(|| cannot_write(path)),
    }
}

/// Writes or replaces a small file.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    write(path, bytes, true).map(drop)
}

/// Writes a small file, unless another job has done so first. Returns whether this call wrote the file.
pub fn create(path: &Path, bytes: &[u8]) -> Result<bool> {
    write(path, bytes, false)
}

/// Writes `value` as JSON with a checksum (see [`sealed`]), unless the file already exists.
pub fn create_json(path: &Path, value: &impl Serialize) -> Result<()> {
    create(path, &sealed_bytes(value)?).map(drop)
}

/// The indented JSON text of `value`, with a checksum (see [`sealed`]).
pub fn sealed_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec_pretty(&sealed(value)?)?)
}

/// The bytes of a small file, if it is there.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let read = || Object::at(path)?.map_or_else(|| std::fs::read(path), Object::read);
    if_found(read()).with_context(|| cannot_read(path))
}

/// Parses the bytes of a JSON file, and verifies the checksum that [`sealed`] added, if there is one.
pub fn parse<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    let parse = || {
        let mut value: Value = serde_json::from_slice(bytes)?;
        let seal = value.as_object_mut().and_then(|entries| entries.shift_remove(SEAL));
        ensure!(seal.is_none_or(|seal| seal == hash::fingerprint(value.to_string())), "its checksum differs");
        Ok(serde_json::from_value(value)?)
    };
    parse().map_err(|error| anyhow!("{} is damaged ({error}); restore it from a copy", path.display()))
}

/// Reads and parses a JSON file; `None` if the file does not exist.
pub fn find_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    read(path)?.map(|bytes| parse(path, &bytes)).transpose()
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    find_json(path)?.with_context(|| format!("{} is missing", path.display()))
}

/// Parses the JSON files in a folder, in the order of their names. A file that another job removes meanwhile
/// is skipped.
pub fn read_all<T: DeserializeOwned>(folder: &Path) -> Result<Vec<T>> {
    list(folder, "json")?.iter().filter_map(|path| find_json(path).transpose()).collect()
}

/// Serialises `object` as JSON, and adds a checksum of its entries, which [`parse`] verifies.
pub fn sealed(object: &impl Serialize) -> Result<Value> {
    let mut value = serde_json::to_value(object)?;
    value[SEAL] = hash::fingerprint(value.to_string()).into();
    Ok(value)
}

/// A file's size and the time of its last change, if it is there.
pub fn stat(path: &Path) -> Result<Option<(u64, SystemTime)>> {
    let stat = || match Object::at(path)? {
        Some(object) => object.head().map(|head| (head.bytes, head.modified)),
        None => path.metadata().and_then(|found| Ok((found.len(), found.modified()?))),
    };
    if_found(stat()).with_context(|| cannot_read(path))
}

pub fn exists(path: &Path) -> Result<bool> {
    Ok(stat(path)?.is_some())
}

/// The fingerprint of a file's bytes, if it is there.
pub fn checksum(path: &Path) -> Result<Option<String>> {
    let checksum = || match Object::at(path)? {
        Some(object) => Ok(object.download(Fingerprinter::default())?.finish()),
        None => hash::of_file(path),
    };
    if_found(checksum()).with_context(|| cannot_read(path))
}

/// A local file with the contents of a store's file, which may be on S3.
pub enum Local {
    /// The file itself, which was already local.
    Own(PathBuf),
    /// A temporary download, which is deleted when this value is dropped.
    Copy(NamedTempFile),
}

impl Local {
    /// Downloads the file if it is on S3.
    pub fn of(path: &Path) -> Result<Self> {
        let Some(object) = Object::at(path)? else { return Ok(Self::Own(path.to_owned())) };
        let copy = NamedTempFile::new_in(cache::folder("fetched")?)?;
        object.download(copy).map(Self::Copy).with_context(|| cannot_read(path))
    }

    /// The path of the local file.
    pub fn path(&self) -> &Path {
        match self {
            Self::Own(path) => path,
            Self::Copy(copy) => copy.path(),
        }
    }
}

/// The URL of a file or a folder. In a URL, unlike in a path, DataFusion does not take `*` and `[` for a
/// glob.
pub fn url(path: &Path) -> Result<Url> {
    if let Some(object) = Object::at(path)? {
        return Ok(object.url()?);
    }
    let whole = path.canonicalize().with_context(|| format!("{}; check the path", cannot_read(path)))?;
    Url::from_file_path(whole).map_err(|()| anyhow!("{} has no URL", path.display()))
}

/// The files and folders in a folder, in order. A missing folder has none.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let names = || match Object::at(folder)? {
        Some(object) => object.children(),
        None => if_found(std::fs::read_dir(folder))?
            .into_iter()
            .flatten()
            .map(|entry| Ok(entry?.file_name().into()))
            .collect(),
    };
    let mut names = names().with_context(|| cannot_read(folder))?;
    // Hidden files are skipped: file managers leave them, and macOS adds a `._` file beside each copied file.
    names.retain(|name| !name.as_os_str().as_encoded_bytes().starts_with(b"."));
    names.sort();
    Ok(names.into_iter().map(|name| folder.join(name)).collect())
}

/// The files in a folder that have this extension, in order.
pub fn list(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths = entries(folder)?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    Ok(paths)
}

/// Whether a folder is empty or missing, so that a trained model can be written to it. A URL is an error.
pub fn is_empty_dir(folder: &Path) -> Result<bool> {
    require_local(folder).context("name a folder with --out")?;
    Ok(entries(folder).is_ok_and(|entries| entries.is_empty()))
}

/// Moves a file within a store.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    to.parent().map_or(Ok(()), create_folder)?;
    let Some(target) = Object::at(to)? else {
        return std::fs::rename(from, to).with_context(|| cannot_write(to));
    };
    // The file is downloaded and uploaded again, since S3's copy request is limited to 5 GB.
    target.upload(File::open(Local::of(from)?.path())?).with_context(|| cannot_write(to))?;
    remove(from)
}

/// Removes a file if it is there.
pub fn remove(path: &Path) -> Result<()> {
    let remove = || Object::at(path)?.map_or_else(|| std::fs::remove_file(path), Object::remove);
    if_found(remove()).map(drop).with_context(|| cannot_write(path))
}
