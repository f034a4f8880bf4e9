//! How far the step scores agree on which steps are important.

use serde_json::Value;

use super::View;
use crate::report::cohort::Scoring;
use crate::report::printer::{Report, Sheet};
use crate::stats::correlation::spearman;

/// An empty report with the columns for programs.
pub fn report(scoring: &Scoring) -> Report {
    scoring.report("method run other_method other_run n spearman")
}

/// Adds a cohort's rows: each pair of scorers, on the steps that both score.
pub fn add(report: &mut Report, view: &View) {
    let numbers = (1..view.scorers.len()).map(|number| number.to_string());
    let mut sheet = Sheet::new(["".to_owned(), "method".to_owned()].into_iter().chain(numbers));
    sheet.title = vec![format!("{}: Spearman's correlation of the steps' importance", view.cohort.title())];
    for (at, scorer) in view.scorers.iter().enumerate() {
        let mut cells: Vec<Value> = vec![(at + 1).into(), scorer.label().into()];
        for other in &view.scorers[..at] {
            let both = view
                .steps()
                .filter_map(|(_, step)| scorer.importance_of(step).zip(other.importance_of(step)));
            let (own, others): (Vec<f64>, Vec<f64>) = both.unzip();
            let correlation = spearman(&own, &others);
            cells.push(correlation.map_or("-".into(), |value| format!("{value:+.2}").into()));
            let mut row = view.cohort.keys();
            row.extend(
                [&scorer.method, &scorer.run, &other.method, &other.run].map(|name| name.as_str().into()),
            );
            row.extend([own.len().into(), correlation.into()]);
            report.data.rows.push(row);
        }
        cells.resize(sheet.columns.len(), "".into());
        sheet.rows.push(cells);
    }
    report.sheets.push(sheet);
}
