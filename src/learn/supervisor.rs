//! Training a GPT-2 on prefixes: from chains to a checkpoint's folder.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::examples::{Example, Lesson};
use super::gpt2::Gpt2;
use super::origin;
use super::settings::{Recipe, Training};
use super::trainer::{STATE, Trainer};
use crate::capture::{self, Chain};
use crate::math::hash::Fingerprinter;
use crate::model::{Architecture, Card, Checkpoint, Objective, Tokenizer};
use crate::store::{dataset, identity, write_atomically};
use crate::terminal::{self, count};
use crate::text::chain;

const MOST_VALIDATION: usize = 256;

/// The numbers of chains that are not trained on, by reason.
type LeftOut = BTreeMap<String, usize>;

fn report(left_out: LeftOut) {
    for (reason, chains) in left_out {
        terminal::warn(format!("left out {}: {reason}", count(chains, "chain")));
    }
}

fn lesson(chain: &Chain, objective: Objective, excluded: &HashSet<String>) -> Result<Lesson, &'static str> {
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
    Ok(Lesson { question, pieces, reply: chain::reply(reply), values: Vec::new() })
}

/// An input's lessons, by question.
fn lessons(objective: Objective, settings: &Training) -> Result<Vec<Vec<Lesson>>> {
    let mut excluded = HashSet::new();
    for source in &settings.exclude {
        excluded.extend(
            capture::questions(source, &settings.reading)?.iter().map(|text| identity::question_id(text)),
        );
    }
    let (chains, mut left_out) = capture::chains(&settings.input, &settings.reading)?;
    let mut questions: Vec<Vec<Lesson>> = Vec::new();
    for chains in chains.chunk_by(|a, b| a.order == b.order).take(settings.recipe.limit.unwrap_or(usize::MAX))
    {
        let lessons = chains.iter().filter_map(|chain| {
            lesson(chain, objective, &excluded)
                .inspect_err(|&reason| *left_out.entry(reason.into()).or_default() += 1)
                .ok()
        });
        questions.extend(Some(lessons.collect::<Vec<_>>()).filter(|lessons| !lessons.is_empty()));
    }
    report(left_out);
    Ok(questions)
}

/// The lessons to train on, and those to validate on. No question is in both.
pub fn divide(
    objective: Objective,
    recipe: &Recipe,
    mut questions: Vec<Vec<Lesson>>,
    source: &str,
) -> Result<[Vec<Lesson>; 2]> {
    questions.truncate(recipe.limit.unwrap_or(usize::MAX));
    let apart = recipe.course.validation.unwrap_or((questions.len() / 10).clamp(1, MOST_VALIDATION));
    ensure!(
        questions.len() > apart,
        "{source} has {} to train on, and validation alone takes {apart}; give more, or lower --validation",
        count(questions.len(), "question")
    );
    let validation: Vec<Lesson> =
        questions.split_off(questions.len() - apart).into_iter().flatten().collect();
    // One text may come under two ids.
    let apart: HashSet<&str> = validation.iter().map(|lesson| lesson.question.as_str()).collect();
    let training: Vec<Lesson> =
        questions.into_iter().flatten().filter(|lesson| !apart.contains(&*lesson.question)).collect();
    ensure!(
        objective != Objective::Outcome || training.iter().any(|lesson| lesson.reply != training[0].reply),
        "the chains are all right or all wrong, and an outcome model needs both; train on a model's own responses"
    );
    Ok([training, validation])
}

/// All that decides the weights, by the names of the flags.
fn recorded(recipe: &Recipe, base: Option<&Checkpoint>, lessons: [&[Lesson]; 2]) -> Result<Value> {
    let mut input = Fingerprinter::default();
    for lesson in lessons.into_iter().flatten() {
        input.add(lesson)?;
    }
    // The hub's newest commit may change under one name, which is no reason to refuse a resumption.
    let model = base.map(|base| if base.files.place().is_some() { &base.revision } else { &base.name });
    let input = json!({"input": input.finish(), "model": model});
    Ok(dataset::merged(&[recipe.recorded(), input]))
}

fn examples(
    lessons: &[Lesson],
    tokenizer: &Tokenizer,
    context: usize,
    left_out: &mut LeftOut,
) -> Result<Vec<Example>> {
    let all = lessons
        .par_iter()
        .map(|lesson| Example::new(lesson, tokenizer, context))
        .collect::<Result<Vec<_>>>()?;
    Ok(all
        .into_iter()
        .filter_map(|one| one.map_err(|reason| *left_out.entry(reason).or_default() += 1).ok())
        .collect())
}

