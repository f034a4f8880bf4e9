//! The record that `cotlake grade` leaves in a store.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::matching::Corrections;

/// One entry in a store's list of gradings. One with no files only applies the current grader.
#[derive(Default, Serialize, Deserialize)]
pub struct Grading {
    /// For a pipeline's, a fingerprint of all that it follows from.
    pub pipeline: Option<String>,
    pub files: Vec<Corrections>,
    /// Traces whose input gave no label after all.
    pub unlabelled: BTreeSet<i64>,
}
