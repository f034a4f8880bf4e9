//! One file of an input, and the file extensions that are read.

use std::path::PathBuf;

/// The endings of the files that are read from a folder, before any `.gz` or `.zst`.
pub const EXTENSIONS: [&str; 9] =
    ["jsonl", "ndjson", "json", "csv", "tsv", "parquet", "arrow", "feather", "eval"];

/// A file to read, or a folder that holds one trace.
pub struct InputFile {
    /// The local path; for a URL, the path of the cached copy.
    pub path: PathBuf,
    /// The name by which messages refer to the file.
    pub shown: String,
    /// The path relative to the folder that the user named, without extensions.
    pub label: String,
}

/// Splits a file name into its stem and one of [`EXTENSIONS`], after dropping any `.gz` or `.zst`.
pub fn split_ending(name: &str) -> (&str, Option<&'static str>) {
    let name = [".gz", ".zst", ".zstd"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
    let known = |(stem, ending): (_, &str)| {
        Some((stem, EXTENSIONS.into_iter().find(|known| ending.eq_ignore_ascii_case(known))?))
    };
    name.rsplit_once('.').and_then(known).map_or((name, None), |(stem, ending)| (stem, Some(ending)))
}
