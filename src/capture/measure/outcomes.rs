//! The table `outcomes`: after every prefix, the probability that the chain ends right.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::driver::drive;
use super::scoring::{Asker, Inquiry, Questionnaire, Scoring, shares};
use super::settings::Outcomes;
use super::stored::{Source, Stored};
use super::supervisor::Supervisor;
use crate::model::Objective;
use crate::store::{Store, Table};
use crate::text::chain::VERDICTS;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct OutcomeRow {
    prefix: usize,
    probability: f64,
}

struct OutcomeInquiry<'a>(Asker<'a>);

impl Inquiry for OutcomeInquiry<'_> {
    type Row = OutcomeRow;

    fn ask(&self, trace: &Stored, source: &Source) -> Result<Questionnaire> {
        self.0.ask(trace, source, &VERDICTS)
    }

    fn row(&self, _: &Stored, _: &Questionnaire, prefix: usize, logprobs: &[f64]) -> OutcomeRow {
        OutcomeRow { prefix, probability: shares(logprobs)[0] }
    }
}

pub fn measure(store: &Store, Outcomes { asking, scope }: &Outcomes) -> Result<()> {
    let supervisor = Supervisor::find(store, scope)?;
    let asker = Asker::new(&supervisor, asking, Objective::Outcome)?;
    let run = supervisor.run(Table::Outcomes, asker.settings());
    drive(store, &Scoring(&supervisor, OutcomeInquiry(asker)), &run, scope)
}
