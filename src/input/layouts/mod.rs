//! The nested layouts of known tools, flattened into rows with ordinary fields.

pub mod anchors;
pub mod batch;
pub mod chat;
mod harness;
mod prm800k;

use anyhow::Result;
use serde_json::Value;

use super::Mapping;
use super::formats::Place;
use super::roles::Role;
use super::row::Row;

/// Holds the rows that mean nothing until their partners have been read.
#[derive(Default)]
pub struct Layouts {
    batches: batch::Batches,
    logs: harness::Logs,
}

impl Layouts {
    /// The row, flattened; `None` if it is held back or is no row of data.
    pub fn flatten(&mut self, mut row: Row, place: &Place) -> Result<Option<Row>> {
        if batch::is_half(&row) {
            self.batches.hold(row, place)?;
            return Ok(None);
        }
        if harness::is_sample(&row) {
            self.logs.hold(row, place)?;
            return Ok(None);
        }
        if harness::is_summary(&row) {
            return Ok(None);
        }
        for wrapper in ["question", "doc", "row", "data", "item"] {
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
