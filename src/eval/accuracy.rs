//! The share of right answers in each data set or group.

use anyhow::Result;
use cotlake_query::{Catalog, Engine};

use crate::cohort::{self, Member, NamedStore};
use crate::{Column, EvalOptions, Layout, Table, row};

pub fn table(engine: &Engine, stores: &[NamedStore], options: &EvalOptions) -> Result<Table> {
    let shown = [Column::plain("census", "traces"), Column::estimate("accuracy", "accuracy")];
    let layout = Layout::new(&[], cohort::key_columns().into_iter().chain(shown));
    let mut table = options.table("n accuracy± truncated skipped unlabelled own_traces at_budget", [layout]);
    let mut cohorts = Vec::new();
    for store in stores {
        cohorts.extend(store.cohorts(&Catalog::open(engine, &store.store)?, options, &[])?);
    }
    for cohort in &cohorts {
        // A skipped trace has no scores, but it still counts towards the accuracy if it has a label.
        let outcome = |member: &Member| Some((member.question_index, f64::from(member.correct?)));
        let outcomes = [Vec::from_iter(cohort.members.iter().filter_map(outcome))];
        let accuracy = options.bootstrap.shares(&cohort.questions, &outcomes)[0];
        table.rows.push(row! { cohort.row(); n: outcomes[0].len(), accuracy: accuracy });
    }
    table.notes.extend(options.bootstrap.note().into_iter().chain(cohort::foreign_traces_note(&cohorts)));
    table.finish()
}
