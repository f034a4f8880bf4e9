//! Bringing a store's shards up to date with its gradings.
//!
//! The graded rows depend only on the input's gold answers and labels and on the list of gradings. So any job
//! can finish the work of an interrupted one, and concurrent jobs write the same result.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use cotlake_core::text::grading;
use cotlake_store::{
    Commit, Dataset, Measured, Replaced, Shard, Staging, Store, Table, TableWriter, TraceRow, Uncorrected,
};

use super::matching::Index;
use super::record::Grading;
use crate::InputOptions;
use crate::corpus::segmentation;
use crate::measure::regrade_rollouts;

/// The most attempts at work that fails because another job replaced a file that it was reading.
const ATTEMPTS: usize = 8;

/// The files of corrections that apply, in order. Of the gradings made by a pipeline, only the last one
/// counts.
fn in_force(gradings: Vec<Grading>) -> Result<Vec<Index>> {
    let last_of_pipeline = gradings.iter().rposition(|grading| grading.pipeline.is_some());
    let counts =
        |(at, grading): &(usize, Grading)| grading.pipeline.is_none() || Some(*at) == last_of_pipeline;
    let counted = gradings.into_iter().enumerate().filter(counts);
    counted.flat_map(|(_, grading)| grading.files).map(Index::new).collect()
}

fn given(trace: &TraceRow) -> Uncorrected {
    let (trace_id, gold, label) = (trace.trace_id, trace.gold.clone(), trace.given_label);
    Uncorrected { trace_id, gold, accepted: trace.accepted_answers(), label }
}

/// Grades the shards of one data set.
struct Grader<'a> {
    store: &'a Store,
    staging: &'a Staging,
    dataset: Dataset,
    files: Vec<Index>,
    unlabelled: BTreeSet<i64>,
    /// The number of gradings from which `files` and `unlabelled` come.
    gradings: usize,
    measured: &'a [Commit<Measured>],
}

impl Grader<'_> {
    fn grade(&self, mut shard: Commit<Shard>) -> Result<()> {
        let Self { store, staging, .. } = *self;
        let reading: InputOptions = serde_json::from_value(self.dataset.settings.clone())?;
        let before: Vec<TraceRow> = store.read_rows(&shard, Table::Traces)?;
        let (mut traces, earlier) = (before.clone(), std::mem::take(&mut shard.content.uncorrected));
        for trace in &mut traces {
            if let Some(own) = earlier.iter().find(|own| own.trace_id == trace.trace_id) {
                (trace.gold, trace.given_label) = (own.gold.clone(), own.label);
                trace.set_accepted_answers(&own.accepted);
            }
            if self.unlabelled.contains(&trace.trace_id) {
                trace.given_label = None;
            }
            let uncorrected = given(trace);
            for file in &self.files {
                // The file was checked only against the traces stored at the time. A clash with a later trace
                // is a warning, since an error here would block every command on the store.
                if let Err(error) = file.apply(trace, &self.dataset) {
                    store.events().warn(format!("{error}; that trace is not corrected"));
                }
            }
            shard.content.uncorrected.extend((given(trace) != uncorrected).then_some(uncorrected));
            segmentation::grade(trace, &reading);
        }
        // The shard is committed after its rollouts, so that an interruption leaves it still due for grading.
        let rollouts = self.measured.iter().filter(|commit| commit.content.shard == shard.name);
        regrade_rollouts(store, staging, &shard, rollouts, &traces, &reading)?;
        (shard.content.gradings, shard.content.grader) = (self.gradings, grading::VERSION);
        let mut writer = TableWriter::new(store, staging, Table::Traces)?;
        writer.write_rows(&traces)?;
        store.replace(shard, vec![writer.finish()?]).map(drop)
    }
}

fn grade_due_shards(store: &Store) -> Result<()> {
    let (gradings, mut shards) = (store.gradings()?, store.all_shards()?);
    shards.retain(|shard| gradings.is_due(shard));
    if shards.is_empty() {
        return Ok(());
    }
    let unfinished =
        "the store's last grading is unfinished; if you may only read it, have its owner run `cotlake grade`";
    let (staging, measured) = (&store.staging().context(unfinished)?, &store.measured()?);
    for shards in shards.chunk_by(|a, b| a.content.dataset == b.content.dataset) {
        let name = &shards[0].content.dataset;
        let dataset = store.dataset(name)?.context("a file is missing from the store's datasets folder")?;
        let own: Vec<Grading> = gradings.read(name)?;
        let grader = Grader {
            store,
            staging,
            dataset,
            unlabelled: own.iter().flat_map(|grading| &grading.unlabelled).copied().collect(),
            files: in_force(own)?,
            gradings: gradings.count(name),
            measured,
        };
        shards.iter().try_for_each(|shard| grader.grade(shard.clone()))?;
    }
    Ok(())
}

/// Applies any pending gradings to the stores, then runs `work`. Retries if another job replaces a file
/// meanwhile.
pub fn when_graded<T>(stores: &[Store], mut work: impl FnMut() -> Result<T>) -> Result<T> {
    let mut attempt = || {
        stores.iter().try_for_each(|store| grade_due_shards(&store.whole()))?;
        work()
    };
    for _ in 1..ATTEMPTS {
        match attempt() {
            Err(error) if error.is::<Replaced>() => {}
            outcome => return outcome,
        }
    }
    attempt()
}

/// Applies the gradings that some of a store's shards lack.
pub fn finish_grading(store: &Store) -> Result<()> {
    // Listing the shards is the check: it fails, and causes a retry, if another job has meanwhile added a
    // grading or committed a shard that lacks one.
    when_graded(std::slice::from_ref(store), || store.whole().shards().map(drop))
}
