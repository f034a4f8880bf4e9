//! Fitting a critic: the value of a prefix, from its text or from its last token's states.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde_json::json;

use super::apply::{self, Sample};
use super::items::{self, Item};
use super::reader::Reader;
use super::saved::{self, Destination, Saved};
use crate::capture::Job;
use crate::capture::measure::{self, Scope};
use crate::engine::Engine;
use crate::learn::examples::Lesson;
use crate::learn::settings::Recipe;
use crate::learn::supervisor::{self, Pupil};
use crate::math::hash;
use crate::methods::{Choice, Features, Provenance, Span};
use crate::model::Objective;
use crate::stats::folds::{FOLDS, Folds};
use crate::stats::logistic::plain;
use crate::store::{Run, Store, Table, dataset, identity};
use crate::terminal;
use crate::text::chain;

/// The settings of `train critic`.
#[derive(Clone, Debug, clap::Args)]
pub struct Critic {
    /// Reads the stored states with a linear map, and not the text with a GPT-2
    #[arg(long, visible_alias = "activations", conflicts_with_all = ["Course", "Shape", "model", "limit", "folds"])]
    states: bool,
    /// Trains and scores only so many of the five folds, each of which takes a training of its own
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..=5))]
    folds: u8,
    #[command(flatten)]
    provenance: Provenance,
    #[command(flatten)]
    pub destination: Destination,
    #[command(flatten)]
    recipe: Recipe,
}

/// The lessons of the traces that have values and are not in a fold, by question.
fn lessons(items: &[Item], folds: &Folds, fold: usize) -> Vec<Vec<Lesson>> {
    let mut traces: Vec<&[Item]> = items.chunk_by(|a, b| a.trace_id == b.trace_id).collect();
    traces.retain(|prefixes| {
        folds.of(prefixes[0].names) != fold && prefixes.iter().any(|item| item.label.is_some())
    });
    traces.sort_by_key(|prefixes| prefixes[0].names[0]);
    let lesson = |prefixes: &&[Item]| Lesson {
        question: identity::question_id(&prefixes[0].text),
        pieces: chain::pieces(&prefixes[0].text, prefixes[1..].iter().map(|item| item.text.as_str())),
        reply: chain::reply(chain::VERDICTS[0]),
        values: prefixes.iter().map(|item| item.label).collect(),
    };
    traces
        .chunk_by(|a, b| a[0].names[0] == b[0].names[0])
        .map(|traces| traces.iter().map(lesson).collect())
        .collect()
}

impl Critic {
    /// Its run's name.
    pub fn name(&self) -> String {
        self.destination.run.clone().unwrap_or(if self.states { "states" } else { "text" }.into())
    }

    /// Fits the critic, saves it, and adds its predictions to the store.
    pub fn train(&self, store: &Store, engine: &Engine) -> Result<()> {
        let Self { states, provenance, destination, recipe, .. } = self;
        let features = Features::all(engine, store, &Choice::default())?;
        let mut items = items::load(&features, Span::Prefix, &destination.dataset)?;
        items::label(&mut items, &provenance.values(&features)?);
        let valued = || items.iter().filter(|item| item.label.is_some());
        let folds = Folds::new(valued().map(|item| item.names));
        ensure!(
            (0..FOLDS).all(|fold| valued().any(|item| folds.of(item.names) != fold)),
            "{} prefixes have a value, and a critic needs some in at least two of {FOLDS} folds of questions; \
             check --source and --reward, or run `cotlake measure STORE rollouts`",
            valued().count()
        );
        let mut settings = vec![json!({"states": states, "dataset": destination.dataset}), json!(provenance)];
        settings.extend((!states).then(|| recipe.recorded()));
        let run = Run {
            measure: Table::Critics,
            name: self.name(),
            model: if *states {
                store.model().name.clone()
            } else {
                recipe.base().unwrap_or("a new GPT-2").into()
            },
            revision: if *states {
                saved::revision(store, &items)?
            } else {
                hash::fingerprint(serde_json::to_vec(&Vec::from_iter(
                    valued().map(|item| (item.key(), &item.text, item.label)),
                ))?)
            },
            settings: dataset::merged(&settings),
        };
        let is_recorded = !destination.fresh && measure::is_recorded(store, &run)?;
        let folder = destination.folder(store, &run)?;
        let is_saved =
            !destination.fresh && Saved::read(&folder).is_ok_and(|saved| saved.run.revision == run.revision);
        if !states {
            // Unlike a regression, these may have taken hours.
            ensure!(
                is_saved || destination.fresh || Saved::read(&folder).is_err(),
                "{} was trained on other values; name another --run, or discard it with --fresh",
                folder.display()
            );
            let parts = (0..self.folds).map(|fold| format!("fold-{fold}")).collect();
            return self.on_text(store, &items, &Saved { run, reads: None, parts, folds }, &folder, is_saved);
        }
        if is_recorded && is_saved {
            terminal::note(format!("{}: nothing to do; it is trained", folder.display()));
            return Ok(());
        }
        let sample = Sample::new(&features, Span::Prefix, &items, &folds)?;
        let fit = |fold| {
            let training = sample.labelled(fold, false);
            ensure!(!training.is_empty(), "the prefixes that have values have no tokens");
            Ok(vec![Reader::linear(&sample.rows(&training), &plain(&sample.targets(&training)), None)])
        };
        let readers = (0..FOLDS).into_par_iter().map(fit).collect::<Result<Vec<_>>>()?;
        let reads = Some((Span::Prefix, saved::states_of(store)));
        let saved = Saved { run, reads, parts: vec!["linear".into()], folds };
        saved.write(&folder, &readers, store.model().present_layers().len() * store.model().width)?;
        sample.record(store, &saved.run, (&saved.parts, &readers), Vec::new())?;
        terminal::note(format!("The critic is saved in {}", folder.display()));
        Ok(())
    }

    /// Trains a GPT-2 for each fold. Unless it `resumes`, those from before are discarded.
    fn on_text(
        &self,
        store: &Store,
        items: &[Item],
        saved: &Saved,
        folder: &Path,
        resumes: bool,
    ) -> Result<()> {
        let source = |fold| format!("the store without fold {fold}");
        if !resumes {
            // Nothing is discarded before all that can be refused has been.
            supervisor::base(&self.recipe)?;
            for fold in 0..saved.parts.len() {
                supervisor::divide(
                    Objective::Value,
                    &self.recipe,
                    lessons(items, &saved.folds, fold),
                    &source(fold),
                )?;
            }
            store.remove_run(&saved.run)?;
            for old in (0..FOLDS).map(|fold| folder.join(format!("fold-{fold}"))).filter(|old| old.exists()) {
                std::fs::remove_dir_all(&old).with_context(|| format!("cannot remove {}", old.display()))?;
            }
        }
        saved.write(folder, &[], 0)?;
        for (fold, part) in saved.parts.iter().enumerate() {
            let pupil = Pupil { objective: Objective::Value, recipe: &self.recipe, out: &folder.join(part) };
            supervisor::teach(&pupil, || Ok(lessons(items, &saved.folds, fold)), &source(fold))?;
        }
        let job = Job { threads: self.recipe.threads, ..Job::default() };
        let scope = Scope { dataset: self.destination.dataset.clone(), job, ..Scope::default() };
        apply::criticise(store, folder, saved, &saved.run, scope)
    }
}
