//! Scoring a store's items by a probe or a critic.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::items::{self, Item};
use super::reader::Reader;
use super::saved::{self, Saved};

use crate::capture::measure::{self, OutcomeRow, Scope};
use crate::engine::Engine;
use crate::methods::{Choice, Features, Matrix, Provenance, Span};
use crate::stats::folds::Folds;
use crate::store::{Run, Store, Table};
use crate::terminal;

/// A row of `probes`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ProbeRow {
    pub step: Option<usize>,
    pub reader: String,
    pub layer: Option<usize>,
    pub fold: usize,
    pub label: Option<bool>,
    pub probability: f64,
}

/// Items with their states and folds.
pub struct Sample<'a> {
    pub span: Span,
    pub items: &'a [Item],
    pub folds: Vec<usize>,
    pub states: Matrix,
}

impl<'a> Sample<'a> {
    pub fn new(features: &Features, span: Span, items: &'a [Item], folds: &Folds) -> Result<Self> {
        let states = features.states(span, &items.iter().map(Item::key).collect::<Vec<_>>())?;
        let is_kept = |(item, &present): (&Item, &bool)| present || item.tokens == 0;
        ensure!(
            items.iter().zip(&states.present).all(is_kept),
            "some steps' states are not in the store; dump with --keep steps, or choose data sets with --dataset"
        );
        Ok(Self { span, items, folds: items.iter().map(|item| folds.of(item.names)).collect(), states })
    }

    /// The indices of the items that have states, and are in a fold or not in it.
    pub fn indices(&self, fold: usize, inside: bool) -> impl Iterator<Item = usize> {
        (0..self.items.len()).filter(move |&at| self.states.present[at] && (self.folds[at] == fold) == inside)
    }

    /// The indices of those that have labels too.
    pub fn labelled(&self, fold: usize, inside: bool) -> Vec<usize> {
        self.indices(fold, inside).filter(|&at| self.items[at].label.is_some()).collect()
    }

    pub fn rows(&self, indices: &[usize]) -> Vec<&[f32]> {
        indices.iter().map(|&at| self.states.row(at)).collect()
    }

    pub fn targets(&self, indices: &[usize]) -> Vec<f64> {
        indices.iter().filter_map(|&at| self.items[at].label).collect()
    }

    /// An item's row of `probes`.
    pub fn row(&self, at: usize, reader: &str, probability: f64) -> (i64, ProbeRow) {
        let Item { trace_id, number, label, .. } = self.items[at];
        let (step, label) = ((self.span != Span::Trace).then_some(number), label.map(|label| label == 1.0));
        (
            trace_id,
            ProbeRow {
                step,
                reader: reader.to_owned(),
                layer: None,
                fold: self.folds[at],
                label,
                probability,
            },
        )
    }

    /// Makes a run of what each fold's readers say of that fold, and of the controls' rows.
    pub fn record(
        &self,
        store: &Store,
        run: &Run,
        (names, readers): (&[String], &[Vec<Reader>]),
        mut rows: Vec<(i64, ProbeRow)>,
    ) -> Result<()> {
        for (fold, readers) in readers.iter().enumerate() {
            let indices: Vec<usize> = self.indices(fold, true).collect();
            for (name, reader) in names.iter().zip(readers) {
                let predicted = indices.iter().zip(reader.predict(&self.rows(&indices)));
                rows.extend(predicted.map(|(&at, probability)| self.row(at, name, probability)));
            }
        }
        // The controls count only the layers that the store has.
        let present = store.model().present_layers();
        rows.iter_mut().for_each(|(_, row)| row.layer = row.layer.map(|at| present[at]));
        if self.span != Span::Prefix {
            return measure::record(store, run, by_trace(rows));
        }
        let outcome = |(id, row): (i64, ProbeRow)| {
            (id, OutcomeRow { prefix: row.step.unwrap_or(0), probability: row.probability })
        };
        measure::record(store, run, by_trace(rows.into_iter().map(outcome)))
    }
}

fn by_trace<R>(rows: impl IntoIterator<Item = (i64, R)>) -> HashMap<i64, Vec<R>> {
    let mut traces = HashMap::<i64, Vec<R>>::new();
    rows.into_iter().for_each(|(trace_id, row)| traces.entry(trace_id).or_default().push(row));
    traces
}

/// Brings a run of a critic of the text up to date.
pub fn criticise(store: &Store, folder: &Path, saved: &Saved, run: &Run, mut scope: Scope) -> Result<()> {
    for (fold, part) in saved.parts.iter().enumerate() {
        let path = folder.join(part);
        ensure!(path.is_dir(), "{} is missing; run the training again to resume", path.display());
        scope.supervisor = Some(path.to_string_lossy().into_owned());
        measure::criticise(store, run, &scope, &|row| saved.folds.of(row.question_names()) == fold)?;
        scope.fresh = false;
    }
    Ok(())
}

/// The settings of `measure probe` and `measure critic`.
#[derive(Clone, Debug, clap::Args)]
pub struct Application {
    /// The folder that `train` saved it in
    #[arg(long, visible_aliases = ["probe", "critic"], value_name = "DIR")]
    model: PathBuf,
    /// The run's name [default: that in the store that it learnt from]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    run: Option<String>,
    /// Replaces a run of that name by another probe or critic
    #[arg(long)]
    fresh: bool,
    /// Takes only this data set; may be repeated
    #[arg(long, value_name = "NAME")]
    dataset: Vec<String>,
}

impl Application {
    /// Adds the predictions to the table `probes` or `critics`.
    pub fn apply(&self, store: &Store, engine: &Engine, table: Table) -> Result<()> {
        let saved = Saved::read(&self.model)?;
        ensure!(
            saved.run.measure == table,
            "{} is for the table `{}`; name another",
            self.model.display(),
            saved.run.measure.name()
        );
        let mut run = Run { name: self.run.clone().unwrap_or(saved.run.name.clone()), ..saved.run.clone() };
        let Some((span, _)) = saved.reads else {
            let scope = Scope { fresh: self.fresh, dataset: self.dataset.clone(), ..Scope::default() };
            return criticise(store, &self.model, &saved, &run, scope);
        };
        let readers = saved.readers(&self.model, store)?;
        let features = Features::all(engine, store, &Choice::default())?;
        let mut items = items::load(&features, span, &self.dataset)?;
        if table == Table::Probes {
            items::label(&mut items, &Provenance::of_probe(&features, &run.settings)?);
        }
        run.settings["trained as"] = json!(saved.run.revision);
        run.settings["dataset"] = json!(self.dataset);
        run.revision = saved::revision(store, &items)?;
        if !self.fresh && measure::is_recorded(store, &run)? {
            terminal::note(format!("{}, run '{}': nothing to do", table.name(), run.name));
            return Ok(());
        }
        Sample::new(&features, span, &items, &saved.folds)?.record(
            store,
            &run,
            (&saved.parts, &readers),
            Vec::new(),
        )?;
        terminal::note(format!("{}, run '{}': {} scored", table.name(), run.name, items.len()));
        Ok(())
    }
}
