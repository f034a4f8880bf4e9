//! The tables `outcomes` and `critics`: after every prefix, a model's probability of a good ending.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::driver::drive;
use super::scoring::{Asker, Inquiry, Questionnaire, Scoring, shares};
use super::settings::{Asking, Outcomes, Scope};
use super::stored::{Source, Stored};
use super::supervisor::Supervisor;
use crate::model::Objective;
use crate::store::rows::TraceRow;
use crate::store::{Coverage, Run, Store, Table};
use crate::text::chain::VERDICTS;

/// A row of either table.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct OutcomeRow {
    pub prefix: usize,
    pub probability: f64,
}

/// Which traces a model is for.
type Choice<'a> = &'a (dyn Fn(&TraceRow) -> bool + Sync);

struct OutcomeInquiry<'a>(Asker<'a>, Choice<'a>);

impl Inquiry for OutcomeInquiry<'_> {
    type Row = OutcomeRow;

    fn concerns(&self, trace: &Stored) -> bool {
        self.1(&trace.row)
    }

    fn ask(&self, trace: &Stored, source: &Source) -> Result<Questionnaire> {
        self.0.ask(trace, source, &VERDICTS)
    }

    fn row(&self, _: &Stored, _: &Questionnaire, prefix: usize, logprobs: &[f64]) -> OutcomeRow {
        OutcomeRow { prefix, probability: shares(logprobs)[0] }
    }
}

pub fn measure(store: &Store, Outcomes { asking, scope }: &Outcomes) -> Result<Coverage> {
    let supervisor = Supervisor::find(store, scope)?;
    let asker = Asker::new(&supervisor, asking, Objective::Outcome)?;
    let run = supervisor.run(Table::Outcomes, asker.settings());
    drive(store, &Scoring(&supervisor, OutcomeInquiry(asker, &|_| true)), &run, scope)
}

/// Adds to a critic's run what one of its models says of the traces that it is for.
pub fn criticise(store: &Store, run: &Run, scope: &Scope, is_for: Choice) -> Result<()> {
    let supervisor = Supervisor::find(store, scope)?;
    let asker = Asker::new(&supervisor, &Asking { layout: None, cue: None }, Objective::Value)?;
    drive(store, &Scoring(&supervisor, OutcomeInquiry(asker, is_for)), run, scope).map(drop)
}
