//! The record that `cotlake grade` leaves in a store.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::matching::Corrections;

/// One entry in a store's list of gradings. An entry with no files only reruns the current grader.
#[derive(Default, Serialize, Deserialize)]
pub struct Grading {
    /// If a pipeline made this grading, a fingerprint of its inputs, by which an unchanged rerun is skipped.
    pub pipeline: Option<String>,
    pub files: Vec<Corrections>,
    /// The traces whose stored label is removed, because it was only a harness's string-matching score.
    pub unlabelled: BTreeSet<i64>,
}
