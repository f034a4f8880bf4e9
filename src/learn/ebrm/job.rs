//! One run on one task with one seed, from its examples to its commit.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;

use super::planner::CHUNK;
use super::settings::{Settings, spell};
use super::training::{self, Trained};
use super::{network, trial};
use crate::learn::tensors;
use crate::math::hash;
use crate::model::Weights;
use crate::store::{self, Local, Planned, Store, Table, TableWriter, identity};
use crate::tasks::puzzles::{Example, Puzzle};
use crate::terminal::{self, count};

/// The entry of the weights' file that holds the losses of its training.
const EPOCHS: &str = "epochs";
/// The test examples whose rows are held at once.
const BLOCK: usize = 16 * CHUNK;

#[derive(Clone, Copy, Serialize)]
pub struct Job<'a> {
    pub run: &'a str,
    #[serde(rename = "task")]
    pub puzzle: Puzzle,
    pub seed: u64,
    #[serde(skip)]
    pub settings: &'a Settings,
}

/// A row with the columns that all tables begin with.
#[derive(Serialize)]
struct Keyed<'a, T> {
    #[serde(flatten)]
    job: &'a Job<'a>,
    #[serde(flatten)]
    row: &'a T,
}

impl Job<'_> {
    /// The seed of one use of randomness.
    pub fn stream(&self, name: &str) -> u64 {
        hash::mix(hash::of_text(&format!("{name} {}", self.puzzle.name())), self.seed)
    }

    fn place(&self) -> String {
        format!("'{}' on {}, seed {}", self.run, self.puzzle.name(), self.seed)
    }

    fn diverged(&self) -> String {
        format!(
            "the run {} diverged, and is not stored (lower --learning-rate, --step-size, --noise or --anchor)",
            self.place()
        )
    }

    fn write<T: Serialize>(&self, writer: &mut TableWriter, rows: &[T]) -> Result<()> {
        writer.write_rows(&Vec::from_iter(rows.iter().map(|row| Keyed { job: self, row })))
    }

    /// The weights that a run with the same training has saved, if they are as it left them.
    fn saved(&self, store: &Store, path: &Path) -> Result<Option<Trained>> {
        let found = store::checksum(path)?.unwrap_or_default();
        if store.planned()?.iter().all(|commit| commit.content.weights != found) {
            return Ok(None);
        }
        let local = Local::of(path)?;
        let file = Weights::open(&[local.path().to_owned()])?;
        Ok(Some(Trained {
            codec: tensors::read(&file, "", &network::codec_shapes(self.puzzle))?,
            energy: tensors::read(&file, "", &network::energy_shapes(self.settings))?,
            epochs: serde_json::from_str(file.note(EPOCHS).unwrap_or_default())?,
        }))
    }

    fn save(&self, trained: &Trained, path: &Path) -> Result<()> {
        let mut shapes = network::codec_shapes(self.puzzle);
        shapes.extend(network::energy_shapes(self.settings));
        let epochs = (EPOCHS, serde_json::to_string(&trained.epochs)?);
        tensors::write(path, &[("", &trained.codec), ("", &trained.energy)], &shapes, Some(epochs))
    }

    /// Plans the test examples into their three tables. Returns the mean direct, planned and constant scores.
    fn test(
        &self,
        trained: &Trained,
        constant: &[f32],
        test: &[Example],
        writers: &mut [TableWriter],
    ) -> Result<[f64; 3]> {
        let (chunks, mut sums) = (Vec::from_iter((0..).step_by(CHUNK).zip(test.chunks(CHUNK))), [0.0; 3]);
        let bar = terminal::bar(test.len() as u64, "planning {bar:30} {pos}/{len} examples");
        for block in chunks.chunks(BLOCK / CHUNK) {
            let planned = block.par_iter().map(|&chunk| trial::plan(self, trained, constant, chunk));
            for rows in planned.collect::<Result<Vec<_>>>().with_context(|| self.diverged())? {
                self.write(&mut writers[0], &rows.examples)?;
                self.write(&mut writers[1], &rows.iterations)?;
                self.write(&mut writers[2], &rows.points)?;
                for row in &rows.examples {
                    sums = [sums[0] + row.direct, sums[1] + row.planned, sums[2] + row.constant];
                }
                bar.inc(rows.examples.len() as u64);
            }
        }
        bar.finish_and_clear();
        Ok(sums.map(|sum| sum / test.len() as f64))
    }

    /// The name of its commit.
    pub fn name(&self) -> String {
        format!("{}-{}-{}", self.puzzle.name(), self.seed, identity::file_stem(self.run))
    }

    /// Does the job unless the store has it, and says whether it did. Its result replaces all that the run has with other settings.
    pub fn complete(&self, store: &Store) -> Result<bool> {
        let (task, settings, begun) = (self.puzzle.name(), self.settings, Instant::now());
        let name = self.name();
        let own = store.planned()?.into_iter().filter(|commit| commit.content.run == self.run);
        let (current, stale): (Vec<_>, Vec<_>) =
            own.partition(|commit| commit.content.settings == json!(settings));
        if current.iter().any(|commit| commit.name == name) {
            return Ok(false);
        }
        let sizes = [settings.train_examples, settings.validation_examples, settings.test_examples];
        let [examples, validation, test] = self.puzzle.splits(self.seed, sizes);
        let recipe = hash::fingerprint(json!(settings.of_training()).to_string());
        let file = format!("trained/{task}-{}-{}.safetensors", self.seed, &recipe[..12]);
        let path = store.root().join(&file);
        let train = || {
            let bar = terminal::bar(0, "training {bar:30} {pos}/{len} updates, {msg}");
            let trained = training::train(self, &examples, &validation, &bar);
            bar.finish_and_clear();
            trained.with_context(|| self.diverged())
        };
        let trained = self.saved(store, &path)?.map_or_else(train, Ok)?;

        let (staging, mut writers) = (store.staging()?, Vec::new());
        for table in [
            Table::EbrmExamples,
            Table::EbrmIterations,
            Table::EbrmTrajectories,
            Table::EbrmEpochs,
            Table::EbrmRuns,
        ] {
            writers.push(TableWriter::new(store, &staging, table)?);
        }
        let [direct, planned, constant] =
            self.test(&trained, &self.puzzle.constant(&examples), &test, &mut writers)?;
        self.write(&mut writers[3], &trained.epochs)?;
        let (recorded, epoch) = (json!(settings), training::best(&trained.epochs));
        let flags = recorded.as_object().into_iter().flatten().map(|(key, value)| (key, spell(value)));
        let row = json!({
            "metric": self.puzzle.metric(),
            "epoch": epoch,
            "iterations": settings.tester().iterations,
            "weights": file,
            "settings": BTreeMap::from_iter(flags.filter(|(_, value)| !value.is_empty())),
        });
        self.write(&mut writers[4], &[row])?;
        self.save(&trained, &path)?;
        if !stale.is_empty() {
            stale.iter().try_for_each(|commit| store.remove(commit))?;
            terminal::note(format!(
                "'{}': discarded {} with other settings",
                self.run,
                count(stale.len(), "result")
            ));
        }
        let content = Planned {
            run: self.run.into(),
            settings: recorded,
            weights_file: file,
            weights: store::checksum(&path)?.context("the weights were removed meanwhile; train again")?,
        };
        store.add(name, content, writers.into_iter().map(TableWriter::finish).collect::<Result<_>>()?)?;
        terminal::note(format!(
            "{}: epoch {epoch} of {}; {} {direct:.3} direct, {planned:.3} planned, {constant:.3} constant ({:.0} s)",
            self.place(),
            trained.epochs.len(),
            self.puzzle.metric(),
            begun.elapsed().as_secs_f64()
        ));
        Ok(true)
    }
}
