//! The counts with which a dump ends.

use anyhow::Result;
use cotlake_core::count;
use cotlake_store::{Store, Table};
use serde::Deserialize;

#[derive(Deserialize)]
struct Outcome {
    correct: Option<bool>,
    truncated: bool,
    at_budget: Option<bool>,
    skipped: Option<String>,
}

/// Reports how many of all a data set's stored traces are right, truncated and skipped.
pub fn report(store: &Store, dataset: &str) -> Result<()> {
    let (mut traces, mut totals) = (0, [0; 5]);
    for shard in store.shards()?.iter().filter(|shard| shard.content.dataset == dataset) {
        let columns = ["correct", "truncated", "at_budget", "skipped"];
        for trace in store.read_columns::<Outcome, _>(shard, Table::Traces, Some(&columns))? {
            let was_read = trace.skipped.is_none();
            let is_unlabelled = was_read && trace.correct.is_none();
            let facts = [
                trace.correct == Some(true),
                was_read && trace.truncated,
                !was_read,
                trace.at_budget == Some(true),
                is_unlabelled,
            ];
            totals.iter_mut().zip(facts).for_each(|(total, holds)| *total += usize::from(holds));
            traces += 1;
        }
    }
    let [right, truncated, skipped, at_budget, unlabelled] = totals;
    let some =
        |number: usize, what: &str| if number > 0 { format!(", {number} {what}") } else { String::new() };
    store.events().note(format!(
        "{dataset} now has {}: {right} right, {truncated} truncated, {skipped} skipped{}{}",
        count(traces, "trace"),
        some(at_budget, "at the think budget"),
        some(unlabelled, "with no gold answer or label"),
    ));
    Ok(())
}
