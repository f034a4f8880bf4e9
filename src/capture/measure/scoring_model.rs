//! The model that a pass runs, and the tokenising of a trace's prefixes for that model.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cotlake_core::Events;
use cotlake_core::text::{Message, chain};
use cotlake_model::{Card, Checkpoint, Device, Network, Precision, Setup, Tokenizer, Variant};
use cotlake_store::{DEFAULT_RUN, ModelInfo, Run, Store, Table, identity};
use serde_json::{Map, Value};

use super::driver::Plan;
use super::settings::{Layout, Scope};
use super::stored::{NO_STEPS, Source, StoredTrace};
use crate::dump::too_long;
use crate::harmony;
use crate::input::Record;
use crate::job::{WorkerPlan, Workload};

/// All prefixes of a trace, as lengths into one list of token ids. Prefix k is the prompt and the first k
/// steps.
#[derive(Clone)]
pub struct Prefixes {
    pub tokens: Vec<u32>,
    /// The length in tokens of each prefix, starting with the prefix of no steps.
    pub ends: Vec<usize>,
    /// The length of each prefix without the response's white-space tokens at its end.
    pub trimmed: Vec<usize>,
    /// Whether the prompt opens the reasoning.
    pub opened: bool,
    /// The number of `tokens` before the response, or in a chain before the first step.
    pub prompt: usize,
}

impl Prefixes {
    /// The index and the positions of each step that has tokens.
    pub fn steps(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.ends.windows(2).map(|pair| pair[0]..pair[1]).enumerate().filter(|(_, span)| !span.is_empty())
    }
}

/// The model that a pass runs: the store's own, or the one that `--supervisor` names.
pub struct ScoringModel<'a> {
    /// The model's files and architecture.
    pub checkpoint: Checkpoint,
    /// The model's tokenizer.
    pub tokenizer: Tokenizer,
    /// The model card that `cotlake train` wrote, if the model comes from there.
    pub card: Option<Card>,
    /// The flags of the pass.
    pub scope: &'a Scope,
    precision: Precision,
    /// Whether this is the model with which the store was dumped.
    is_own: bool,
    /// Whether the tokenizer is the store's, so that stored token ids can be reused.
    same_tokens: bool,
}

/// The suffix of a run's `revision` if the model is on a server, where its commit is unknown.
pub const ON_SERVER: &str = " on a server";

fn own_model(store: &Store) -> Result<Checkpoint> {
    let (model, remedy) = (store.model(), "name it with --supervisor");
    ensure!(model.has_checkpoint(), "the store's model ran elsewhere, so its weights are unknown; {remedy}");
    let checkpoint = match store.model_folder()? {
        Some(folder) => {
            ensure!(Path::new(&folder).exists(), "the store's model is no longer in {folder}; {remedy}");
            Checkpoint::find(&folder, None, store.events())
        }
        None => Checkpoint::find(&model.name, Some(&model.revision), store.events()),
    };
    let checkpoint = checkpoint.with_context(|| format!("cannot find the store's model; {remedy}"))?;
    ensure!(checkpoint.revision == model.revision, "'{}' has changed since the dump; {remedy}", model.name);
    Ok(checkpoint)
}

