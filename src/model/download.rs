//! Downloading one file from the Hugging Face hub into the cache that its other clients use.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use cotlake_core::{Events, scratch};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError};
use indicatif::DecimalBytes;

/// How many times a download is tried if it breaks off or the hub does not answer.
const ATTEMPTS: u32 = 3;
/// The hub's rate limit counts requests over five minutes, so it lifts within this time.
const LONGEST_WAIT: Duration = Duration::from_secs(330);
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// The environment variables, with defaults in seconds, for the wait for a reply and for a download's next
/// bytes.
const TIMEOUTS: [(&str, f64); 2] = [("HF_HUB_ETAG_TIMEOUT", 10.0), ("HF_HUB_DOWNLOAD_TIMEOUT", 60.0)];
/// A download of at least this size is announced in a message, since a log shows no progress bar.
const LARGE_BYTES: u64 = 10 << 20;

/// A message from the download thread to the thread that waits for it.
enum Report {
    /// The hub has announced a file of this many bytes.
    Started(u64),
    /// This many bytes have arrived so far.
    Reached(u64),
    Ended(Result<PathBuf, HFError>),
}

struct Reporter(Sender<Report>);

impl ProgressHandler for Reporter {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        let report = match event {
            DownloadEvent::Start { total_bytes, .. } => Report::Started(*total_bytes),
            DownloadEvent::Progress { files } => {
                Report::Reached(files.iter().map(|file| file.bytes_completed).sum())
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => Report::Reached(*bytes_completed),
            _ => return,
        };
        let _ = self.0.send(report);
    }
}

/// Whether offline mode is on, by the environment variables that `huggingface_hub` reads.
pub fn is_offline() -> bool {
    let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].iter().any(|name| std::env::var(name).is_ok_and(is_on))
}

/// Whether the hub answered that the file does not exist or that access is denied, so a retry cannot help.
pub fn is_refusal(error: &HFError) -> bool {
    use HFError::{AuthRequired, EntryNotFound, Forbidden, RepoNotFound, RevisionNotFound};
    matches!(
        error,
        AuthRequired { .. }
            | Forbidden { .. }
            | RepoNotFound { .. }
            | RevisionNotFound { .. }
            | EntryNotFound { .. }
    )
}

/// Moves every finished file under `from` to the same relative path under `to`. Blobs move before the
/// snapshot links to them, and `refs` last, so that other clients never see a dangling reference.
fn merge(from: &Path, to: &Path) -> std::io::Result<()> {
    let mut entries = std::fs::read_dir(from)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(|entry| (entry.file_name() == "refs", entry.file_name()));
    std::fs::create_dir_all(to)?;
    for entry in entries {
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            merge(&entry.path(), &target)?;
        } else if target.extension().is_none_or(|ending| ending != "incomplete") {
            std::fs::rename(entry.path(), target)?;
        }
    }
    Ok(())
}

/// A file of a model's repository at a revision.
#[derive(Clone)]
pub struct HubFile {
    /// The repository, as `OWNER/NAME`.
    pub model: String,
    pub revision: String,
    pub name: String,
    pub events: Events,
}

impl HubFile {
    fn request(&self, cache: &Path, reporter: Option<Reporter>) -> Result<PathBuf, HFError> {
        let (owner, model) = hf_hub::split_id(&self.model);
        let repository =
            HFClient::builder().cache_dir(cache).retry_max_attempts(2).build_sync()?.model(owner, model);
        let request = repository.download_file().filename(&self.name).revision(&self.revision);
        match reporter {
            Some(reporter) => request.progress(reporter).send(),
            None => request.local_files_only(true).send(),
        }
    }

    /// The cache's copy, with no request to the hub.
    pub fn cached(&self) -> Result<PathBuf, HFError> {
        self.request(&hf_hub::resolve_cache_dir(), None)
    }

