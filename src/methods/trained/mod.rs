//! Scores of traces that are fitted to their labels, and the table `states`.
//!
//! Each fold of a data set's questions is scored by what was fitted on the other folds.

mod fitted;
mod profile;

use std::cell::OnceCell;

use anyhow::Result;
use serde::Serialize;

use super::Method;
use super::depot::{Depot, Group, filled};
use super::values::{self, Score};
use crate::store::{StoredFile, Table};
use fitted::{Fitted, Prediction};

/// The methods, in the order of [`Prediction::scores`].
const NAMES: [&str; 3] = ["combined", "sare_classifier", "sare_by_position"];
/// All that they read. Of `traces`, the gold answer is no part.
const INPUTS: [Table; 7] = [
    Table::Traces,
    Table::Steps,
    Table::Tokens,
    Table::Pooled,
    Table::Energies,
    Table::Spectra,
    Table::Scores,
];

pub fn methods() -> [Method; 3] {
    NAMES.map(Method::trained)
}

/// Whether a group gets a file of a method. SARE's need the steps' states.
pub fn applies(group: &Group, method: &Method) -> bool {
    method.name == NAMES[0] || group.has(Table::Spectra)
}

#[derive(Serialize)]
struct StateRow {
    trace_id: i64,
    step: usize,
    state: usize,
}

/// Brings the files of one data set's groups up to date. Each group's come with the name of their method or table.
pub fn update(depot: &Depot, groups: &[Group]) -> Result<Vec<Vec<(String, StoredFile)>>> {
    let (fingerprint, fitted) = (Group::whole(groups).fingerprint(NAMES, &INPUTS)?, OnceCell::new());
    let mut all = Vec::new();
    for group in groups {
        let (made, mut files) = (OnceCell::new(), Vec::new());
        let predictions = || -> Result<&Vec<Prediction>> {
            filled(&made, || filled(&fitted, || Fitted::new(depot, groups))?.predict(depot, group))
        };
        for (index, method) in methods().iter().enumerate().filter(|(_, method)| applies(group, method)) {
            let written =
                depot.current(method.commit(group), Table::Scores, fingerprint.clone(), |writer| {
                    let score = |trace: &Prediction| {
                        let value = Some(trace.scores[index]?);
                        Some(Score { trace_id: trace.trace_id, step: 0, run: None, value })
                    };
                    let scores = values::settle(method, predictions()?.iter().filter_map(score).collect())?;
                    writer.write_columns(0, values::columns(method, &scores))
                })?;
            files.extend(written.into_iter().map(|file| (method.name.clone(), file)));
        }
        if group.has(Table::Spectra) {
            let written =
                depot.current(group.commit(Table::States), Table::States, fingerprint.clone(), |writer| {
                    let rows =
                        predictions()?.iter().flat_map(|&Prediction { trace_id, ref states, .. }| {
                            states.iter().map(move |&(step, state)| StateRow { trace_id, step, state })
                        });
                    writer.write_rows(&rows.collect::<Vec<_>>())
                })?;
            files.extend(written.into_iter().map(|file| (Table::States.name().to_owned(), file)));
        }
        all.push(files);
    }
    Ok(all)
}
