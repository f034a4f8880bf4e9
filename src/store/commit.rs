//! Commits: the small files that make table files part of the store.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Table;

pub(super) const FOLDER: &str = "commits";

/// A committed file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredFile {
    /// The table, which is also its folder.
    pub table: Table,
    /// Its name in that folder.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// Its number of rows.
    pub rows: usize,
    /// The 128-bit XXH3 hash of its bytes.
    pub checksum: String,
}

/// Files that were added together, and what they hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit<C> {
    /// The stem of the commit's file, and of its table files.
    pub name: String,
    /// What the files hold.
    #[serde(flatten)]
    pub content: C,
    /// The files.
    pub files: Vec<StoredFile>,
}

/// A kind of commit.
pub trait Content: Serialize + DeserializeOwned + Send {
    /// Its folder below `commits/`.
    const KIND: &str;
}

/// The traces of a range of a data set's questions, in the order of their hashes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shard {
    /// The data set.
    pub dataset: String,
    /// The rank of the first question.
    pub start: usize,
    /// The rank after the last question's.
    pub end: usize,
    /// The version of the grader that its rows are from; 0 for the first release's.
    #[serde(default)]
    pub grader: u32,
    /// How many of the store's gradings its rows have had.
    #[serde(default)]
    pub gradings: usize,
    /// What the input gave for the traces that those have corrected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncorrected: Vec<Uncorrected>,
}

impl Content for Shard {
    const KIND: &str = "shards";
}

/// What one run of `measure` has found for the traces of one shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measured {
    /// The table that the run fills.
    pub measure: Table,
    /// The run.
    pub run: String,
    /// The name of the shard's commit.
    pub shard: String,
}

impl Content for Measured {
    const KIND: &str = "measured";
}

/// One run of `train ebrm` on one task with one seed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EbrmRun {
    /// The run.
    pub run: String,
    /// The flags that decide its rows, by name.
    pub settings: serde_json::Value,
    /// The file of its weights, from the store's folder.
    pub weights_file: String,
    /// That file's fingerprint.
    pub weights: String,
}

impl Content for EbrmRun {
    const KIND: &str = "planned";
}

/// What `features` has computed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Derived {
    /// A fingerprint of how it was computed, and from which files.
    pub fingerprint: String,
}

impl Content for Derived {
    const KIND: &str = "derived";
}

/// Whether no name leads out of its folder. Stores are passed around, and these names are used to delete files.
pub(super) fn has_plain_names(commit: &str, files: &[StoredFile]) -> bool {
    let is_plain = |name: &str| Path::new(name).file_name().is_some_and(|last| last == name);
    is_plain(commit) && files.iter().all(|file| is_plain(&file.name))
}

impl<C> Commit<C> {
    /// The number of rows that the commit adds to a table.
    pub fn rows(&self, table: Table) -> usize {
        self.files.iter().filter(|file| file.table == table).map(|file| file.rows).sum()
    }
}

/// What a trace's input gave, before a correction replaced it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Uncorrected {
    /// The trace.
    pub trace_id: i64,
    /// Its gold answer in the input.
    pub gold: Option<String>,
    /// The answers that were accepted in its place.
    pub accepted: Vec<String>,
    /// Its label in the input.
    pub label: Option<bool>,
}
