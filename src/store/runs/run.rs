//! The record of one run of `measure`: its model and settings. The record is written once and never changed.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::settings::require_same;
use crate::{Commit, Measured, Store, Table, files, identity};

const FOLDER: &str = "runs";
/// The default name of a run that uses the store's own model. It is also the `run` column of a score that
/// depends on no run.
pub const DEFAULT_RUN: &str = "default";
/// The name of the run that holds the prefix values which the input supplied.
pub const GIVEN_RUN: &str = "given";

/// The contents of a file in `runs/`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// The table that the run fills.
    pub measure: Table,
    /// The run's name.
    pub name: String,
    /// The name of the model that the run used.
    pub model: String,
    /// That model's hub commit, or a fingerprint of its folder's files.
    pub revision: String,
    /// The flags that affect the run's rows, by name.
    pub settings: Value,
}

impl Store {
    fn run_path(&self, measure: Table, name: &str) -> PathBuf {
        self.root.join(FOLDER).join(format!("{}-{}.json", measure.name(), identity::file_stem(name)))
    }

    /// Every run that has been begun.
    pub fn runs(&self) -> Result<Vec<Run>> {
        let mut runs: Vec<Run> = files::read_all(&self.root.join(FOLDER))?;
        runs.retain(|run| self.view.has_run(run.measure, &run.name));
        Ok(runs)
    }

    /// Fails if the store has a run of the same name with another model revision or other settings.
    pub fn check_run(&self, asked: &Run) -> Result<()> {
        let Some(stored) = files::find_json::<Run>(&self.run_path(asked.measure, &asked.name))? else {
            return Ok(());
        };
        let model = |run: &Run| serde_json::json!({"the model's revision": run.revision});
        let same = require_same(&model(&stored), &model(asked), "")
            .and_then(|()| require_same(&stored.settings, &asked.settings, "--"));
        same.with_context(|| {
            format!(
                "the run '{}' of {} was begun with another model or other settings; \
                 repeat them, name another --run, or discard it with --fresh",
                asked.name,
                asked.measure.name()
            )
        })
    }

    /// Records a run. If the run is already recorded, its model revision and settings must be the same.
    pub fn add_run(&self, run: &Run) -> Result<()> {
        let path = self.run_path(run.measure, &run.name);
        if !files::exists(&path)? {
            files::create_json(&path, run)?;
        }
        self.check_run(run)
    }

    /// The commits of a run.
    pub fn commits_of(&self, run: &Run) -> Result<Vec<Commit<Measured>>> {
        let mut commits = self.measured()?;
        commits.retain(|commit| commit.content.measure == run.measure && commit.content.run == run.name);
        Ok(commits)
    }

    /// Removes the stored run that has the table and name of `run`, with all its rows.
    pub fn remove_run(&self, run: &Run) -> Result<()> {
        self.whole().commits_of(run)?.iter().try_for_each(|commit| self.remove(commit))?;
        files::remove(&self.run_path(run.measure, &run.name))
    }
}
