//! A file of an input, and the endings of those that are read.

use std::path::PathBuf;

/// The endings of the files that are read from a folder, before any `.gz` or `.zst`.
pub const EXTENSIONS: [&str; 9] =
    ["jsonl", "ndjson", "json", "csv", "tsv", "parquet", "arrow", "feather", "eval"];

/// A file to read, or a folder that holds one trace.
pub struct InputFile {
    /// Where it is.
    pub path: PathBuf,
    /// How messages name it.
    pub shown: String,
    /// Its path within the folder that was named, without its endings.
    pub label: String,
}

/// A name without `.gz` or `.zst`, split at a known ending.
pub fn split_ending(name: &str) -> (&str, Option<&'static str>) {
    let name = [".gz", ".zst", ".zstd"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
    let known = |(stem, ending): (_, &str)| {
        Some((stem, EXTENSIONS.into_iter().find(|known| ending.eq_ignore_ascii_case(known))?))
    };
    name.rsplit_once('.').and_then(known).map_or((name, None), |(stem, ending)| (stem, Some(ending)))
}
