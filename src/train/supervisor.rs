//! Training a GPT-2 on prefixes of chains of thought, from reading the input to saving the checkpoint.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cotlake_capture::{self, Chain};
use cotlake_core::hash::Fingerprinter;
use cotlake_core::text::chain;
use cotlake_core::{Events, count};
use cotlake_model::{Architecture, Card, Checkpoint, Objective, Tokenizer};
use cotlake_store::{identity, merged, require_same, write_atomically};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::examples::{Example, TrainingExample};
use crate::gpt2::Gpt2;
use crate::init;
use crate::settings::{Recipe, Training};
use crate::trainer::{STATE, Trainer};

const MOST_VALIDATION: usize = 256;

/// The numbers of chains that are not trained on, by reason.
type LeftOut = BTreeMap<String, usize>;

/// The chains that can be trained on. The others are counted in `left_out`, by their reason.
fn kept<T>(all: impl Iterator<Item = Result<T, impl ToString>>, left_out: &mut LeftOut) -> Vec<T> {
    let mut leave_out = |reason: String| *left_out.entry(reason).or_default() += 1;
    all.filter_map(|one| one.map_err(|reason| leave_out(reason.to_string())).ok()).collect()
}

fn report(left_out: LeftOut, events: &Events) {
    for (reason, chains) in left_out {
        events.warn(format!("left out {}: {reason}", count(chains, "chain")));
    }
}

fn example(
    chain: &Chain,
    objective: Objective,
    excluded: &HashSet<String>,
) -> Result<TrainingExample, &'static str> {
    let question = identity::question_id(&chain.question);
    if excluded.contains(&question) {
        return Err("its question is in --exclude");
    }
    let reply = match objective {
        Objective::Answer => {
            chain.gold.as_deref().filter(|gold| !gold.trim().is_empty()).ok_or("no gold answer")?
        }
        Objective::Outcome | Objective::Value => {
            chain::VERDICTS[usize::from(!chain.correct.ok_or("no gold answer or label")?)]
        }
    };
    let pieces = chain::pieces(&chain.question, chain.steps.iter().map(String::as_str));
    Ok(TrainingExample { question, pieces, reply: chain::reply(reply), values: Vec::new() })
}

/// Reads the input's chains as training examples, grouped by question.
fn examples(objective: Objective, settings: &Training, events: &Events) -> Result<Vec<Vec<TrainingExample>>> {
    let mut excluded = HashSet::new();
    for source in &settings.exclude {
        let questions = cotlake_capture::questions(source, &settings.reading, events)?;
        excluded.extend(questions.iter().map(|text| identity::question_id(text)));
    }
    let (chains, mut left_out) = cotlake_capture::chains(&settings.input, &settings.reading, events)?;
    let mut questions: Vec<Vec<TrainingExample>> = Vec::new();
    let limit = settings.recipe.limit.unwrap_or(usize::MAX);
    for chains in chains.chunk_by(|a, b| a.order == b.order).take(limit) {
        let examples = kept(chains.iter().map(|chain| example(chain, objective, &excluded)), &mut left_out);
        questions.extend(Some(examples).filter(|examples| !examples.is_empty()));
    }
    report(left_out, events);
    Ok(questions)
}

/// Splits the examples into a training set and a validation set. No question is in both.
pub fn split_validation(
    objective: Objective,
    recipe: &Recipe,
    mut questions: Vec<Vec<TrainingExample>>,
    source: &str,
) -> Result<[Vec<TrainingExample>; 2]> {
    questions.truncate(recipe.limit.unwrap_or(usize::MAX));
    let apart = recipe.config.validation.unwrap_or((questions.len() / 10).clamp(1, MOST_VALIDATION));
    ensure!(
        questions.len() > apart,
        "{source} has {} to train on, and validation alone takes {apart}; give more, or lower --validation",
        count(questions.len(), "question")
    );
    let validation: Vec<TrainingExample> =
        questions.split_off(questions.len() - apart).into_iter().flatten().collect();
    // One question's text may occur under two ids, so validation questions are also excluded by their text.
    let apart: HashSet<&str> = validation.iter().map(|example| example.question.as_str()).collect();
    let training: Vec<TrainingExample> =
        questions.into_iter().flatten().filter(|example| !apart.contains(&*example.question)).collect();
    ensure!(
        objective != Objective::Outcome || training.iter().any(|example| example.reply != training[0].reply),
        "the chains are all right or all wrong, and an outcome model needs both; train on a model's own responses"
    );
    Ok([training, validation])
}

/// Everything that affects the trained weights, keyed by flag name. A resumed training must match it.
fn recorded(recipe: &Recipe, base: Option<&Checkpoint>, examples: [&[TrainingExample]; 2]) -> Result<Value> {
    let mut input = Fingerprinter::default();
    for example in examples.into_iter().flatten() {
        input.add(example)?;
    }
    // A hub model is recorded by name, because a new commit on the hub is no reason to refuse to resume.
    let model = base.map(|base| if base.files.place().is_some() { &base.revision } else { &base.name });
    let input = json!({"input": input.finish(), "model": model});
    Ok(merged(&[recipe.recorded(), input]))
}

