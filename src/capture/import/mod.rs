//! `cotlake import`: writes hidden states that another program captured into a store's shards.

mod captured;
mod settings;
mod source;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cotlake_core::Events;
use cotlake_store::{Store, merged};
use serde_json::json;

use crate::corpus::{Corpus, Entry, segmentation};
use crate::dump::{Batch, Finished, Keep, Retention, migration, plan, sink};
use crate::input::{self, Record};
use crate::job::Job;
use captured::Captured;
pub use settings::Import;
use source::Source;

/// The fields that may name a row's safetensors file: cotlake's own, and vLLM's.
const FILE_FIELDS: [&str; 2] = ["states", "hidden_states_path"];

impl Import {
    /// The path of a row's safetensors file.
    fn path(&self, record: &Record) -> Result<PathBuf> {
        ensure!(
            record.responses.len() == 1,
            "it has {} responses; give each row one, the text that its states are of",
            record.responses.len()
        );
        let name = FILE_FIELDS.iter().find_map(|field| record.fields.get(*field));
        let name = name.context("it has no field `states`; name its safetensors file there")?;
        let input = Path::new(&self.input[0]);
        let own = if input.is_dir() {
            input
        } else {
            input.parent().filter(|_| input::is_path(&self.input[0])).unwrap_or(Path::new(""))
        };
        Ok(self.states.as_deref().unwrap_or(own).join(name))
    }

    /// Calls `work` with a row's record and its opened file. An error names both the row and the file.
    fn with_row<T>(
        &self,
        corpus: &Corpus,
        entry: &Entry,
        work: impl FnOnce(&Record, &Captured) -> Result<T>,
    ) -> Result<T> {
        let record = corpus.record(entry)?;
        let open = || {
            let path = self.path(&record)?;
            Captured::open(&path)
                .and_then(|captured| work(&record, &captured))
                .with_context(|| path.display().to_string())
        };
        open().with_context(|| segmentation::base_row(corpus, entry, &record, 0).name())
    }

    fn add(&self, corpus: &Corpus) -> Result<()> {
        let events = &corpus.events;
        let existing = Store::find(&self.store, events)?;
        let mut source = Source::find(self, existing.as_ref().map(Store::model), events)?;
        let job = Job { limit: self.limit, part: self.part, ..Job::default() };
        if source.final_norm.is_none() {
            source.final_norm =
                self.with_row(corpus, &corpus.entries[0], |_, captured| captured.final_norm())?;
        }
        let dtype = self.dtype.or(existing.as_ref().map(|store| store.model().dtype));
        let model = source.describe(dtype.unwrap_or_default())?;
        let existing =
            existing.map(|_| Store::open_or_create(&self.store, model.clone(), events)).transpose()?;
        let layers = if self.keep == Keep::Tokens { model.present_layers() } else { Vec::new() };
        let retention = Retention { keep: self.keep, layers, prompt_states: false, logits: false };
        let recorded = merged(&[json!({"head": self.head}), json!(retention), json!(corpus.reading)]);
        let traces = |ranks| corpus.rows(ranks).len();
        let (dataset, batches) = plan::outstanding(existing.as_ref(), corpus, recorded, &job, traces)?;
        let due = || {
            let rows = |(shard, Batch { range, .. }): (usize, &Batch)| {
                corpus.rows(range.start..range.end).iter().map(move |entry| (shard, entry))
            };
            batches.iter().enumerate().flat_map(rows)
        };
        // Check every file before the store records any setting, so that a failed start can be retried with
        // other settings.
        let mut earlier = Vec::new();
        for (_, entry) in due() {
            self.with_row(corpus, entry, |record, captured| {
                let statistics = captured.check(&model, &source.trace(corpus, entry, record, captured)?)?;
                ensure!(
                    earlier.iter().all(|first| *first == statistics),
                    "it has other statistics of its tokens than the files before it"
                );
                earlier = vec![statistics];
                Ok(())
            })?;
        }
        let Some(statistics) = earlier.pop() else { return Ok(()) };
        let head = self.head.then(|| source.head(&model)).transpose()?;
        statistics.warn_of_gaps(&model, head.is_some(), events);
        let store = Store::open_or_create(&self.store, model.clone(), events)?;
        source.files.place().map(|place| store.set_model_folder(&place)).transpose()?;
        plan::begin(&store, &dataset, &job)?;
        sink::write_shards(&store, corpus, &retention, &batches, |sink, reducer, progress| {
            due().try_for_each(|(shard, entry)| {
                let finished = self.with_row(corpus, entry, |record, captured| {
                    let trace = source.trace(corpus, entry, record, captured)?;
                    let read = || captured.activations(&model, &trace, head.as_ref(), reducer.staging.path());
                    let activations = trace.row.skipped.is_none().then(read).transpose()?;
                    Ok(Finished { shard, trace, activations })
                })?;
                let tokens =
                    finished.activations.as_ref().map(|all| all.prompt_pool.rows + all.summaries.len());
                progress.add_tokens(tokens.unwrap_or(0))?;
                progress.add_trace(finished.trace.row.skipped.as_deref());
                sink.send(finished)
            })
        })
    }

    /// Imports the traces of the input that the store lacks.
    pub fn run(&self, events: &Events) -> Result<()> {
        let corpora = migration::load(&self.store, &self.input, &self.reading, false, events)?;
        corpora.iter().try_for_each(|corpus| self.add(corpus))
    }
}
