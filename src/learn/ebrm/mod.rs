//! EBRM (arXiv 2603.28248): reasoning as the minimisation of an energy over latent trajectories.

mod contrast;
mod flags;
mod job;
mod network;
mod planner;
mod settings;
mod training;
mod trial;

use anyhow::{Context, Result};
use serde_json::json;

pub use flags::Ebrm;
use job::Job;

use crate::store::{Store, dataset};
use crate::terminal::{self, count};

impl Ebrm {
    /// Refuses flags that make no run.
    pub fn check(&self) -> Result<()> {
        self.runs().map(drop)
    }

    /// Adds to the store those of the runs that it lacks, and gives the names of all their commits.
    pub fn train(&self) -> Result<Vec<String>> {
        let (runs, store) = (self.runs()?, Store::open_or_create_ebrm(&self.store)?);
        for commit in store.planned()?.iter().filter(|_| !self.fresh) {
            if let Some((name, settings)) = runs.iter().find(|run| run.0 == commit.content.run) {
                dataset::require_same(&commit.content.settings, &json!(settings), "--").with_context(|| {
                    format!("the run '{name}' has other settings; repeat them, name another --run, or replace it with --fresh")
                })?;
            }
        }
        let (mut current, mut names) = (0, Vec::new());
        for seed in (u64::from(self.seed)..).take(self.seeds) {
            for (run, settings) in &runs {
                for &puzzle in &self.task {
                    let job = Job { run, puzzle, seed, settings };
                    current += usize::from(!job.complete(&store)?);
                    names.push(job.name());
                }
            }
        }
        if current > 0 {
            terminal::note(format!("Already in the store: {}", count(current, "run")));
        }
        Ok(names)
    }
}
