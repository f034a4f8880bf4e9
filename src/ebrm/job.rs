//! One run on one task with one seed.

use cotlake_core::hash;
use serde::Serialize;

use crate::puzzles::Puzzle;
use crate::settings::Settings;

#[derive(Clone, Copy, Serialize)]
pub struct Job<'a> {
    pub run: &'a str,
    #[serde(rename = "task")]
    pub puzzle: Puzzle,
    pub seed: u64,
    #[serde(skip)]
    pub settings: &'a Settings,
}

impl Job<'_> {
    /// A seed for the random stream `name`, derived from the job's task and seed.
    pub fn stream(&self, name: &str) -> u64 {
        hash::mix(hash::of_text(&format!("{name} {}", self.puzzle.name())), self.seed)
    }

    pub fn place(&self) -> String {
        format!("'{}' on {}, seed {}", self.run, self.puzzle.name(), self.seed)
    }

    /// The error message for a run whose values have become infinite or NaN.
    pub fn diverged(&self) -> String {
        format!(
            "the run {} diverged, and is not stored (lower --learning-rate, --step-size, --noise or --anchor)",
            self.place()
        )
    }
}
