//! Files from the Hugging Face hub, through the cache that its other clients use.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::{DecimalBytes, ProgressBar};

use crate::terminal;

/// One commit of a model's repository.
pub struct Snapshot {
    repository: HFRepositorySync<RepoTypeModel>,
    /// The commit's hash.
    pub commit: String,
    /// The folder of its cached files.
    pub folder: PathBuf,
}

/// A download that breaks off is begun again so often.
const ATTEMPTS: usize = 3;
/// A file of this size is announced, since a log shows no bar.
const LARGE_BYTES: u64 = 10 << 20;

/// Shows a download, and keeps the size that the hub gave for the file.
struct Meter(ProgressBar, Arc<AtomicU64>);

impl ProgressHandler for Meter {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            &ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                if total_bytes >= LARGE_BYTES {
                    terminal::note(format!("Fetching {}, {}", self.0.message(), DecimalBytes(total_bytes)));
                }
                self.0.set_length(total_bytes);
                self.1.store(total_bytes, Ordering::Relaxed);
            }
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed));
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, .. }) => {
                self.0.set_position(*bytes_completed);
            }
            _ => {}
        }
    }
}

/// As the hub's other clients read these variables.
fn is_offline() -> bool {
    let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].iter().any(|name| std::env::var(name).is_ok_and(is_on))
}

/// One attempt, and whether it got as far as the file's contents.
fn attempt(
    repository: &HFRepositorySync<RepoTypeModel>,
    file: &str,
    revision: &str,
) -> (Result<PathBuf, HFError>, bool) {
    let bar =
        terminal::bar(0, "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left").with_message(file.to_owned());
    let size = Arc::new(AtomicU64::new(0));
    let request = repository.download_file().filename(file).revision(revision).local_files_only(is_offline());
    let path = request.progress(Meter(bar.clone(), size.clone())).send();
    bar.finish_and_clear();
    let size = size.load(Ordering::Relaxed);
    // The client caches whatever a server sends, even an error page or a file that ends early.
    let checked = |path: PathBuf| match std::fs::metadata(&path)?.len() {
        found if size > 0 && found != size => {
            std::fs::remove_file(path.canonicalize()?)?;
            let _ = std::fs::remove_file(path);
            Err(HFError::Other(format!("{found} bytes came in place of {size}")))
        }
        _ => Ok(path),
    };
    (path.and_then(checked), size > 0)
}

fn download(
    repository: &HFRepositorySync<RepoTypeModel>,
    file: &str,
    revision: &str,
) -> Result<PathBuf, HFError> {
    for _ in 1..ATTEMPTS {
        match attempt(repository, file, revision) {
            (Err(error), true) => {
                terminal::warn(format!("fetching {file} broke off, and is begun again: {error}"))
            }
            (outcome, _) => return outcome,
        }
    }
    attempt(repository, file, revision).0
}

impl Snapshot {
    /// Finds the model `name` at a commit, branch or tag, or else at the head of its main branch.
    pub fn find(name: &str, commit: Option<&str>) -> Result<Self> {
        let (owner, model) = hf_hub::split_id(name);
        let repository = HFClientSync::new()?.model(owner, model);
        let revision = commit.unwrap_or("main");
        let config = download(&repository, "config.json", revision).map_err(|error| match error {
            HFError::AuthRequired { .. } | HFError::Forbidden { .. } => anyhow!(
                "the model '{name}' is neither a folder nor open to you on the hub; check the name, \
                 and if it is gated accept its terms there and set HF_TOKEN"
            ),
            HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } | HFError::EntryNotFound { .. } => anyhow!(
                "the model '{name}' is neither a folder nor on the hub with a config.json at the revision '{revision}'; \
                 check both, and set HF_TOKEN if it is private"
            ),
            _ if is_offline() => anyhow!(
                "the model '{name}' is neither a folder nor in the hub's cache at the revision '{revision}'; unset HF_HUB_OFFLINE to fetch it"
            ),
            other => anyhow!("the model '{name}' is not a folder, and fetching it failed; check the connection: {other}"),
        })?;
        let folder = config.parent().context("the hub's cache has no folder for the model")?.to_owned();
        let commit = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { repository, commit, folder })
    }

    /// A file of this commit, fetched if need be; `None` if the repository has no such file.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        let is_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(
            is_inside,
            "{} names the file {name}, which is not one of its own",
            self.repository.repo_path()
        );
        let path = self.folder.join(name);
        if path.exists() {
            return Ok(Some(path));
        }
        // The cache's own way to remember that a commit lacks a file, so that a rerun needs no network.
        // The client writes it only if the server's refusal names the commit, and mirrors' may not.
        let absent =
            self.folder.ancestors().nth(2).unwrap_or(&self.folder).join(".no_exist").join(&self.commit);
        if absent.join(name).exists() {
            return Ok(None);
        }
        match download(&self.repository, name, &self.commit) {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => {
                let _ = std::fs::create_dir_all(&absent).and_then(|()| std::fs::write(absent.join(name), ""));
                Ok(None)
            }
            // Another client may have filled the cache without ever asking for this file.
            Err(HFError::LocalEntryNotFound { .. }) if is_offline() => {
                if name.starts_with("tokenizer")
                    || name.starts_with("chat_template")
                    || name.starts_with("generation")
                {
                    terminal::warn(format!(
                        "offline, {name} is not in the hub's cache, so the model is taken to have none"
                    ));
                }
                Ok(None)
            }
            Err(error) => Err(error).with_context(|| {
                format!(
                    "cannot fetch {name} of {}; check the connection and run again",
                    self.repository.repo_path()
                )
            }),
        }
    }
}