/// The model card of a finished or resumable training in `out`. Fails if the folder holds unrelated files.
fn begun(out: &Path) -> Result<Option<Card>> {
    let path = out.join(Card::FILE);
    if !path.exists() {
        let is_empty = cotlake_store::is_empty_dir(out)?;
        ensure!(is_empty, "{} holds other files than a training's; name another --out", out.display());
        return Ok(None);
    }
    Ok(Some(Card::read(&path)?).filter(|card| card.finished || out.join(STATE).exists()))
}

/// Finds the checkpoint to fine-tune; `None` when training from scratch. Fails if the model cannot be
/// trained.
pub fn base(recipe: &Recipe, events: &Events) -> Result<Option<Checkpoint>> {
    let base = recipe.base().map(|base| Checkpoint::find(base, None, events)).transpose()?;
    if let Some(base) = &base {
        Gpt2::new(&base.architecture).with_context(|| base.name.clone())?;
    } else {
        Architecture::from_config(&init::config(&recipe.shape, 1)).context("--width and --heads")?;
    }
    Ok(base)
}

/// A model that is to be trained.
pub struct TrainJob<'a> {
    pub objective: Objective,
    pub recipe: &'a Recipe,
    /// The folder of the resulting checkpoint.
    pub out: &'a Path,
    pub events: &'a Events,
}

/// Trains a supervisor or an outcome model on an input.
pub fn train(objective: Objective, settings: &Training, events: &Events) -> Result<()> {
    let state = TrainJob { objective, recipe: &settings.recipe, out: &settings.out, events };
    train_on(&state, || examples(objective, settings, events), &settings.input.join(", "))
}

/// Trains a model on the examples that `questions` gives, resuming or skipping a training that `state.out`
/// already holds. `source` names the examples' origin in error messages.
pub fn train_on(
    state: &TrainJob,
    questions: impl FnOnce() -> Result<Vec<Vec<TrainingExample>>>,
    source: &str,
) -> Result<()> {
    let TrainJob { objective, recipe, out, events } = *state;
    let shown = out.display();
    let begun = begun(out)?;
    let base = base(recipe, events)?;
    let [training, validation] = split_validation(objective, recipe, questions()?, source)?;
    let asked = recorded(recipe, base.as_ref(), [&training, &validation])?;
    let save = |card: &Card| write_atomically(&out.join(Card::FILE), &serde_json::to_vec_pretty(card)?);
    let mut card = if let Some(card) = begun {
        let other = format!(
            "{shown} holds a training with other chains or settings; repeat them, or name another --out"
        );
        let command = card.objective.commands().0;
        ensure!(card.objective == objective, "{other}: it comes from `train {command}`");
        require_same(&card.settings, &asked, "--").context(other)?;
        card
    } else {
        let inherited = base.as_ref().map(Card::of).transpose()?.flatten().map(|card| card.questions);
        let own = training.iter().chain(&validation).map(|example| example.question.clone());
        let questions = own.chain(inherited.into_iter().flatten()).collect();
        // The model card is saved first, so that weights never exist without the list of their training
        // questions.
        let card = Card { objective, finished: false, settings: asked, questions };
        save(&card)?;
        match &base {
            Some(base) => init::copy(base, out)?,
            None => init::create(&recipe.shape, &training, recipe.config.seed, out)?,
        }
        card
    };
    if card.finished {
        events.note(format!("{shown}: nothing to do; it is trained"));
        return Ok(());
    }

    let checkpoint = Checkpoint::find(&out.to_string_lossy(), None, events)?;
    let (model, tokenizer) = (Gpt2::new(&checkpoint.architecture)?, Tokenizer::load(&checkpoint)?);
    let mut left_out = LeftOut::new();
    let mut tokenised = |examples: Vec<TrainingExample>| {
        let all = examples.par_iter().map(|example| Example::new(example, &tokenizer, model.shape.context));
        anyhow::Ok(kept(all.collect::<Result<Vec<_>>>()?.into_iter(), &mut left_out))
    };
    let (training, validation) = (tokenised(training)?, tokenised(validation)?);
    report(left_out, events);
    ensure!(
        !training.is_empty() && !validation.is_empty(),
        "no chain is left to train or to validate on; give shorter ones, or a model with a longer context"
    );
    events.note(format!(
        "Training {} parameters on {} of {} tokens in all; validating on {}",
        model.shapes().values().map(|shape| shape.iter().product::<usize>()).sum::<usize>(),
        count(training.len(), "chain"),
        training.iter().map(Example::length).sum::<usize>(),
        validation.len(),
    ));
    Trainer::open(&model, recipe, out, events)?.run(&training, &validation)?;
    card.finished = true;
    save(&card)?;
    let _ = std::fs::remove_file(out.join(STATE));
    events.note(format!("{shown} holds the weights with the lowest validation loss"));
    Ok(())
}
