//! Commits: the small JSON files that make Parquet files part of the store.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Table;

pub(super) const FOLDER: &str = "commits";

/// A committed file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredFile {
    /// The file's table, whose name is also the name of the file's folder.
    pub table: Table,
    /// The file's name within the table's folder.
    pub name: String,
    /// The file's size.
    pub bytes: u64,
    /// The number of rows in the file.
    pub rows: usize,
    /// The 128-bit XXH3 hash of the file's bytes.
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
    /// The subfolder of `commits/` that holds the commits of this kind.
    const KIND: &str;
}

/// A shard: the traces of a range of a data set's questions. Questions are ranked by their hashes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shard {
    /// The data set.
    pub dataset: String,
    /// The rank of the first question.
    pub start: usize,
    /// One more than the rank of the last question.
    pub end: usize,
    /// The version of the grader that graded the shard's rows; 0 for the first release's grader.
    #[serde(default)]
    pub grader: u32,
    /// How many of the store's gradings (runs of `cotlake grade`) have been applied to the shard's rows.
    #[serde(default)]
    pub gradings: usize,
    /// The input's original gold answers and labels, for the traces in which a grading has corrected them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncorrected: Vec<Uncorrected>,
}

impl Content for Shard {
    const KIND: &str = "shards";
}

/// The content of a commit that holds the rows of one run of `measure` for one shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measured {
    /// The table that the run fills.
    pub measure: Table,
    /// The run's name.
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
    /// The run's name.
    pub run: String,
    /// The flags that affect the run's rows, by name.
    pub settings: serde_json::Value,
    /// The path of the run's weights file, relative to the store's folder.
    pub weights_file: String,
    /// The fingerprint of the weights file.
    pub weights: String,
}

impl Content for EbrmRun {
    const KIND: &str = "planned";
}

/// The content of a commit that holds a table which `features` computed from other tables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Derived {
    /// A fingerprint of how the table was computed, and from which files.
    pub fingerprint: String,
}

impl Content for Derived {
    const KIND: &str = "derived";
}

/// Whether the commit's name and its files' names are plain file names that cannot lead out of their folders.
/// A store may come from someone else, and these names are used to delete files.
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

/// A trace's gold answer and label as the input gave them, before `cotlake grade` corrected them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Uncorrected {
    /// The trace.
    pub trace_id: i64,
    /// The trace's gold answer in the input.
    pub gold: Option<String>,
    /// The spellings that were accepted in place of that gold answer.
    pub accepted: Vec<String>,
    /// The trace's correctness label in the input.
    pub label: Option<bool>,
}
