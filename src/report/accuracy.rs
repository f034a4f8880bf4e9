//! The share of right answers in each data set or group.

use anyhow::Result;
use serde_json::Value;

use super::cohort::{self, Scoring};
use super::estimates::{estimate_cells, estimate_text};
use super::printer::{Report, Sheet};
use crate::engine::Engine;
use crate::methods::Features;
use crate::stats::bootstrap::Bootstrap;
use crate::store::Store;

pub fn table(engine: &Engine, stores: &[Store], scoring: &Scoring, bootstrap: Bootstrap) -> Result<Report> {
    let columns = "n accuracy accuracy_low accuracy_high truncated skipped unlabelled own_traces";
    let mut data = scoring.report(columns).data;
    let mut sheet = Sheet::new(["model", "data set", "traces", "accuracy"]);
    let mut all = Vec::new();
    for (name, store) in cohort::named(stores)? {
        for cohort in cohort::cohorts(&name, &store, &Features::terms(engine, &store)?, scoring, &[])? {
            // A trace that the model did not read has no scores, but it is right or wrong.
            let outcomes: Vec<(u32, f64)> = cohort
                .members
                .iter()
                .filter_map(|member| Some((member.question_index, u8::from(member.correct?).into())))
                .collect();
            let mut row = cohort.keys();
            row.push(outcomes.len().into());
            let accuracy = bootstrap.shares(&cohort.questions, &[outcomes])[0];
            row.extend(estimate_cells(accuracy).into_iter().chain(cohort.counts().map(Value::from)));
            row.push(cohort.own_traces.into());
            data.rows.push(row);
            let texts = [cohort.marked_model(), cohort.place(), cohort.census()].map(Value::from);
            sheet.rows.push(texts.into_iter().chain([estimate_text(accuracy, false)]).collect());
            all.push(cohort);
        }
    }
    let notes = bootstrap.note().into_iter().chain(cohort::reader_note(all.iter())).collect();
    Ok(Report { data, sheets: vec![sheet], notes })
}
