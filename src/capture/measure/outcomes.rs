//! The tables `outcomes` and `critics`: after every prefix, a model's probability that the trace ends right.

use anyhow::Result;
use cotlake_core::text::chain::VERDICTS;
use cotlake_model::Objective;
use cotlake_store::{Coverage, Run, Store, Table, TraceRow};
use serde::{Deserialize, Serialize};

use super::driver::drive;
use super::loglikelihood::{
    LoglikelihoodPass, LoglikelihoodRequest, LoglikelihoodTask, PrefixPrompter, Scored, shares,
};
use super::scoring_model::ScoringModel;
use super::settings::{CueOptions, Outcomes, Scope};
use super::stored::{Source, StoredTrace};

/// A row of `outcomes` or `critics`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct OutcomeRow {
    /// The number of steps that the model has read.
    pub prefix: usize,
    /// The model's probability that the trace's final answer is right.
    pub probability: f64,
}

/// A predicate that selects the traces which a model should score.
type Choice<'a> = &'a (dyn Fn(&TraceRow) -> bool + Sync);

struct OutcomeTask<'a>(PrefixPrompter<'a>, Choice<'a>);

impl LoglikelihoodTask for OutcomeTask<'_> {
    type Row = OutcomeRow;

    fn concerns(&self, trace: &StoredTrace) -> bool {
        self.1(&trace.row)
    }

    fn ask(&self, trace: &StoredTrace, source: &Source) -> Result<LoglikelihoodRequest> {
        self.0.ask(trace, source, &VERDICTS)
    }

    fn row(&self, _: &StoredTrace, scored: Scored) -> OutcomeRow {
        OutcomeRow { prefix: scored.index, probability: shares(scored.logprobs)[0] }
    }
}

pub fn measure(store: &Store, Outcomes { cue_options, scope }: &Outcomes) -> Result<Coverage> {
    let supervisor = ScoringModel::find(store, scope)?;
    let prompter = PrefixPrompter::new(&supervisor, cue_options, Objective::Outcome)?;
    let run = supervisor.run(Table::Outcomes, prompter.settings());
    drive(store, &LoglikelihoodPass(&supervisor, OutcomeTask(prompter, &|_| true)), &run, scope)
}

/// Scores the traces that `is_for` selects with one of a critic's models, and adds the rows to the critic's
/// run.
pub fn apply_critic(store: &Store, run: &Run, scope: &Scope, is_for: Choice) -> Result<()> {
    let supervisor = ScoringModel::find(store, scope)?;
    let prompter =
        PrefixPrompter::new(&supervisor, &CueOptions { layout: None, cue: None }, Objective::Value)?;
    drive(store, &LoglikelihoodPass(&supervisor, OutcomeTask(prompter, is_for)), run, scope).map(drop)
}
