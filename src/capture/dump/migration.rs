//! Resuming a data set that cotlake's first release began. That release parsed some inputs differently, so
//! its fingerprints of an unchanged file may not match.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use cotlake_core::Events;
use cotlake_core::text::grading;
use cotlake_store::{Dataset, Store, Table, TraceRow, identity};

use crate::corpus::{Corpus, Responses, segmentation};
use crate::{InputOptions, grade, input};

/// Reads the input of a dump or an import. If the first release began the data set, the checks that would
/// refuse an ambiguous input are skipped.
pub fn load(
    store: &Path,
    sources: &[String],
    reading: &InputOptions,
    generate: bool,
    events: &Events,
) -> Result<Vec<Corpus>> {
    let name = reading.dataset.clone().unwrap_or_else(|| input::default_name(&sources[0]));
    let begun = Store::find(store, events)?.map(|store| store.dataset(&name)).transpose()?.flatten();
    match begun.filter(Dataset::is_of_first_release) {
        _ if generate => Corpus::load(sources, reading, Responses::Dropped, events),
        Some(dataset) => {
            // A data set records `samples` only if it had rows to generate, so those rows are generated
            // again.
            let generate_missing = reading.generate_missing || dataset.settings.get("samples").is_some();
            let reading = InputOptions { generate_missing, ..reading.clone() };
            Corpus::load(sources, &reading, Responses::Trusted, events)
        }
        None => Corpus::load(sources, reading, Responses::Given, events),
    }
}

/// Whether the first release stored a harness's string-matching score as this trace's correctness label.
fn has_score_as_label(stored: &TraceRow, now: &TraceRow) -> bool {
    let score = ["exact_match", "math_verify"].iter().find_map(|metric| now.fields.get(*metric));
    let score = score.and_then(|score| input::label(&score.as_str().into()).ok());
    now.given_label.is_none() && score.is_some() && score == stored.given_label
}

/// Compares the stored traces with the input. Returns `None` if a question or response differs, or a gold
/// answer if `with_gold`. Else returns the ids of the traces whose stored label is only a harness's score.
fn compare(store: &Store, corpus: &Corpus, with_gold: bool) -> Result<Option<BTreeSet<i64>>> {
    let mut mislabelled = BTreeSet::new();
    let entries: HashMap<u64, _> = corpus.entries.iter().map(|entry| (entry.row.into(), entry)).collect();
    for shard in store.all_shards()?.iter().filter(|shard| shard.content.dataset == corpus.name) {
        // The first release's `grade` added a part to the name of a file that it rewrote. The gold answers in
        // such a file may differ from the input's.
        let is_regraded =
            shard.files.iter().any(|file| file.table == Table::Traces && file.name.matches('.').count() > 1);
        for stored in store.read_rows::<TraceRow, _>(shard, Table::Traces)? {
            let Some(entry) = entries.get(&identity::row_of(stored.trace_id)) else { return Ok(None) };
            let now = segmentation::base_row(corpus, entry, &corpus.record(entry)?, stored.sample);
            let has_response = if entry.responses == 0 {
                stored.generator.as_ref() == Some(&store.model().name)
            } else {
                now.response == stored.response
            };
            let has_gold = match (&now.gold, &stored.gold) {
                (Some(now), Some(stored)) => grading::are_equal(now, stored),
                (now, stored) => now == stored,
            };
            if now.question != stored.question || !has_response || with_gold && !is_regraded && !has_gold {
                return Ok(None);
            }
            mislabelled.extend(has_score_as_label(&stored, &now).then_some(stored.trace_id));
        }
    }
    Ok(Some(mislabelled))
}

/// Replaces a stored data set's fingerprints by the current ones, if its traces show that the input is the
/// same.
pub fn adopt(store: &Store, stored: &Dataset, asked: &Dataset, corpus: &Corpus) -> Result<()> {
    let differs = (&stored.texts, &stored.labels) != (&asked.texts, &asked.labels);
    if differs
        && stored.questions == asked.questions
        && let Some(mislabelled) = compare(store, corpus, stored.labels != asked.labels)?
    {
        if !mislabelled.is_empty() {
            grade::remove_labels(store, &stored.name, mislabelled)?;
        }
        let Dataset { texts, labels, .. } = asked.clone();
        store.migrate_dataset(&Dataset { texts, labels, ..stored.clone() })?;
    }
    Ok(())
}
