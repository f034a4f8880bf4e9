//! The nested layouts of known tools, flattened into rows with ordinary fields.

pub mod anchors;
pub mod batch;
pub mod chat;
mod harness;
mod prm800k;
mod tools;

use anyhow::Result;
use serde_json::Value;

use super::Mapping;
use super::place::Place;
use super::roles::Role;
use super::row::Row;

/// The fields of an object under one of these names count as the row's own.
const WRAPPERS: [&str; 5] = ["question", "doc", "row", "data", "item"];

/// Whether the row has a known layout in which no top-level field holds the question.
pub fn knows(row: &Row) -> bool {
    let wraps_question =
        |wrapper: &&str| matches!(row.at(&format!("{wrapper}.question")), Some(Value::String(_)));
    batch::is_batch_row(row)
        || harness::is_sample(row)
        || harness::is_summary(row)
        || tools::knows(row)
        || WRAPPERS.iter().any(wraps_question)
}

/// Flattens rows. Holds back those that must first be joined with other rows: batch requests and results, and
/// lm-evaluation-harness samples.
#[derive(Default)]
pub struct Layouts {
    batches: batch::Batches,
    logs: harness::Logs,
}

impl Layouts {
    /// Returns the flattened row, or `None` if the row is held back or is a harness's summary of scores.
    pub fn flatten(&mut self, mut row: Row, place: &Place) -> Result<Option<Row>> {
        if batch::is_batch_row(&row) {
            self.batches.hold(row, place)?;
            return Ok(None);
        }
        if harness::is_sample(&row) {
            self.logs.hold(row, place)?;
            return Ok(None);
        }
        if harness::is_summary(&row) {
            let file = place.file();
            row.mapping().note(format!("Not read, since it holds a harness's scores and no samples: {file}"));
            return Ok(None);
        }
        tools::flatten(&mut row)?;
        for wrapper in WRAPPERS {
            let wraps = wrapper == "question" || !row.has(Role::Question) || row.is_settled(Role::Question);
            if wraps && row.get(wrapper).is_some_and(Value::is_object) {
                let inner = row.remove(wrapper);
                row.merge(inner);
            }
        }
        if prm800k::is_record(&row) {
            prm800k::flatten(&mut row);
        }
        if anchors::is_trace(&row) {
            anchors::flatten(&mut row);
        }
        Ok(Some(row))
    }

    /// The rows that were held back, in order.
    pub fn finish(self, mapping: &Mapping) -> Result<Vec<(Row, Place)>> {
        let mut rows = self.batches.finish(mapping)?;
        rows.extend(self.logs.finish());
        Ok(rows)
    }
}
