//! A rollout's row, and its rewards.

use std::collections::HashMap;

use anyhow::Result;
use cotlake_core::hash;
use cotlake_store::runs::{Entry, RunWriter};
use cotlake_store::{Commit, Measured, Shard, Staging, Store, Table, TraceRow};
use serde::{Deserialize, Serialize};

use super::stored::StoredTrace;
use crate::InputOptions;
use crate::corpus::segmentation;

/// A row of `rollouts`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RolloutRow {
    pub prefix: usize,
    pub rollout: u32,
    pub text: String,
    /// The continuation's length in tokens. `None` for a simulated model, whose last line is taken as its
    /// answer.
    pub tokens: Option<usize>,
    pub truncated: bool,
    answer: Option<String>,
    answer_key: Option<String>,
    gold: Option<String>,
    correct: Option<bool>,
    same: Option<bool>,
}

/// An ungraded row with this trace's question and gold answer, and another response.
pub fn with_response(trace: &TraceRow, response: String) -> TraceRow {
    let TraceRow { question, gold, fields, tolerance, .. } = trace.clone();
    TraceRow { question, response, gold, fields, tolerance, ..TraceRow::default() }
}

impl RolloutRow {
    /// Empty rows for the rollouts that a trace still needs, to have `samples` from each prefix. `held` are
    /// the rows that it has.
    pub fn missing(trace: &StoredTrace, held: &[Self], samples: u32) -> Vec<Self> {
        let first = held.iter().map(|row| row.rollout + 1).max().unwrap_or(0);
        let of_prefix =
            |prefix| (first..samples).map(move |rollout| Self { prefix, rollout, ..Self::default() });
        (0..trace.bounds.len()).flat_map(of_prefix).collect()
    }

    /// This rollout's own random seed, so that a run done in parts samples the same text as one whole run.
    pub fn seed(&self, trace: &StoredTrace, seed: u64) -> u64 {
        [self.prefix as u64, self.rollout.into()].into_iter().fold(trace.row.seed(seed), hash::mix)
    }

    /// The whole response: the trace's prefix followed by this rollout's continuation.
    pub fn response(&self, trace: &StoredTrace) -> String {
        format!("{}{}", &trace.row.response[..trace.bounds[self.prefix]], self.text)
    }

    /// Grades the whole response as a trace would be.
    pub fn grade(&mut self, trace: &StoredTrace, reading: &InputOptions) {
        let mut row = with_response(&trace.row, self.response(trace));
        row.given_answer =
            row.response.lines().next_back().filter(|_| self.tokens.is_none()).map(str::to_owned);
        row.truncated = self.truncated;
        self.correct = segmentation::grade(&mut row, reading);
        self.same = trace.row.answer_key.as_ref().map(|own| row.answer_key.as_ref() == Some(own));
        (self.answer, self.answer_key, self.gold) = (row.answer, row.answer_key, row.gold);
    }
}

/// Grades a shard's stored rollouts again, against the corrected gold answers in `rows`, the shard's traces.
pub fn regrade_rollouts<'a>(
    store: &Store,
    staging: &Staging,
    shard: &Commit<Shard>,
    commits: impl Iterator<Item = &'a Commit<Measured>>,
    rows: &[TraceRow],
    reading: &InputOptions,
) -> Result<()> {
    let rows: HashMap<i64, &TraceRow> = rows.iter().map(|row| (row.trace_id, row)).collect();
    for commit in commits.filter(|commit| commit.content.measure == Table::Rollouts) {
        let mut writer = RunWriter::<RolloutRow>::read(store, commit)?;
        for mut trace in StoredTrace::load(store, shard, reading)? {
            let id = trace.row.trace_id;
            let mut rollouts = writer.rows(id).to_vec();
            if let Some(&row) = rows.get(&id).filter(|_| !rollouts.is_empty()) {
                trace.row.clone_from(row);
                rollouts.iter_mut().for_each(|rollout| rollout.grade(&trace, reading));
                writer.set(id, Entry::Rows(rollouts));
            }
        }
        writer.save(store, staging)?;
    }
    Ok(())
}
