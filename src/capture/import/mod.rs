//! `cotlake import`: writes hidden states or log-probabilities that another program captured into a store's shards.

mod captured;
mod logprobs;
mod settings;
mod source;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cotlake_core::Events;
use cotlake_store::{Store, merged};
use serde_json::json;

use crate::corpus::{Corpus, Entry, segmentation};
use crate::dump::{Activations, Batch, Finished, Keep, Pool, Retention, States, migration, plan, sink};
use crate::input::{self, Record};
use crate::job::Job;
use captured::Captured;
pub use settings::Import;
use source::Source;

/// The fields that may name a row's safetensors file: cotlake's own, and vLLM's.
const FILE_FIELDS: [&str; 2] = ["states", "hidden_states_path"];

/// The rows of the shards that are to be written, each with the index of its shard.
fn due<'a>(corpus: &'a Corpus, batches: &'a [Batch]) -> impl Iterator<Item = (usize, &'a Entry)> {
    let rows = |(shard, Batch { range, .. }): (usize, &Batch)| {
        corpus.rows(range.start..range.end).iter().map(move |entry| (shard, entry))
    };
    batches.iter().enumerate().flat_map(rows)
}

impl Import {
    /// The path of a row's safetensors file.
    fn path(&self, record: &Record) -> Result<PathBuf> {
        ensure!(
            record.responses.len() == 1,
            "it has {} responses; give each row one, the text that its states are of",
            record.responses.len()
        );
        let name = FILE_FIELDS.iter().find_map(|field| record.fields.get(*field));
        let name = name.context(
            "it has no field `states`; name its safetensors file there, or give its response `logprobs`",
        )?;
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

    fn job(&self) -> Job {
        Job { limit: self.limit, part: self.part, ..Job::default() }
    }

    /// Imports rows that name safetensors files.
    fn add_files(&self, corpus: &Corpus) -> Result<()> {
        let events = &corpus.events;
        let existing = Store::find(&self.store, events)?;
        let mut source = Source::find(self, existing.as_ref().map(Store::model), events)?;
        let job = self.job();
        let (finest, said) =
            self.with_row(corpus, &corpus.entries[0], |_, first| Ok((first.finest(), first.final_norm()?)))?;
        source.final_norm = source.final_norm.or(said);
        if finest.is_none() {
            source.drop_states();
        }
        let keep = self.keep_of(finest)?;
        let dtype = self.dtype.or(existing.as_ref().map(|store| store.model().dtype));
        let model = source.describe(dtype.unwrap_or_default())?;
        let existing =
            existing.map(|_| Store::open_or_create(&self.store, model.clone(), events)).transpose()?;
        let layers = if keep == Keep::Tokens { model.present_layers() } else { Vec::new() };
        let retention = Retention { keep, layers, prompt_states: false, logits: false };
        let recorded = merged(&[json!({"head": self.head}), json!(retention), json!(corpus.reading)]);
        let traces = |ranks| corpus.rows(ranks).len();
        let (dataset, batches) = plan::outstanding(existing.as_ref(), corpus, recorded, &job, traces)?;
        // Check every file before the store records any setting, so that a failed start can be retried with
        // other settings.
        let mut earlier = Vec::new();
        for (_, entry) in due(corpus, &batches) {
            self.with_row(corpus, entry, |record, captured| {
                let trace = source.trace(corpus, entry, record, captured)?;
                let statistics = captured.check(&model, &trace, &trace.places(&corpus.reading)?)?;
                ensure!(
                    earlier.iter().all(|first| *first == statistics),
                    "it has other kinds of states, or other statistics of its tokens, than the files before it"
                );
                earlier = vec![statistics];
                Ok(())
            })?;
        }
        let Some(statistics) = earlier.pop() else {
            // The error is ignored, so that a read-only store can still be found up to date.
            existing.inspect(|store| drop(store.add_vocabulary(|| source.vocabulary())));
            return Ok(());
        };
        let head = self.head.then(|| source.head(&model)).transpose()?;
        statistics.warn_of_gaps(&model, head.is_some(), events);
        let store = Store::open_or_create(&self.store, model.clone(), events)?;
        source.files.place().map(|place| store.set_model_folder(&place)).transpose()?;
        store.add_vocabulary(|| source.vocabulary())?;
        plan::begin(&store, &dataset, &job)?;
        sink::write_shards(&store, corpus, &retention, &batches, |sink, reducer, progress| {
            due(corpus, &batches).try_for_each(|(shard, entry)| {
                let finished = self.with_row(corpus, entry, |record, captured| {
                    let trace = source.trace(corpus, entry, record, captured)?;
                    let read = || captured.activations(reducer, &trace, head.as_ref());
                    let activations = trace.row.skipped.is_none().then(read).transpose()?;
                    Ok(Finished { shard, trace, activations })
                })?;
                let tokens = finished
                    .activations
                    .as_ref()
                    .map(|all| finished.trace.prompt.ids.len() + all.summaries.len());
                progress.add_tokens(tokens.unwrap_or(0))?;
                progress.add_trace(finished.trace.row.skipped.as_deref());
                sink.send(finished)
            })
        })
    }

    /// The unit to keep, where the input's finest is this one.
    fn keep_of(&self, finest: Option<Keep>) -> Result<Keep> {
        let has_tokens = finest == Some(Keep::Tokens);
        ensure!(has_tokens || !self.head, "--head needs the states of every token, which the input lacks");
        ensure!(
            has_tokens || self.keep != Keep::Tokens,
            "--keep tokens needs the states of every token, which the input lacks"
        );
        Ok(if matches!(finest, Some(Keep::Tokens | Keep::Steps)) { self.keep } else { Keep::Traces })
    }

    /// Imports rows whose responses have their tokens' log-probabilities.
    fn add_logprobs(&self, corpus: &Corpus) -> Result<()> {
        let (events, model, job) = (&corpus.events, logprobs::model(&self.model), self.job());
        let retention =
            Retention { keep: self.keep_of(None)?, layers: Vec::new(), prompt_states: false, logits: false };
        let open = || Store::open_or_create(&self.store, model.clone(), events);
        let existing = Store::find(&self.store, events)?.map(|_| open()).transpose()?;
        let recorded = merged(&[json!(retention), json!(corpus.reading)]);
        let traces = |ranks| corpus.rows(ranks).iter().map(|entry| entry.responses as usize).sum();
        let (dataset, batches) = plan::outstanding(existing.as_ref(), corpus, recorded, &job, traces)?;
        let each = |visit: &dyn Fn(Finished) -> Result<()>| {
            for (shard, entry) in due(corpus, &batches) {
                let record = corpus.record(entry)?;
                let name = |sample| segmentation::base_row(corpus, entry, &record, sample).name();
                ensure!(entry.responses > 0, "{}: it has no response", name(0));
                for sample in 0..entry.responses {
                    let (trace, summaries) =
                        logprobs::trace(corpus, entry, &record, sample).with_context(|| name(sample))?;
                    let activations = Activations::new(
                        Pool::default(),
                        States::Pooled(Default::default(), Vec::new()),
                        summaries,
                    );
                    visit(Finished {
                        shard,
                        activations: trace.row.skipped.is_none().then_some(activations),
                        trace,
                    })?;
                }
            }
            Ok(())
        };
        // Every row is checked before the store records any setting.
        each(&|_| Ok(()))?;
        if batches.is_empty() {
            return Ok(());
        }
        events.note(format!(
            "{}: no hidden states, so tables have the scores that log-probabilities allow",
            corpus.name
        ));
        let store = open()?;
        plan::begin(&store, &dataset, &job)?;
        sink::write_shards(&store, corpus, &retention, &batches, |sink, _, progress| {
            each(&|finished| {
                progress.add_tokens(finished.trace.response_ids().len())?;
                progress.add_trace(finished.trace.row.skipped.as_deref());
                sink.send(finished)
            })
        })
    }

    fn add(&self, corpus: &Corpus) -> Result<()> {
        // A request that failed has no log-probabilities, so the first row need not tell.
        for entry in &corpus.entries {
            let record = corpus.record(entry)?;
            if FILE_FIELDS.iter().any(|field| record.fields.contains_key(*field)) {
                break;
            } else if record.responses.iter().any(|response| response.logprobs.is_some()) {
                return self.add_logprobs(corpus);
            }
        }
        self.add_files(corpus)
    }

    /// Imports the traces of the input that the store lacks.
    pub fn run(&self, events: &Events) -> Result<()> {
        let corpora = migration::load(&self.store, &self.input, &self.reading, false, events)?;
        corpora.iter().try_for_each(|corpus| self.add(corpus))
    }
}
