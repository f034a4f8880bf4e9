//! Inputs named by URL. Each is fetched once, and then read from the cache.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cotlake_core::{Events, cache, hash};

/// The longest wait for the next bytes.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The download URL for a source of the form `hf://datasets/OWNER/NAME[@REVISION]/PATH`.
fn hub_address(source: &str) -> Result<String> {
    let parts: Vec<&str> = source.trim_start_matches("hf://").splitn(4, '/').collect();
    let ["datasets", owner, name, path] = parts[..] else {
        bail!("{source} must name one file, as hf://datasets/OWNER/NAME[@REVISION]/PATH");
    };
    let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
    let endpoint = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    Ok(format!("{}/datasets/{owner}/{name}/resolve/{revision}/{path}", endpoint.trim_end_matches('/')))
}

fn hub_token() -> Option<String> {
    let saved = || std::fs::read_to_string(hf_hub::hf_home().join("token")).ok();
    let token = std::env::var("HF_TOKEN").ok().or_else(saved)?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

/// Returns the path of a URL's cached copy, and downloads it first if there is none.
pub fn fetch(source: &str, events: &Events) -> Result<PathBuf> {
    let on_hub = source.starts_with("hf://");
    let address = if on_hub { hub_address(source)? } else { source.to_owned() };
    let folder = cache::folder("inputs")?;
    let ending = super::file::split_ending(address.split(['?', '#']).next().unwrap_or_default()).1;
    let path = folder.join(hash::fingerprint(&address)).with_extension(ending.unwrap_or_default());
    if path.exists() {
        return Ok(path);
    }
    events.note(format!("Fetching {source}, once, into {}", path.display()));
    let download = || -> Result<()> {
        let mut request = reqwest::blocking::Client::builder().timeout(TIMEOUT).build()?.get(&address);
        if let Some(token) = hub_token().filter(|_| on_hub) {
            request = request.bearer_auth(token);
        }
        let mut response = request.send()?.error_for_status()?;
        let kind = response.headers().get(reqwest::header::CONTENT_TYPE);
        if kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html")) {
            bail!("it is a web page, not the raw file");
        }
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        std::io::copy(&mut response, &mut file)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        Ok(())
    };
    download().with_context(|| format!("cannot fetch {source}; check the address, or name a local copy"))?;
    Ok(path)
}