impl<'a> ScoringModel<'a> {
    /// Finds the model. A Hugging Face model that the store has used before stays at the same commit.
    pub fn find(store: &Store, scope: &'a Scope) -> Result<Self> {
        let (model, events) = (store.model(), store.events());
        let checkpoint = match &scope.supervisor {
            None => own_model(store)?,
            Some(name) => {
                let mut runs = store.runs()?;
                runs.retain(|run| run.model == *name && !scope.fresh && !run.revision.ends_with(ON_SERVER));
                let of_run = runs.first().map(|run| run.revision.as_str());
                let pinned = if model.name == *name && model.has_checkpoint() {
                    Some(model.revision.as_str())
                } else {
                    of_run
                };
                Checkpoint::find(name, pinned, events)?
            }
        };
        let (tokenizer, card) = (Tokenizer::load(&checkpoint)?, Card::of(&checkpoint)?);
        if card.as_ref().is_some_and(|card| !card.finished) {
            let name = &checkpoint.name;
            events.warn(format!("the training of '{name}' has not ended; run it again to resume"));
        }
        let same_tokens = tokenizer.fingerprint == model.tokenizer;
        let is_own = same_tokens && checkpoint.revision == model.revision;
        // Another model takes its own default, unless the store was dumped in f32 or has run that model in f32.
        let is_in_f32 =
            |run: &Run| run.revision == checkpoint.revision && run.settings["precision"].is_null();
        let keeps_f32 =
            model.precision == Precision::F32.name() || !scope.fresh && store.runs()?.iter().any(is_in_f32);
        let stored = if is_own && model.precision != ModelInfo::IMPORTED {
            Some(model.precision.clone())
        } else {
            keeps_f32.then(|| Precision::F32.name())
        };
        let precision = scope.hardware.precision(&checkpoint, stored.as_deref())?;
        Ok(Self { checkpoint, tokenizer, card, scope, precision, is_own, same_tokens })
    }

    /// Where a pass with this model reports its progress and warnings.
    pub fn events(&self) -> &Events {
        &self.checkpoint.files.events
    }

    /// Describes this model's run into the table `measure`, with the settings that the store records for it.
    pub fn run(&self, measure: Table, mut settings: Value) -> Run {
        let Checkpoint { name, revision, .. } = &self.checkpoint;
        settings["supervisor's tokenizer"] = self.tokenizer.fingerprint.clone().into();
        if self.precision != Precision::F32 {
            settings["precision"] = self.precision.name().into();
        }
        let default = || if self.is_own { DEFAULT_RUN.to_owned() } else { name.clone() };
        let (model, revision) = (name.clone(), revision.clone());
        Run { measure, name: self.scope.run.clone().unwrap_or_else(default), model, revision, settings }
    }

    /// Fails if the model comes from `cotlake train`, since such a model does not follow instructions.
    pub fn require_untrained(&self) -> Result<()> {
        ensure!(
            self.card.is_none(),
            "'{}' comes from `train`, and follows no prompt; name a model that does with --model",
            self.checkpoint.name
        );
        Ok(())
    }

    /// A reason to skip the trace if it has no steps, or if the model was trained on its question, which
    /// would leak the answer.
    pub fn skip_reason(&self, trace: &StoredTrace) -> Option<String> {
        if trace.num_steps() == 0 {
            return Some(NO_STEPS.to_owned());
        }
        let seen = self.card.as_ref()?.questions.contains(&identity::question_id(&trace.row.question));
        seen.then(|| "the supervisor was trained on its question".to_owned())
    }

    /// The plan that replaces a trace's rows by those of `task`, unless the task exceeds the model's context.
    pub(super) fn replace_if_it_fits<T>(&self, task: T, workload: Workload) -> Plan<T> {
        let context = self.checkpoint.architecture.context;
        if workload.longest > context { Plan::Skip(too_long(context)) } else { Plan::Replace(task, workload) }
    }

    /// Divides the work among workers, and loads a copy of this variant of the model's ONNX graphs for each.
    pub fn load(&self, variant: Variant, workload: &Workload) -> Result<(WorkerPlan, Vec<Network>)> {
        let setup = Setup { variant, precision: self.precision, device: self.scope.hardware.device };
        let worker_plan = WorkerPlan::new(&self.scope.job, &self.checkpoint, setup, workload)?;
        worker_plan.load(&self.checkpoint, setup).map(|networks| (worker_plan, networks))
    }

