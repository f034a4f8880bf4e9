//! An import: from states that were captured elsewhere to committed shards.

mod captured;
mod source;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::corpus::{Corpus, Entry};
use super::plan::{self, Batch, Part, Retention};
use super::progress::Progress;
use super::reduce::Reducer;
use super::settings::{Job, Keep, Reading};
use super::sink::{self, Finished};
use super::{Layers, anatomy};
use crate::flags::from_one;
use crate::input::{self, Record};
use crate::store::{Dtype, Store, dataset};
use captured::Captured;
use source::Source;

/// The fields that may name a row's file: ours, and vLLM's.
const FILE_FIELDS: [&str; 2] = ["states", "hidden_states_path"];

/// The settings of `import`.
#[derive(Clone, Debug, clap::Args)]
pub struct Import {
    /// The model whose states they are: a hub name or a folder. Its tokenizer and config.json are read, but it need not be one that runs here
    #[arg(long, value_name = "NAME|DIR")]
    model: String,
    /// Rows as `dump` takes them, each with one response and a field `states` that names its safetensors file
    #[arg(long, value_name = "SOURCE", required = true, num_args = 1..)]
    input: Vec<String>,
    /// The store to create, resume or add to
    #[arg(long, value_name = "DIR")]
    store: PathBuf,
    /// The folder that those names start from [default: the input's]
    #[arg(long, value_name = "DIR")]
    states: Option<PathBuf>,
    /// The layers that the files hold, in rising order, as in 2,16,last [default: all]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    layers: Option<Layers>,
    /// Whether their last layer is after the final norm: true from `transformers`, false from vLLM [default: what the files say]
    #[arg(long, value_name = "BOOL")]
    final_norm: Option<bool>,
    /// Computes the logits from the last layer, by the checkpoint's final norm and head
    #[arg(long)]
    head: bool,
    /// The finest unit whose states are stored
    #[arg(long, value_name = "UNIT", default_value = "steps")]
    keep: Keep,
    /// The type of the values in `hidden` [default: the store's, else f32]
    #[arg(long)]
    dtype: Option<Dtype>,
    /// Takes a fair sample of N questions, which a larger N extends
    #[arg(long, value_name = "N", value_parser = from_one())]
    limit: Option<usize>,
    /// Takes every Nth shard, from shard I; I counts from 0
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    part: Part,
    #[command(flatten)]
    reading: Reading,
}

impl Import {
    /// The file of a row.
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

    /// Does something with a row and its file; an error names both.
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
        open().with_context(|| anatomy::outline(corpus, entry, &record, 0).name())
    }

    fn add(&self, corpus: &Corpus) -> Result<()> {
        let existing = Store::find(&self.store)?;
        let mut source = Source::find(self, existing.as_ref().map(Store::model))?;
        let job = Job { limit: self.limit, part: self.part, ..Job::default() };
        if source.final_norm.is_none() {
            source.final_norm =
                self.with_row(corpus, &corpus.entries[0], |_, captured| captured.final_norm())?;
        }
        let model = source.describe(
            self.dtype.or(existing.as_ref().map(|store| store.model().dtype)).unwrap_or_default(),
        )?;
        let existing = existing.map(|_| Store::open_or_create(&self.store, model.clone())).transpose()?;
        let layers = if self.keep == Keep::Tokens { model.present_layers() } else { Vec::new() };
        let retention = Retention { keep: self.keep, layers, prompt_states: false, logits: false };
        let recorded =
            dataset::merged(&[json!({"head": self.head}), json!(retention), json!(corpus.reading)]);
        let traces = |ranks| corpus.rows(ranks).len();
        let (dataset, batches) = plan::outstanding(existing.as_ref(), corpus, recorded, &job, traces)?;
        let due = || {
            let rows = |(shard, Batch { range, .. }): (usize, &Batch)| {
                corpus.rows(range.start..range.end).iter().map(move |entry| (shard, entry))
            };
            batches.iter().enumerate().flat_map(rows)
        };
        // Nothing is recorded before all that can be refused has been, so a failed start binds no setting.
        let mut offers = Vec::new();
        for (_, entry) in due() {
            self.with_row(corpus, entry, |record, captured| {
                let offer = captured.check(&model, &source.trace(corpus, entry, record, captured)?)?;
                ensure!(
                    offers.iter().all(|first| *first == offer),
                    "it has other statistics of its tokens than the files before it"
                );
                offers = vec![offer];
                Ok(())
            })?;
        }
        let Some(offer) = offers.pop() else { return Ok(()) };
        let head = self.head.then(|| source.head(&model)).transpose()?;
        offer.warn_of_gaps(&model, head.is_some());
        let store = Store::open_or_create(&self.store, model.clone())?;
        source.files.place().map(|place| store.set_model_folder(&place)).transpose()?;
        plan::begin(&store, &dataset, &job)?;
        let staging = store.staging()?;
        let reducer =
            Reducer { store: &store, staging: &staging, reading: &corpus.reading, retention: &retention };
        let progress = Progress::new(&corpus.name, due().count());
        sink::with_sink(&reducer, &batches, |sink| {
            due().try_for_each(|(shard, entry)| {
                let finished = self.with_row(corpus, entry, |record, captured| {
                    let trace = source.trace(corpus, entry, record, captured)?;
                    let activations = trace
                        .row
                        .skipped
                        .is_none()
                        .then(|| captured.activations(&model, &trace, head.as_ref(), staging.path()));
                    Ok(Finished { shard, activations: activations.transpose()?, trace })
                })?;
                progress.add_tokens(
                    finished.activations.as_ref().map_or(0, |all| all.prompt_pool.rows + all.states.rows()),
                );
                progress.add_trace(finished.trace.row.skipped.as_deref());
                sink.send(finished)
            })
        })?;
        progress.report();
        super::finish_grading(&store)
    }

    /// Adds to the store whatever of the input it lacks.
    pub fn run(&self) -> Result<()> {
        super::migration::load(&self.store, &self.input, &self.reading, false)?
            .iter()
            .try_for_each(|corpus| self.add(corpus))
    }
}
