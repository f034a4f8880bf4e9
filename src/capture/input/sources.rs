//! From what the user names (files, folders, globs, URLs) to the files to read.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cotlake_core::{Events, tasks};

use super::file::{EXTENSIONS, InputFile, split_ending};
use super::layouts::{anchors, batch};
use super::{Mapping, remote};

/// The metadata files that Hugging Face `datasets` saves beside the data.
const DATASETS_FILES: [&str; 4] =
    ["state.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json"];
/// The deepest nesting of folders that is followed. Anything deeper is assumed to be a loop of symlinks.
const MAX_DEPTH: usize = 32;

/// Whether a source is a URL.
pub fn is_remote(source: &str) -> bool {
    ["https://", "http://", "hf://"].iter().any(|scheme| source.starts_with(scheme))
}

/// Whether a source is on this machine's disks, and is neither a URL nor a built-in task.
pub fn is_path(source: &str) -> bool {
    !is_remote(source) && tasks::name(source).is_none()
}

fn is_glob(source: &str) -> bool {
    source.contains(['*', '?', '['])
}

/// Fails if the source is a plain path that does not exist, or an unknown built-in task.
pub fn require_present(source: &str) -> Result<()> {
    if tasks::name(source).is_some() {
        return tasks::rows(source).map(drop);
    }
    let may_exist = is_remote(source) || is_glob(source) || Path::new(source).exists();
    ensure!(may_exist, "{source} does not exist; check the path");
    Ok(())
}

/// The default name of a source's data set: the name of its task, file or folder.
pub fn default_name(source: &str) -> String {
    if let Some(task) = tasks::name(source) {
        return task.to_owned();
    }
    let source = if is_remote(source) { source.split(['?', '#']).next().unwrap_or(source) } else { source };
    let path = Path::new(source);
    let fixed =
        path.ancestors().find(|part| part.exists() || !is_glob(&part.to_string_lossy())).unwrap_or(path);
    let whole = || Path::new(".").join(fixed).canonicalize().ok()?.file_name().map(ToOwned::to_owned);
    let name = fixed.file_name().map(ToOwned::to_owned).or_else(whole).unwrap_or("input".into());
    split_ending(&name.to_string_lossy()).0.to_owned()
}

fn local(path: PathBuf, base: &Path) -> InputFile {
    let below = path.strip_prefix(base).ok().filter(|below| !below.as_os_str().is_empty());
    let label = below.map_or(path.file_name().unwrap_or_default(), Path::as_os_str);
    let label = label.to_string_lossy().replace('\\', "/");
    InputFile { shown: path.display().to_string(), label: split_ending(&label).0.to_owned(), path }
}

/// The files to read in some folders, and those that are passed over.
#[derive(Default)]
struct Listing {
    files: Vec<InputFile>,
    passed_over: Vec<String>,
}

/// Whether a file is metadata or a `map` cache in a folder that Hugging Face `datasets` saved, and so not
/// data.
fn describes_dataset(entry: &Path, name: &str) -> bool {
    let is_saved = || DATASETS_FILES[1..].iter().any(|marker| entry.with_file_name(marker).is_file());
    (DATASETS_FILES.contains(&name) || name.starts_with("cache-") && name.ends_with(".arrow")) && is_saved()
}

fn walk(path: &Path, base: &Path, depth: usize, listing: &mut Listing) -> Result<()> {
    if !path.is_dir() || anchors::is_trace_folder(path) {
        listing.files.push(local(path.to_owned(), base));
        return Ok(());
    }
    ensure!(depth < MAX_DEPTH, "{} is more than {MAX_DEPTH} folders deep; does a link loop?", path.display());
    let list =
        || std::fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>();
    let mut entries = list().with_context(|| format!("cannot read {}", path.display()))?;
    entries.sort();
    for entry in entries {
        let name = entry.file_name().unwrap_or_default().to_string_lossy();
        // Files that macOS leaves in a folder are skipped without a note to the user.
        if name.starts_with("._") || [".DS_Store", "__MACOSX"].contains(&&*name) {
            continue;
        }
        let is_readable = entry.is_dir() || split_ending(&name).1.is_some();
        if is_readable && !name.starts_with('.') && !describes_dataset(&entry, &name) {
            walk(&entry, base, depth + 1, listing)?;
        } else {
            listing.passed_over.push(entry.display().to_string());
        }
    }
    Ok(())
}

/// The files that the sources name, in order.
pub fn expand(sources: &[String], mapping: &Mapping, events: &Events) -> Result<Vec<InputFile>> {
    let mut listing = Listing::default();
    for source in sources {
        let (path, before) = (Path::new(source), listing.files.len());
        if is_remote(source) {
            let path = remote::fetch(source, events)?;
            listing.files.push(InputFile { path, shown: source.clone(), label: default_name(source) });
        } else if path.exists() {
            walk(path, path, 0, &mut listing)?;
        } else {
            require_present(source)?;
            let base = path.ancestors().find(|part| !is_glob(&part.to_string_lossy())).unwrap_or(path);
            let options =
                glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
            let matches = glob::glob_with(source, options);
            for found in matches.with_context(|| format!("{source} is not a valid pattern"))? {
                walk(&found?, base, 0, &mut listing)?;
            }
        }
        let passed_over = std::mem::take(&mut listing.passed_over).join(", ");
        ensure!(
            listing.files.len() > before,
            "{source} holds no file to read{}; one must end in .{}",
            if passed_over.is_empty() { passed_over } else { format!(", only {passed_over}") },
            EXTENSIONS.join(", .")
        );
        if !passed_over.is_empty() {
            mapping.note(format!(
                "Not read, by their names: {passed_over}; give any that holds rows as a source of its own"
            ));
        }
    }
    let mut files = listing.files;
    let mut seen = std::collections::HashSet::new();
    files.retain(|file| seen.insert(file.path.canonicalize().unwrap_or(file.path.clone())));
    if let [only] = &files[..]
        && let Some(requests) = batch::requests_beside(&only.path)
    {
        files.push(local(requests.clone(), &requests));
    }
    Ok(files)
}
