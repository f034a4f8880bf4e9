//! A dump: from an input to committed shards.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cotlake_core::Events;
use cotlake_model::{Checkpoint, Network, Precision, Setup, Tokenizer, Variant};
use cotlake_store::{ModelInfo, Store, merged};
use serde_json::{Value, json};

use super::estimate::Estimate;
use super::plan::{self, Retention};
use super::prompts::Prompts;
use super::settings::{Decoding, Settings, StorageOptions};
use super::trace::TraceBuilder;
use super::worker::Work;
use super::{migration, sink};
use crate::corpus::Corpus;
use crate::job::{LeadLimiter, WorkerPlan, Workload, workers};

/// Dumps data sets into one model's store. The model is loaded once, and only if there is work.
#[derive(Default)]
pub struct Dumper {
    model: String,
    root: PathBuf,
    events: Events,
    found: Option<(Checkpoint, Tokenizer)>,
    networks: Vec<Network>,
    /// The setup and the thread count with which `networks` were loaded.
    loaded: Option<(Setup, usize)>,
}

/// The settings that determine a data set's rows, keyed by flag name. The store records them, and a resumed
/// dump must match them.
fn recorded(corpus: &Corpus, prompts: &Prompts, retention: &Retention, settings: &Settings) -> Result<Value> {
    let decoding = &settings.decoding;
    let mut parts =
        vec![json!({"generate": decoding.generate}), json!(retention), json!(corpus.reading), json!(prompts)];
    if corpus.entries.iter().any(|entry| entry.responses == 0) {
        parts.push(json!({"samples": decoding.samples, "seed": decoding.seed}));
        parts.push(json!(decoding.generation()?));
    }
    Ok(merged(&parts))
}

fn model_info(
    checkpoint: &Checkpoint,
    tokenizer: &Tokenizer,
    storage: &StorageOptions,
    precision: Precision,
    stored: Option<&ModelInfo>,
) -> ModelInfo {
    let same_files = stored.filter(|stored| stored.revision == checkpoint.revision);
    ModelInfo {
        // Keep the stored name if the weights are the same: a model's folder may be renamed between runs.
        name: same_files.map_or(&checkpoint.name, |stored| &stored.name).clone(),
        revision: checkpoint.revision.clone(),
        tokenizer: tokenizer.fingerprint.clone(),
        layers: checkpoint.architecture.num_layers + 1,
        width: checkpoint.architecture.hidden_size,
        vocabulary: checkpoint.architecture.vocabulary,
        precision: precision.name(),
        captured_layers: None,
        dtype: storage.dtype.or(stored.map(|stored| stored.dtype)).unwrap_or_default(),
        final_norm: storage.final_norm.or(stored.map(|stored| stored.final_norm)).unwrap_or(true),
    }
}

impl Dumper {
    /// Creates a dumper for `model`, which is a Hugging Face name or a folder. Nothing is loaded yet.
    pub fn new(model: &str, store: &Path, events: &Events) -> Self {
        Self { model: model.to_owned(), root: store.to_owned(), events: events.clone(), ..Self::default() }
    }

    /// Adds the traces of this input that the store lacks. Returns each data set's name, with the number of
    /// questions requested.
    pub fn dump(&mut self, settings: &Settings) -> Result<Vec<(String, usize)>> {
        let Settings { input, reading, decoding, job, .. } = settings;
        let mut asked = Vec::new();
        decoding.generation()?;
        for corpus in migration::load(&self.root, input, reading, decoding.generate, &self.events)? {
            self.dump_corpus(&corpus, settings)?;
            asked.push((corpus.name.clone(), job.wanted(corpus.questions())));
        }
        Ok(asked)
    }

