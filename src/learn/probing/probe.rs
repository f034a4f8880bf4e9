//! Fitting probes, and their controls.

use anyhow::{Context, Result, ensure};
use rand::seq::SliceRandom;
use rand::{SeedableRng, rngs::ChaCha8Rng};
use rayon::prelude::*;
use serde_json::json;

use super::apply::{ProbeRow, Sample};
use super::controls::{self, TfIdf};
use super::items;
use super::reader::Reader;
use super::saved::{self, Destination, Saved};
use crate::capture::measure;
use crate::engine::Engine;
use crate::learn::settings::positive;
use crate::methods::{Choice, Features, Provenance, Span};
use crate::stats::folds::{FOLDS, Folds};
use crate::stats::logistic::{Linear, Scaler, balanced, sigmoid};
use crate::store::{DEFAULT_RUN, Run, Store, Table, dataset};
use crate::terminal;

/// TF-IDF's rows are in memory, so it learns from at most so many.
const MOST_TEXTS: usize = 50_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
enum Level {
    /// A step's mean state
    #[default]
    Step,
    /// The mean state of a trace's reasoning
    Trace,
}

/// The settings of `train probe`.
#[derive(Clone, Debug, clap::Args)]
pub struct Probe {
    /// What it predicts: important, consequential, faulty, correct, any SQL expression, or a SELECT
    #[arg(long, value_name = "SQL", default_value = "important")]
    label: String,
    /// What it reads, at all layers
    #[arg(long, value_enum, default_value_t)]
    level: Level,
    /// The L2 penalty on the states' weights, which is scikit-learn's 1/C [default: 0.16 for each input]
    #[arg(long, value_name = "NUMBER", value_parser = positive)]
    penalty: Option<f64>,
    /// Seed of the MLP and of the shuffled labels
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    provenance: Provenance,
    #[command(flatten)]
    pub destination: Destination,
}

/// Fits the controls without one fold, and gives their rows for it.
fn control_rows(
    sample: &Sample,
    fold: usize,
    (surface, shuffled): (&[Vec<Vec<f32>>; 3], &[f64]),
    (width, penalty): (usize, Option<f64>),
) -> Vec<(i64, ProbeRow)> {
    let (training, held_out) = (sample.labelled(fold, false), sample.labelled(fold, true));
    let (targets, states) = (balanced(&sample.targets(&training)), sample.rows(&training));
    let mut rows = Vec::new();
    let mut add = |name: &str, logit: &dyn Fn(usize) -> f64, change: &dyn Fn(usize, &mut ProbeRow)| {
        for &at in &held_out {
            let mut row = sample.row(at, name, sigmoid(logit(at)));
            change(at, &mut row.1);
            rows.push(row);
        }
    };
    let names = ["position", "length", "surface"].into_iter().zip(surface);
    for (name, features) in names.skip(usize::from(sample.span == Span::Trace)) {
        let model = Linear::standardised(
            &training.iter().map(|&at| &features[at][..]).collect::<Vec<_>>(),
            &targets,
            Some(1.0),
        );
        add(name, &|at| model.logit(&features[at]), &|_, _| ());
    }

    let some: Vec<usize> = training.iter().copied().step_by(training.len().div_ceil(MOST_TEXTS)).collect();
    let texts: Vec<&str> = some.iter().map(|&at| sample.items[at].text.as_str()).collect();
    let words = TfIdf::fit(&texts);
    let vectors: Vec<Vec<f32>> = texts.iter().map(|text| words.row(text)).collect();
    let vectors: Vec<&[f32]> = vectors.iter().map(Vec::as_slice).collect();
    let model = Linear::fit(&vectors, &balanced(&sample.targets(&some)), &Scaler::centring(&vectors), 1.0);
    add("tfidf", &|at| model.logit(&words.row(&sample.items[at].text)), &|_, _| ());

    let model = Linear::standardised(
        &states,
        &balanced(&training.iter().map(|&at| shuffled[at]).collect::<Vec<_>>()),
        penalty,
    );
    add("shuffled", &|at| model.logit(sample.states.row(at)), &|at, row| {
        row.label = Some(shuffled[at] == 1.0)
    });

    let layers = states[0].len() / width;
    let of_layer = |layer: usize| {
        let own: Vec<&[f32]> = states.iter().map(|row| &row[layer * width..][..width]).collect();
        Linear::standardised(&own, &targets, penalty.map(|penalty| penalty / layers as f64))
    };
    for (layer, model) in (0..layers).into_par_iter().map(of_layer).collect::<Vec<_>>().iter().enumerate() {
        let logit = |at| model.logit(&sample.states.row(at)[layer * width..][..width]);
        add("layer", &logit, &|_, row| row.layer = Some(layer));
    }
    rows
}

