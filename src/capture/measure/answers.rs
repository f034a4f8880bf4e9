//! The table `answers`: the answer's log-probability after every prefix.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::driver::drive;
use super::scoring::{Asker, Inquiry, Questionnaire, Scoring};
use super::settings::{Answers, Target};
use super::stored::{Source, Stored};
use super::supervisor::Supervisor;
use crate::model::Objective;
use crate::store::{Coverage, Store, Table};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct AnswerRow {
    prefix: usize,
    answer_logprob: f64,
    target: Target,
    answer: String,
    tokens: usize,
}

struct AnswerInquiry<'a> {
    asker: Asker<'a>,
    target: Target,
}

impl Inquiry for AnswerInquiry<'_> {
    type Row = AnswerRow;

    fn objection(&self, trace: &Stored) -> Option<String> {
        self.target.objection(&trace.row)
    }

    /// `grade` may have changed the answer.
    fn holds(&self, trace: &Stored, row: &AnswerRow) -> bool {
        row.answer == self.target.of(&trace.row)
    }

    fn ask(&self, trace: &Stored, source: &Source) -> Result<Questionnaire> {
        self.asker.ask(trace, source, &[self.target.of(&trace.row)])
    }

    fn row(&self, trace: &Stored, asked: &Questionnaire, prefix: usize, logprobs: &[f64]) -> AnswerRow {
        AnswerRow {
            prefix,
            answer_logprob: logprobs[0],
            target: self.target,
            answer: self.target.of(&trace.row).to_owned(),
            tokens: asked.replies[0].len(),
        }
    }
}

pub fn measure(store: &Store, Answers { target, asking, scope }: &Answers) -> Result<Coverage> {
    let supervisor = Supervisor::find(store, scope)?;
    let asker = Asker::new(&supervisor, asking, Objective::Answer)?;
    let mut settings = asker.settings();
    settings["target"] = json!(target);
    let mut run = supervisor.run(Table::Answers, settings);
    if scope.run.is_none() && *target == Target::Own {
        run.name += "-own";
    }
    drive(store, &Scoring(&supervisor, AnswerInquiry { asker, target: *target }), &run, scope)
}
