//! A local model as the judge. It writes nothing: its score is the mean of five, by how likely it finds each.

use anyhow::Result;
use serde_json::json;

use super::{JudgementRow, objection, quoted, request};
use crate::capture::measure::driver::drive;
use crate::capture::measure::scoring::{Inquiry, Questionnaire, Scoring, shares};
use crate::capture::measure::settings::Judge;
use crate::capture::measure::stored::{Source, Stored};
use crate::capture::measure::supervisor::Supervisor;
use crate::math::vector;
use crate::store::{Coverage, Reward, Store, Table};

const CUE: &str = "Score:";
const SCORES: [f64; 5] = [-1.0, -0.5, 0.0, 0.5, 1.0];

struct Opinion<'a> {
    supervisor: &'a Supervisor<'a>,
    reward: Reward,
}

impl Inquiry for Opinion<'_> {
    type Row = JudgementRow;

    fn objection(&self, trace: &Stored) -> Option<String> {
        objection(trace, self.reward)
    }

    fn holds(&self, trace: &Stored, row: &JudgementRow) -> bool {
        row.answer == quoted(trace, self.reward)
    }

    fn ask(&self, trace: &Stored, source: &Source) -> Result<Questionnaire> {
        let tokens = |step| self.supervisor.request(request(trace, self.reward, step), CUE, source);
        let steps = trace.bounds.len() - 1;
        let trunk = tokens(steps - 1)?;
        let context = |step| {
            let mut own = tokens(step)?;
            let shared = own.iter().zip(&trunk).take_while(|(a, b)| a == b).count();
            Ok((shared, own.split_off(shared)))
        };
        let reply =
            |score: &f64| Ok(self.supervisor.tokenizer.encode_continuation(&format!(" [{score}]"))?.ids);
        Ok(Questionnaire {
            contexts: (0..steps).map(context).collect::<Result<_>>()?,
            replies: SCORES.iter().map(reply).collect::<Result<_>>()?,
            trunk,
        })
    }

    fn row(&self, trace: &Stored, _: &Questionnaire, step: usize, logprobs: &[f64]) -> JudgementRow {
        JudgementRow {
            step,
            score: Some(vector::dot(&shares(logprobs), &SCORES)),
            reply: None,
            answer: quoted(trace, self.reward),
        }
    }
}

pub fn measure(store: &Store, Judge { reward, scope, .. }: &Judge) -> Result<Coverage> {
    let supervisor = Supervisor::find(store, scope)?;
    supervisor.require_untrained()?;
    let run = supervisor.run(Table::Judgements, json!({"reward": reward}));
    drive(store, &Scoring(&supervisor, Opinion { supervisor: &supervisor, reward: *reward }), &run, scope)
}
