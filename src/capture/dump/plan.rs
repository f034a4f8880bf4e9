//! What a dump stores, and which shards are still to do.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use cotlake_core::text::grading;
use cotlake_store::{Commit, Dataset, Shard, Store};
use serde::Serialize;
use serde_json::Value;

use super::migration;
use super::settings::{Keep, StorageOptions};
use crate::corpus::Corpus;
use crate::grade;
use crate::job::Job;

/// What is stored of each trace.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Retention {
    /// The finest unit (token, step or trace) whose states are stored.
    pub keep: Keep,
    /// The layers in `hidden`; none unless tokens are kept.
    pub layers: Vec<usize>,
    /// Whether `hidden` has the prompt's tokens.
    pub prompt_states: bool,
    /// Whether `logits` is written.
    pub logits: bool,
}

impl Retention {
    /// Resolves the storage flags for the unit `keep` and a model with `layers` layers.
    pub fn new(settings: &StorageOptions, keep: Keep, layers: usize) -> Result<Self> {
        ensure!(
            keep == Keep::Tokens || !Self::needs_tokens(settings),
            "--layers and --prompt-states are about `hidden`; drop them, or use --keep tokens"
        );
        let layers = match &settings.layers {
            _ if keep != Keep::Tokens => Vec::new(),
            Some(chosen) => chosen.resolve(layers)?,
            None => (0..layers).collect(),
        };
        Ok(Self { keep, layers, prompt_states: settings.prompt_states, logits: settings.logits })
    }

    /// Whether `--layers` or `--prompt-states` is given. Both need `--keep tokens`.
    pub fn needs_tokens(settings: &StorageOptions) -> bool {
        settings.layers.is_some() || settings.prompt_states
    }
}

/// One shard to write: a range of questions whose traces are committed together.
pub struct Batch {
    /// The data set, and the range of question ranks.
    pub range: Shard,
    /// The number of traces that those questions have.
    pub traces: usize,
}

/// The number of questions in a full shard. Shards are small, so that a killed job loses little, but there
/// are at most 256 of them unless the input is very large.
fn shard_size(questions: usize) -> usize {
    questions.div_ceil(256).clamp(16, 4096)
}

/// The ranges of questions that this job must add. `traces` counts the traces in a range of questions.
///
/// If an earlier `--limit` or a repair left part of a shard missing, that part becomes a range of its own.
fn remaining(
    dataset: &Dataset,
    committed: &[Commit<Shard>],
    job: &Job,
    traces: impl Fn(Range<usize>) -> usize,
) -> Vec<Batch> {
    let ours = committed.iter().map(|commit| &commit.content).filter(|shard| shard.dataset == dataset.name);
    let ends: BTreeMap<usize, usize> = ours.map(|shard| (shard.start, shard.end)).collect();
    let wanted = job.wanted(dataset.questions);
    let mut batches = Vec::new();
    for first in (0..wanted).step_by(dataset.shard_size).skip(job.part.index).step_by(job.part.of) {
        let (mut start, last) = (first, wanted.min(first + dataset.shard_size));
        for (&end, &next) in ends.range(first..last).chain([(&last, &last)]) {
            if start < end {
                let range = Shard {
                    dataset: dataset.name.clone(),
                    start,
                    end,
                    grader: grading::VERSION,
                    gradings: 0,
                    uncorrected: Vec::new(),
                };
                batches.push(Batch { range, traces: traces(start..end) });
            }
            start = start.max(next);
        }
    }
    batches
}

/// Returns the store's description of the corpus and the shards that the job must add. Fails if the store
/// began this data set with another input or other settings. `traces` counts the traces in a range of
/// questions.
pub fn outstanding(
    store: Option<&Store>,
    corpus: &Corpus,
    settings: Value,
    job: &Job,
    traces: impl Fn(Range<usize>) -> usize,
) -> Result<(Dataset, Vec<Batch>)> {
    let (texts, labels) = corpus.fingerprints.clone();
    let mut dataset = Dataset {
        name: corpus.name.clone(),
        questions: corpus.questions(),
        shard_size: shard_size(corpus.questions()),
        texts,
        labels,
        settings,
        lacks_ids: Some(corpus.lacks_ids),
    };
    let mut committed = Vec::new();
    if let Some(store) = store
        && let Some(stored) = store.dataset(&corpus.name)?
    {
        if stored.is_of_first_release() {
            migration::adopt(store, &stored, &dataset, corpus)?;
        }
        (dataset, committed) = (store.add_dataset(&dataset)?, store.all_shards()?);
        // The error is ignored, so that a read-only store can still be found up to date.
        let _ = store.request(&dataset.name, job.wanted(dataset.questions));
        committed.iter().flat_map(|shard| &shard.files).try_for_each(|file| store.verify_size(file))?;
    }
    let batches = remaining(&dataset, &committed, job, traces);
    if batches.is_empty() {
        corpus.events.note(format!("{}: nothing to do; the store is up to date", corpus.name));
    }
    Ok((dataset, batches))
}

/// Records the data set and the number of questions requested, before the job adds its first shard.
pub fn begin(store: &Store, dataset: &Dataset, job: &Job) -> Result<()> {
    store.add_dataset(dataset)?;
    store.request(&dataset.name, job.wanted(dataset.questions))?;
    grade::update_grader(store, &dataset.name)
}