    fn dump_corpus(&mut self, corpus: &Corpus, settings: &Settings) -> Result<()> {
        let Settings { prompting, decoding, storage, hardware, job, .. } = settings;
        let prompts = &Prompts::new(prompting, corpus)?;
        let existing = Store::find(&self.root, &self.events)?;
        let stored_model = existing.as_ref().map(Store::model);
        let (checkpoint, tokenizer) = match &mut self.found {
            Some(found) => found,
            empty => {
                // A store keeps using the model revision that it began with, even if the hub has a newer one.
                let pinned = stored_model.filter(|stored| stored.name == self.model);
                let revision = pinned.map(|stored| stored.revision.as_str());
                let checkpoint = Checkpoint::find(&self.model, revision, &self.events)?;
                let tokenizer = Tokenizer::load(&checkpoint)?;
                empty.insert((checkpoint, tokenizer))
            }
        };
        let precision =
            hardware.precision(checkpoint, stored_model.map(|stored| stored.precision.as_str()))?;
        let model = model_info(checkpoint, tokenizer, storage, precision, stored_model);
        if let Some((name, _)) =
            prompting.template_arg.iter().find(|(name, _)| !tokenizer.uses_variable(name))
        {
            corpus.events.warn(format!(
                "no chat template of {} reads {name}, so that --template-arg changes nothing",
                model.name
            ));
        }
        checkpoint.name.clone_from(&model.name);
        let existing =
            existing.map(|_| Store::open_or_create(&self.root, model.clone(), &self.events)).transpose()?;

        if let Some((store, folder)) = existing.as_ref().zip(checkpoint.files.place()) {
            store.set_model_folder(&folder)?;
        }

        let builder = TraceBuilder { corpus, checkpoint, tokenizer, prompts, samples: decoding.samples };
        let traces = |ranks| corpus.rows(ranks).iter().map(|row| builder.count(row)).sum();
        let estimate = Estimate::new(&builder, decoding.max_new_tokens)?;
        let begun = existing.as_ref().map(|store| store.dataset(&corpus.name)).transpose()?.flatten();
        let stored_keep =
            begun.as_ref().and_then(|begun| serde_json::from_value(begun.settings["keep"].clone()).ok());
        let keep = match storage.keep.or(stored_keep) {
            Some(keep) => keep,
            None => estimate.default_keep(&model, storage, traces(0..corpus.questions()))?,
        };
        let retention = Retention::new(storage, keep, model.layers)?;
        let recorded = recorded(corpus, prompts, &retention, settings)?;
        let (dataset, batches) = plan::outstanding(existing.as_ref(), corpus, recorded, job, traces)?;
        if batches.is_empty() {
            return Ok(());
        }
        warn_of_idle_flags(corpus, prompts, decoding)?;
        let total = batches.iter().map(|batch| batch.traces).sum();
        estimate.check_disk(corpus, &self.root, &model, &retention, total)?;

        let questions = job.wanted(corpus.questions());
        let workload = Workload { questions, sequences: total, ..estimate.lengths };
        let setup =
            Setup { variant: Variant::of_store(model.final_norm), precision, device: hardware.device };
        let worker_plan = WorkerPlan::new(job, &checkpoint.architecture, setup, &workload);
        if self.loaded != Some((setup, worker_plan.threads)) || self.networks.len() != worker_plan.workers {
            self.networks.clear();
            (self.networks, self.loaded) =
                (worker_plan.load(checkpoint, setup)?, Some((setup, worker_plan.threads)));
        }
        // The store records the settings only after every check has passed, so that a failed start can be
        // retried with other settings.
        let store = Store::open_or_create(&self.root, model, &self.events)?;
        checkpoint.files.place().map(|place| store.set_model_folder(&place)).transpose()?;
        plan::begin(&store, &dataset, job)?;
        sink::write_shards(&store, corpus, &retention, &batches, |sink, reducer, progress| {
            let limiter = LeadLimiter::new(worker_plan.workers);
            let work = Work { builder: &builder, reducer, limiter, batches: &batches, settings, progress };
            workers::run_workers(&mut self.networks, |index, network, failed| {
                work.share(&worker_plan, index, network, sink, failed)
            })
        })
    }
}

/// Warns of flags that have no effect on this input, since the user would otherwise assume that they applied.
fn warn_of_idle_flags(corpus: &Corpus, prompts: &Prompts, decoding: &Decoding) -> Result<()> {
    let warn = |warning: &str| corpus.events.warn(format!("{}: {warning}", corpus.name));
    let asks_for_samples = decoding.samples > 1 || decoding.temperature.is_some();
    if asks_for_samples && corpus.entries.iter().all(|entry| entry.responses > 0) {
        warn("every row has a response, so none is sampled; add --generate for that");
    }
    if *prompts != Prompts::default() && corpus.record(&corpus.entries[0])?.prompt.is_some() {
        warn("rows that have their own prompt keep it; add --field prompt= to replace it");
    }
    Ok(())
}
