//! Files from the Hugging Face hub, through the cache that its other clients use.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::ProgressBar;

use crate::terminal;

/// One commit of a model's repository.
pub struct Snapshot {
    repository: HFRepositorySync<RepoTypeModel>,
    /// The commit's hash.
    pub commit: String,
    /// The folder of its cached files.
    pub folder: PathBuf,
}

struct Meter(ProgressBar);

impl ProgressHandler for Meter {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                self.0.set_length(*total_bytes)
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

fn download(
    repository: &HFRepositorySync<RepoTypeModel>,
    file: &str,
    revision: &str,
) -> Result<PathBuf, HFError> {
    let offline = std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| !matches!(value.as_str(), "" | "0"));
    let bar =
        terminal::bar(0, "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left").with_message(file.to_owned());
    let request = repository.download_file().filename(file).revision(revision).local_files_only(offline);
    let path = request.progress(Meter(bar.clone())).send();
    bar.finish_and_clear();
    path
}

impl Snapshot {
    /// Finds the model `name` at a commit, or else at the head of its main branch.
    pub fn find(name: &str, commit: Option<&str>) -> Result<Self> {
        let (owner, model) = hf_hub::split_id(name);
        let repository = HFClientSync::new()?.model(owner, model);
        let config = download(&repository, "config.json", commit.unwrap_or("main")).map_err(|error| match error {
            HFError::RepoNotFound { .. }
            | HFError::AuthRequired { .. }
            | HFError::Forbidden { .. }
            | HFError::EntryNotFound { .. } => anyhow!(
                "the model '{name}' is neither a folder nor open to you on the hub; \
                 check the name, and set HF_TOKEN if it is gated"
            ),
            other => anyhow!("the model '{name}' is not a folder, and fetching it failed; check the connection: {other}"),
        })?;
        let folder = config.parent().context("the hub's cache has no folder for the model")?.to_owned();
        let commit = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { repository, commit, folder })
    }

    /// A file of this commit, fetched if need be; `None` if the repository has no such file.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>> {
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
            Err(error) => Err(error).with_context(|| {
                format!(
                    "cannot fetch {name} of {}; check the connection and run again",
                    self.repository.repo_path()
                )
            }),
        }
    }
}
