//! `train ebrm`: every run that the flags ask for, on each task and seed.

use anyhow::{Context, Result, ensure};
use cotlake_core::{Events, count};
use cotlake_store::{Store, require_same};
use serde_json::json;

use crate::flags::Ebrm;
use crate::job::Job;
use crate::settings::{Part, Settings, Size, spell};

impl Ebrm {
    /// Checks, without training, that the flags describe valid runs.
    pub fn check(&self) -> Result<()> {
        self.runs().map(drop)
    }

    /// Trains the runs that the store lacks. Returns the commit names of all requested runs, new or not.
    pub fn train(&self, events: &Events) -> Result<Vec<String>> {
        let (runs, store) = (self.runs()?, Store::open_or_create_ebrm(&self.store, events)?);
        for commit in store.planned()?.iter().filter(|_| !self.fresh) {
            if let Some((name, settings)) = runs.iter().find(|run| run.0 == commit.content.run) {
                require_same(&commit.content.settings, &json!(settings), "--").with_context(|| {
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
            events.note(format!("Already in the store: {}", count(current, "run")));
        }
        Ok(names)
    }

    /// The name and settings of the main run, and of each distinct variant that `--ablation` adds.
    fn runs(&self) -> Result<Vec<(String, Settings)>> {
        let preset = Settings::preset(self.recipe, self.size);
        let base = preset.with(json!(self.changes))?;
        let name = |settings: &Settings| match &self.run {
            Some(run) => format!("{run}{}", settings.differences(&base)),
            None => {
                let size = if self.size == Size::Full { " size=full" } else { "" };
                format!("{}{size}{}", spell(&json!(self.recipe)), settings.differences(&preset))
            }
        };
        let mut runs = vec![(name(&base), base.clone())];
        for grid in self.ablation.iter().map(|ablation| ablation.grid()) {
            for (key, values) in grid.as_object().into_iter().flatten() {
                for value in values.as_array().into_iter().flatten() {
                    let variant = base.with(json!({key: value}))?;
                    let is_same = |(_, run): &(String, Settings)| {
                        run.of_training() == variant.of_training()
                            && run.test_planner() == variant.test_planner()
                    };
                    if !runs.iter().any(is_same) {
                        runs.push((name(&variant), variant));
                    }
                }
            }
        }
        for (name, settings) in &runs {
            ensure!(
                [Part::Step, Part::Transition, Part::Smoothness].into_iter().any(|term| settings.has(term)),
                "the energy of the run '{name}' would have no term; change --without or --length"
            );
        }
        Ok(runs)
    }
}