    /// Like [`Self::load`], for a pass that hooks into the attention.
    pub(super) fn load_for_hooks(&self, workload: &Workload) -> Result<Vec<Network>> {
        ensure!(
            self.scope.hardware.device == Device::Cpu && self.checkpoint.export.is_none(),
            "ONNX Runtime's own attention, which a GPU and an export use, shows no weights; use --device cpu and a checkpoint"
        );
        Ok(self.load(Variant::Output, workload)?.1)
    }

    /// A chat prompt with `request` as the user's turn, and thinking switched off if the template allows that.
    fn chat_prompt(&self, request: String, source: &Source) -> Result<String> {
        let unthinking = Map::from_iter([("enable_thinking".to_owned(), false.into())]);
        self.tokenizer.render(&[Message::new("user", request)], &unthinking, source.prompts.date)
    }

    /// The token ids of a prompt, and of `cue` as the start of the assistant's reply.
    fn cued(&self, prompt: &str, cue: &str) -> Result<Vec<u32>> {
        let text = format!("{prompt}{}{cue}", harmony::missing_header(prompt, cue));
        Ok(self.tokenizer.encode_prompt(&text, self.tokenizer.has_template())?.ids)
    }

    /// The token ids of a chat prompt: `request` as the user's turn, then `cue` as the start of the
    /// assistant's reply, with thinking switched off.
    pub fn request(&self, request: String, cue: &str, source: &Source) -> Result<Vec<u32>> {
        let prompt = self.chat_prompt(request, source)?;
        self.cued(source.reading.tags.without_opening(&prompt).unwrap_or(&prompt), cue)
    }

    /// The same with no cue. Reasoning that the template opens is closed, so that the next token is the reply.
    pub(super) fn request_without_thinking(&self, request: String, source: &Source) -> Result<Vec<u32>> {
        let (prompt, tags) = (self.chat_prompt(request, source)?, &source.reading.tags);
        let closing = tags
            .without_opening(&prompt)
            .map(|_| format!("\n{}\n\n", tags.closing_after(&prompt, "").unwrap_or(tags.close.clone())));
        self.cued(&prompt, &closing.unwrap_or_default())
    }

    /// Tokenises a trace's prefixes in a layout. The stored token ids are reused if this model has the same
    /// tokenizer.
    pub fn prefixes(&self, trace: &StoredTrace, source: &Source, layout: Layout) -> Result<Prefixes> {
        if layout == Layout::Chain {
            let (tokens, ends) =
                self.tokenizer.encode_pieces(&chain::pieces(&trace.row.question, trace.steps()))?;
            return Ok(Prefixes { tokens, trimmed: ends.clone(), prompt: ends[0], ends, opened: false });
        }
        let (tags, text) = (&source.reading.tags, &trace.row.response);
        let prompt = if self.same_tokens && layout == Layout::Prompt {
            &trace.prompt
        } else {
            let prompts = if layout == Layout::Prompt { &source.prompts } else { &source.prompts.bare() };
            let begins_opened = tags.opening(text).is_none()
                && (tags.closes(text) || tags.without_opening(&trace.prompt.text).is_some());
            let record = Record { question: trace.row.question.clone(), ..Record::default() };
            &prompts.render(&self.tokenizer, &record, (!begins_opened).then_some(tags), Some(text))?
        };
        let response =
            if self.same_tokens { &trace.response } else { &self.tokenizer.encode_continuation(text)? };
        let ends: Vec<usize> =
            trace.bounds.iter().map(|&bound| prompt.ids.len() + response.count_before(bound)).collect();
        let blank: Vec<bool> = response.blanks().collect();
        let trimmed = |&end: &usize| {
            end - blank[..end - prompt.ids.len()].iter().rev().take_while(|&&blank| blank).count()
        };
        Ok(Prefixes {
            tokens: [&prompt.ids[..], &response.ids].concat(),
            trimmed: ends.iter().map(trimmed).collect(),
            ends,
            prompt: prompt.ids.len(),
            opened: tags.without_opening(&prompt.text).is_some(),
        })
    }
}
