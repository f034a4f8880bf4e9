//! The tables `statements` and `commitment`.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Method;
use super::depot::{Depot, Group};
use crate::store::{Table, TableWriter};
use crate::text::grading::Leniency;
use crate::text::statements::{self, Statement};

/// The file that classifies steps, with its thresholds as parameters.
pub fn classifier() -> Result<Method> {
    Method::parse("commitment", include_str!("sql/commitment.sql"))
}

/// A row of `commitment`.
#[derive(Serialize, Deserialize)]
pub struct Classified {
    pub trace_id: i64,
    pub run: String,
    pub step: usize,
    pub probability: f64,
    pub change: f64,
    pub committed: bool,
    pub stated: bool,
    pub premature_convergence: bool,
    pub confabulated_step: bool,
    pub contradictory_state: bool,
    pub hidden_jump: bool,
    pub silent_correction: Option<bool>,
    pub vacuous: bool,
}

#[derive(Deserialize)]
struct Trace {
    trace_id: i64,
    question: String,
    answer: Option<String>,
    gold: Option<String>,
    tolerance: Option<f64>,
    steps: Vec<String>,
}

#[derive(Serialize)]
struct StatementRow {
    trace_id: i64,
    step: usize,
    #[serde(flatten)]
    statement: Statement,
}

pub(super) fn is_due(group: &Group) -> bool {
    group.has(Table::Lens)
}

pub(super) fn write_statements(depot: &Depot, group: &Group, writer: &mut TableWriter) -> Result<()> {
    let dataset =
        depot.store.dataset(&group.dataset)?.context("a file is missing from the store's datasets folder")?;
    let leniency: Leniency = serde_json::from_value(dataset.settings)?;
    let query = "SELECT trace_id, question, answer, gold, tolerance, steps FROM traces
        JOIN (SELECT trace_id, array_agg(text ORDER BY step) AS steps FROM steps GROUP BY trace_id) texts USING (trace_id)
        ORDER BY trace_id";
    for Trace { trace_id, question, answer, gold, tolerance, steps } in depot.rows(group, query)? {
        let answers = [answer.as_deref(), gold.as_deref()];
        let leniency = Leniency { tolerance: leniency.tolerance.or(tolerance), ..leniency };
        let found = statements::of_steps(&question, &steps, answers, leniency);
        let row = |(step, statement)| StatementRow { trace_id, step, statement };
        writer.write_rows(&found.into_iter().enumerate().map(row).collect::<Vec<_>>())?;
    }
    Ok(())
}

/// A group's steps, in order.
pub(super) fn classify(depot: &Depot, group: &Group, classifier: &Method) -> Result<Vec<Classified>> {
    depot.collect(&group.files, &classifier.sql, &classifier.parameters)
}
