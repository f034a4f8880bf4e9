//! A job's private folder for unfinished files. If the job is killed, a later job removes the folder.
//!
//! No file lock is used to tell whether a folder's owner is still running, since locks often do not work
//! between the nodes of a cluster file system.

use std::io;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

/// The file that names the owner's machine and process.
const OWNER: &str = "owner";
const PREFIX: &str = ".tmp";
/// The folder of a job on another machine counts as abandoned once nothing in it has changed for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// Identifies this boot and PID namespace, within which process ids can be compared. `None` except on Linux.
fn machine() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot.trim(), std::fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

fn is_abandoned(folder: &Path) -> io::Result<bool> {
    let owner = std::fs::read_to_string(folder.join(OWNER)).unwrap_or_default();
    if let Some((owners_machine, process)) = owner.rsplit_once('\n')
        && machine().as_deref() == Some(owners_machine)
    {
        // /proc may hide other users' processes, which then look dead. That is harmless, since a user cannot
        // remove another user's folders.
        return Ok(!Path::new("/proc").join(process).try_exists()?);
    }
    let mut newest = folder.metadata()?.modified()?;
    for entry in std::fs::read_dir(folder)? {
        newest = newest.max(entry?.metadata()?.modified()?);
    }
    Ok(newest.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
}

/// Makes this job's folder in `parent`, and removes those of dead jobs.
pub fn folder(parent: &Path) -> io::Result<TempDir> {
    for entry in std::fs::read_dir(parent)?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && is_abandoned(&entry.path()).unwrap_or(false)
        {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
    let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
    let owner = format!("{}\n{}", machine().unwrap_or_default(), std::process::id());
    std::fs::write(folder.path().join(OWNER), owner)?;
    Ok(folder)
}
