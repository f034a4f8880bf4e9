//! The tables `statements` and `commitment`.

use anyhow::{Context, Result};
use cotlake_core::text::grading::Leniency;
use cotlake_core::text::statements::{self, Statement};
use cotlake_store::{Table, TableWriter};
use serde::{Deserialize, Serialize};

use super::cache::{DerivedCache, Group};
use crate::methods::Method;

/// The SQL that classifies steps for the table `commitment`. Its thresholds are parameters.
pub fn classifier() -> Result<Method> {
    Method::parse("commitment", include_str!("../methods/sql/commitment.sql"))
}

/// A row of `commitment`.
#[derive(Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are columns of `commitment`, which `schemas/` describes")]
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

pub(crate) fn is_due(group: &Group) -> bool {
    group.has(Table::Lens)
}

pub(crate) fn write_statements(cache: &DerivedCache, group: &Group, writer: &mut TableWriter) -> Result<()> {
    let dataset =
        cache.store.dataset(&group.dataset)?.context("a file is missing from the store's datasets folder")?;
    let leniency: Leniency = serde_json::from_value(dataset.settings)?;
    let query = "SELECT trace_id, question, answer, gold, tolerance, steps FROM traces
        JOIN (SELECT trace_id, array_agg(text ORDER BY step) AS steps FROM steps GROUP BY trace_id) texts USING (trace_id)
        ORDER BY trace_id";
    for Trace { trace_id, question, answer, gold, tolerance, steps } in cache.catalog(group).rows(query)? {
        let answers = [answer.as_deref(), gold.as_deref()];
        let leniency = Leniency { tolerance: leniency.tolerance.or(tolerance), ..leniency };
        let found = statements::of_steps(&question, &steps, answers, leniency);
        let row = |(step, statement)| StatementRow { trace_id, step, statement };
        writer.write_rows(&found.into_iter().enumerate().map(row).collect::<Vec<_>>())?;
    }
    Ok(())
}

/// Classifies a group's steps, in the order of trace, run and step.
pub(crate) fn classify(cache: &DerivedCache, group: &Group, classifier: &Method) -> Result<Vec<Classified>> {
    cache.catalog(group).rows_with(&classifier.sql, &classifier.parameters)
}
