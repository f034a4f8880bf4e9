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
    /// The seed of one use of randomness.
    pub fn stream(&self, name: &str) -> u64 {
        hash::mix(hash::of_text(&format!("{name} {}", self.puzzle.name())), self.seed)
    }

    pub fn place(&self) -> String {
        format!("'{}' on {}, seed {}", self.run, self.puzzle.name(), self.seed)
    }

    /// The error of a run whose numbers are no longer finite.
    pub fn diverged(&self) -> String {
        format!(
            "the run {} diverged, and is not stored (lower --learning-rate, --step-size, --noise or --anchor)",
            self.place()
        )
    }
}