/// The card of a training in `out` that has made progress. A folder of anything else is refused.
fn begun(out: &Path) -> Result<Option<Card>> {
    let path = out.join(Card::FILE);
    if !path.exists() {
        ensure!(
            crate::store::is_vacant(out)?,
            "{} holds other files than a training's; name another --out",
            out.display()
        );
        return Ok(None);
    }
    Ok(Some(Card::read(&path)?).filter(|card| card.finished || out.join(STATE).exists()))
}

/// The checkpoint that a recipe begins with, unless that is a new one. What cannot be trained is refused.
pub fn base(recipe: &Recipe) -> Result<Option<Checkpoint>> {
    let base = recipe.base().map(|base| Checkpoint::find(base, None)).transpose()?;
    if let Some(base) = &base {
        Gpt2::new(&base.architecture).with_context(|| base.name.clone())?;
    } else {
        Architecture::from_config(&origin::config(&recipe.shape, 1)).context("--width and --heads")?;
    }
    Ok(base)
}

/// A model that is to be trained.
pub struct Pupil<'a> {
    pub objective: Objective,
    pub recipe: &'a Recipe,
    /// Its checkpoint's folder.
    pub out: &'a Path,
}

/// Trains a supervisor or an outcome model on an input.
pub fn train(objective: Objective, settings: &Training) -> Result<()> {
    let pupil = Pupil { objective, recipe: &settings.recipe, out: &settings.out };
    teach(&pupil, || lessons(objective, settings), &settings.input.join(", "))
}

/// Trains a model on the lessons from `source`, or resumes its training, or finds it trained.
pub fn teach(
    pupil: &Pupil,
    questions: impl FnOnce() -> Result<Vec<Vec<Lesson>>>,
    source: &str,
) -> Result<()> {
    let Pupil { objective, recipe, out } = *pupil;
    let (begun, shape) = (begun(out)?, &recipe.shape);
    let base = base(recipe)?;
    let [training, validation] = divide(objective, recipe, questions()?, source)?;
    let asked = recorded(recipe, base.as_ref(), [&training, &validation])?;
    let save = |card: &Card| write_atomically(&out.join(Card::FILE), &serde_json::to_vec_pretty(card)?);
    let mut card = if let Some(card) = begun {
        let other = || {
            format!(
                "{} holds a training with other chains or settings; repeat them, or name another --out",
                out.display()
            )
        };
        ensure!(
            card.objective == objective,
            "{}: it comes from `train {}`",
            other(),
            card.objective.commands().0
        );
        dataset::require_same(&card.settings, &asked, "--").with_context(other)?;
        card
    } else {
        let inherited = base.as_ref().map(Card::of).transpose()?.flatten().map(|card| card.questions);
        let own = training.iter().chain(&validation).map(|lesson| lesson.question.clone());
        let questions = own.chain(inherited.into_iter().flatten()).collect();
        // The card goes first, so that no weights are ever there without their questions.
        let card = Card { objective, finished: false, settings: asked, questions };
        save(&card)?;
        match &base {
            Some(base) => origin::copy(base, out)?,
            None => origin::create(shape, &training, recipe.course.seed, out)?,
        }
        card
    };
    if card.finished {
        terminal::note(format!("{}: nothing to do; it is trained", out.display()));
        return Ok(());
    }

    let checkpoint = Checkpoint::find(&out.to_string_lossy(), None)?;
    let (model, tokenizer) = (Gpt2::new(&checkpoint.architecture)?, Tokenizer::load(&checkpoint)?);
    let mut left_out = LeftOut::new();
    let [training, validation] = [training, validation]
        .map(|lessons| examples(&lessons, &tokenizer, model.shape.context, &mut left_out));
    let (training, validation) = (training?, validation?);
    report(left_out);
    ensure!(
        !training.is_empty() && !validation.is_empty(),
        "no chain is left to train or to validate on; give shorter ones, or a model with a longer context"
    );
    terminal::note(format!(
        "Training {} parameters on {} of {} tokens in all; validating on {}",
        model.shapes().values().map(|shape| shape.iter().product::<usize>()).sum::<usize>(),
        count(training.len(), "chain"),
        training.iter().map(Example::length).sum::<usize>(),
        validation.len(),
    ));
    Trainer::open(&model, recipe, out)?.run(&training, &validation)?;
    card.finished = true;
    save(&card)?;
    let _ = std::fs::remove_file(out.join(STATE));
    terminal::note(format!("{} holds the weights with the lowest validation loss", out.display()));
    Ok(())
}