/// Each labelled item's label after a shuffle among them.
fn shuffled(sample: &Sample, seed: u64) -> Vec<f64> {
    let labelled: Vec<usize> = (0..FOLDS).flat_map(|fold| sample.labelled(fold, true)).collect();
    let (mut labels, mut all) = (sample.targets(&labelled), vec![0.0; sample.items.len()]);
    labels.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
    labelled.into_iter().zip(labels).for_each(|(at, label)| all[at] = label);
    all
}

impl Probe {
    /// Its run's name: the label, if that is one word.
    pub fn name(&self) -> String {
        let is_word = self.label.chars().all(|c| c.is_alphanumeric() || c == '_');
        self.destination
            .run
            .clone()
            .unwrap_or_else(|| if is_word { self.label.clone() } else { DEFAULT_RUN.into() })
    }

    /// Fits the probes, saves them, and adds their predictions to the store.
    pub fn train(&self, store: &Store, engine: &Engine) -> Result<()> {
        let Self { label, penalty, seed, provenance, destination, .. } = self;
        let features = Features::all(engine, store, &Choice::default())?;
        let span = if self.level == Level::Step { Span::Step } else { Span::Trace };
        let mut items = items::load(&features, span, &destination.dataset)?;
        items::label(&mut items, &provenance.labels(&features, span, label)?);
        let own = json!({"label": label, "level": span, "penalty": penalty, "seed": seed, "dataset": destination.dataset});
        let run = Run {
            measure: Table::Probes,
            name: self.name(),
            model: store.model().name.clone(),
            revision: saved::revision(store, &items)?,
            settings: dataset::merged(&[own, json!(provenance)]),
        };
        let is_recorded = !destination.fresh && measure::is_recorded(store, &run)?;
        let folder = destination.folder(store, &run)?;
        if is_recorded && Saved::read(&folder).is_ok_and(|saved| saved.run.revision == run.revision) {
            terminal::note(format!("{}: nothing to do; it is trained", folder.display()));
            return Ok(());
        }

        let folds = Folds::new(items.iter().filter(|item| item.label.is_some()).map(|item| item.names));
        let sample = Sample::new(&features, span, &items, &folds)?;
        let [no, yes] = [0.0, 1.0].map(|class| items.iter().filter(|item| item.label == Some(class)).count());
        let has_both = |fold| {
            [0.0, 1.0].iter().all(|class| sample.targets(&sample.labelled(fold, false)).contains(class))
        };
        ensure!(
            (0..FOLDS).all(has_both),
            "the label `{label}` is true {yes} times and false {no} times, and a probe needs each in at least two of \
             {FOLDS} folds of questions; check --label and --source, or measure more"
        );
        terminal::note(format!("Fitting probes and controls on {} labels, {yes} of them true", no + yes));
        let (surface, shuffled) = (controls::surface(&items), shuffled(&sample, *seed));
        let fit = |fold| {
            let training = sample.labelled(fold, false);
            let (rows, targets) = (sample.rows(&training), balanced(&sample.targets(&training)));
            let mlp = Reader::mlp(&rows, &targets, *seed)
                .context("the MLP's loss is not finite; try another --seed")?;
            let controls =
                control_rows(&sample, fold, (&surface, &shuffled), (store.model().width, *penalty));
            Ok((vec![Reader::linear(&rows, &targets, *penalty), mlp], controls))
        };
        let (readers, controls): (Vec<_>, Vec<_>) =
            (0..FOLDS).into_par_iter().map(fit).collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let parts = vec!["linear".to_owned(), "mlp".to_owned()];
        let saved = Saved { run, reads: Some((span, saved::states_of(store))), parts, folds };
        saved.write(&folder, &readers, store.model().present_layers().len() * store.model().width)?;
        sample.record(store, &saved.run, (&saved.parts, &readers), controls.concat())?;
        terminal::note(format!("The probe is saved in {}", folder.display()));
        Ok(())
    }
}