    /// Downloads into `cache` on a separate thread, so that a stalled download can time out: `hf-hub` has no
    /// time-out. Sets `size` to the file size that the hub announces.
    fn watched(&self, cache: &Path, size: &mut Option<u64>) -> Result<PathBuf, HFError> {
        let ((sender, reports), file, cache) = (channel(), self.clone(), cache.to_owned());
        std::thread::spawn(move || {
            sender.send(Report::Ended(file.request(&cache, Some(Reporter(sender.clone())))))
        });
        let task = self.events.task();
        loop {
            let (variable, default) = TIMEOUTS[usize::from(size.is_some())];
            let seconds =
                std::env::var(variable).ok().and_then(|seconds| seconds.parse().ok()).unwrap_or(default);
            match reports.recv_timeout(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)) {
                Ok(Report::Started(bytes)) => {
                    if bytes >= LARGE_BYTES {
                        self.events.note(format!("Fetching {}, {}", self.name, DecimalBytes(bytes)));
                    }
                    *size = Some(bytes);
                }
                Ok(Report::Reached(bytes)) => {
                    let total = size.unwrap_or(0).max(1);
                    let label = format!("{}: {}/{}", self.name, DecimalBytes(bytes), DecimalBytes(total));
                    task.advance(&label, bytes as f64 / total as f64)
                        .map_err(|error| HFError::Other(error.to_string()))?;
                }
                Ok(Report::Ended(outcome)) => break outcome,
                Err(RecvTimeoutError::Timeout) => {
                    break Err(HFError::Other(format!("the hub sent nothing for {seconds} s ({variable})")));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    break Err(HFError::Other("the download broke off".into()));
                }
            }
        }
    }

    /// Tries one download, into a private cache. `hf-hub` keeps whatever a server sends, even an error page,
    /// and needs a file lock to keep two jobs apart. So a file moves to the shared cache only after its size
    /// is checked.
    fn attempt(&self, size: &mut Option<u64>) -> Result<PathBuf, HFError> {
        let (shared, folder) =
            (hf_hub::resolve_cache_dir(), format!("models--{}", self.model.replace('/', "--")));
        // Other hub clients ignore `.locks` when they scan the cache.
        std::fs::create_dir_all(shared.join(".locks"))?;
        let own = scratch::folder(&shared.join(".locks"))?;
        let blobs = own.path().join(&folder).join("blobs");
        std::fs::create_dir_all(&blobs)?;
        // Linking the cached blobs avoids downloading again a file that an earlier commit also had.
        for blob in std::fs::read_dir(shared.join(&folder).join("blobs")).into_iter().flatten().flatten() {
            if blob.path().extension().is_none() {
                let _ = std::fs::hard_link(blob.path(), blobs.join(blob.file_name()));
            }
        }
        let path = self.watched(own.path(), size)?;
        let (found, announced) = (path.metadata()?.len(), size.unwrap_or(0));
        if announced > 0 && found != announced {
            return Err(HFError::Other(format!("{found} bytes came in place of {announced}")));
        }
        merge(&own.path().join(&folder), &shared.join(&folder))?;
        Ok(shared.join(path.strip_prefix(own.path()).unwrap_or(&path)))
    }

    /// Downloads the file, with a single attempt.
    pub fn fetch_once(&self) -> Result<PathBuf, HFError> {
        self.attempt(&mut None)
    }

    /// Downloads the file. Waits out a rate limit, and retries other failures unless the hub refused the
    /// file.
    pub fn fetch(&self) -> Result<PathBuf, HFError> {
        let Self { name, events, .. } = self;
        let (mut failures, mut waited) = (0, Duration::ZERO);
        loop {
            let mut size = None;
            let wait = match self.attempt(&mut size) {
                Err(HFError::RateLimited { retry_after, .. }) if waited < LONGEST_WAIT => {
                    let wait = retry_after.unwrap_or(waited).clamp(FIRST_WAIT, LONGEST_WAIT);
                    events.warn(format!(
                        "the hub limits its requests; asking for {name} again in {} s",
                        wait.as_secs()
                    ));
                    waited += wait;
                    wait
                }
                Err(error)
                    if failures + 1 < ATTEMPTS
                        && (size.is_some() || !is_refusal(&error))
                        && events.check_cancelled().is_ok() =>
                {
                    events.warn(format!("fetching {name} broke off, and is begun again: {error}"));
                    failures += 1;
                    FIRST_WAIT * failures
                }
                outcome => return outcome,
            };
            std::thread::sleep(wait);
        }
    }
}
