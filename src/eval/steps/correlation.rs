//! How far the step scores agree on which steps are important.

use cotlake_core::stats::correlation::spearman;

use super::data::{CohortSteps, Step};
use crate::{Column, EvalOptions, Layout, Style, TableBuilder, row};

/// An empty table. It is displayed as a lower triangle, whose column headings are the numbers of its lines.
pub fn table(options: &EvalOptions) -> TableBuilder {
    let style = Style::Decimal { places: 2, is_signed: true, has_interval: false };
    let value = Column::new("spearman", "{other}", style).repeated();
    let layout =
        Layout::new(&["title"], [Column::plain("number", ""), Column::plain("scorer", "method"), value]);
    options.table("method run other_method other_run n spearman", [layout.pivot(&["number"], "other", "")])
}

/// Adds a cohort's rows: each pair of methods, on the steps that both score.
pub fn add(table: &mut TableBuilder, view: &CohortSteps) {
    let title = format!("{}: Spearman's correlation of the steps' importance", view.cohort.title());
    for (at, scorer) in view.scorers.iter().enumerate() {
        let base = row! { scorer.row(&view.row); title: &title, number: at + 1 };
        // The first method has no earlier one to pair with, but needs a line to show what column 1 stands
        // for.
        table.rows.extend((at == 0).then(|| row! { base; display_only: true }));
        for (other_at, other) in view.scorers[..at].iter().enumerate() {
            let both = |step: &Step| scorer.importance_of(step).zip(other.importance_of(step));
            let (own, others): (Vec<f64>, Vec<f64>) = view.steps().filter_map(|(_, step)| both(step)).unzip();
            table.rows.push(row! {
                base; other: other_at + 1, other_method: &other.method, other_run: &other.run, n: own.len(), spearman: spearman(&own, &others),
            });
        }
    }
}
