//! Files from the Hugging Face hub, through the cache that its other clients use.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use cotlake_core::Events;
use hf_hub::HFError;

use crate::download::{HubFile, is_offline, is_refusal};

/// One commit of a model's repository.
pub struct Snapshot {
    /// The request for `config.json`, on which the requests for the other files are based.
    request: HubFile,
    /// Whether only the cache is read, because offline mode is on or the hub has failed.
    is_offline: bool,
    /// The commit's hash.
    pub commit: String,
    /// The folder of its cached files.
    pub folder: PathBuf,
}

/// The path of a model's `config.json`, and whether it is a cached copy that the hub has not confirmed.
fn config(file: &HubFile) -> Result<(PathBuf, bool), HFError> {
    let is_commit = file.revision.len() == 40 && file.revision.bytes().all(|byte| byte.is_ascii_hexdigit());
    match file.cached() {
        cached if is_offline() => cached.map(|path| (path, true)),
        Ok(path) if is_commit => Ok((path, false)),
        Ok(path) => match file.fetch_once() {
            Err(error) if !is_refusal(&error) => {
                file.events
                    .warn(format!("the hub failed, so the cached copy of {} is used: {error}", file.model));
                Ok((path, true))
            }
            outcome => outcome.map(|path| (path, false)),
        },
        Err(_) => file.fetch().map(|path| (path, false)),
    }
}

impl Snapshot {
    /// Finds the model `name` at a commit, branch or tag, or else at the head of its main branch.
    pub fn find(name: &str, commit: Option<&str>, events: &Events) -> Result<Self> {
        let revision = commit.unwrap_or("main");
        let file = HubFile {
            model: name.to_owned(),
            revision: revision.to_owned(),
            name: "config.json".into(),
            events: events.clone(),
        };
        let (config, is_offline) = config(&file).map_err(|error| match error {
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
        Ok(Self { request: file, is_offline, commit, folder })
    }

    /// A file of this commit, fetched if need be; `None` if the repository has no such file.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        let HubFile { model, events, .. } = &self.request;
        let is_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_inside, "{model} names the file {name}, which is not one of its own");
        let path = self.folder.join(name);
        if path.exists() {
            return Ok(Some(path));
        }
        // The hub cache marks a file that a commit lacks in `.no_exist`, so that a rerun needs no network.
        // `hf-hub` writes the marker only if the 404 names the commit, which a mirror's may not; so it is
        // written below too.
        let absent =
            self.folder.ancestors().nth(2).unwrap_or(&self.folder).join(".no_exist").join(&self.commit);
        if absent.join(name).exists() {
            return Ok(None);
        }
        let file = HubFile { revision: self.commit.clone(), name: name.to_owned(), ..self.request.clone() };
        match if self.is_offline { file.cached() } else { file.fetch() } {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => {
                let _ = std::fs::create_dir_all(&absent).and_then(|()| std::fs::write(absent.join(name), ""));
                Ok(None)
            }
            // Another client may have filled the cache without ever asking for this file.
            Err(HFError::LocalEntryNotFound { .. }) if self.is_offline => {
                if ["tokenizer", "chat_template", "generation"].iter().any(|start| name.starts_with(*start)) {
                    events.warn(format!(
                        "offline, {name} is not in the hub's cache, so the model is taken to have none"
                    ));
                }
                Ok(None)
            }
            Err(error) => Err(error).with_context(|| {
                format!("cannot fetch {name} of {model}; check the connection and run again")
            }),
        }
    }
}
