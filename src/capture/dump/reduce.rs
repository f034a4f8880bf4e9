//! Turning a trace and its activations into the rows of every table.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::iter::repeat_n;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{
    ArrayRef, FixedSizeBinaryArray, Float32Array, Int32Array, Int64Array, ListArray, StringArray,
};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use cotlake_core::math::logits::Summary;
use cotlake_core::text::{Place, Segment, Tokenised};
use cotlake_store::{StagedFile, Staging, Store, Table, TableWriter, TokenRow};
use serde::Serialize;

use super::geometry::Steps;
use super::plan::Retention;
use super::settings::Keep;
use super::spool::{Pool, Spool};
use super::trace::{Activations, States, Trace};
use crate::corpus::{Disagreements, InputOptions, segmentation};

/// The store and settings that all shards of a dump are written with.
pub struct Reducer<'a> {
    /// The store that the shards are added to.
    pub store: &'a Store,
    /// The job's staging folder in the store, where files are written before they are committed.
    pub staging: &'a Staging,
    /// How responses are split and graded.
    pub reading: &'a InputOptions,
    /// Which states and logits are stored.
    pub retention: &'a Retention,
}

/// Writes the files of one shard, one file for each table.
pub struct ShardWriter<'a> {
    reducer: &'a Reducer<'a>,
    tables: BTreeMap<Table, TableWriter>,
}

const PROMPT: Place = Place { segment: Segment::Prompt, step: None };

fn ids(trace_id: i64, rows: usize) -> ArrayRef {
    Arc::new(Int64Array::from_value(trace_id, rows))
}

fn integers(values: impl Iterator<Item = Option<usize>>) -> ArrayRef {
    Arc::new(values.map(|value| value.map(|value| value as i32)).collect::<Int32Array>())
}

fn lists(values: Vec<f32>, width: usize) -> ArrayRef {
    let offsets = OffsetBuffer::from_lengths(repeat_n(width, values.len() / width));
    let item = Arc::new(Field::new_list_field(DataType::Float32, true));
    Arc::new(ListArray::new(item, offsets, Arc::new(Float32Array::from(values)), None))
}

/// A trace's rows of `tokens`. `places` and `summaries` have an item for each token of the response.
fn token_rows(trace: &Trace, response: &Tokenised, places: &[Place], summaries: &[Summary]) -> Vec<TokenRow> {
    let ids = trace.prompt.ids.iter().chain(&response.ids);
    let pieces = trace.prompt.pieces().chain(response.pieces());
    let places = repeat_n(&PROMPT, trace.prompt.ids.len()).chain(places);
    let summaries = repeat_n(None, trace.prompt.ids.len()).chain(summaries.iter().map(Some));
    let mut rows = Vec::new();
    for (((&token_id, piece), place), summary) in ids.zip(pieces).zip(places).zip(summaries) {
        // An imported trace may lack any statistic, which is then NaN and is stored as null.
        let known = |of: fn(&Summary) -> f32| summary.map(of).filter(|value| !value.is_nan());
        let top = summary.map(|summary| &summary.top).filter(|top| !top.is_empty());
        rows.push(TokenRow {
            trace_id: trace.row.trace_id,
            position: rows.len(),
            segment: place.segment.name().to_owned(),
            step: place.step,
            token_id,
            text: piece.to_owned(),
            logprob: known(|summary| summary.logprob),
            entropy: known(|summary| summary.entropy),
            max_prob: known(|summary| summary.max_prob),
            temp_scaled: known(|summary| summary.temp_scaled),
            logit_energy: known(|summary| summary.logit_energy),
            self_certainty: known(|summary| summary.self_certainty),
            top_ids: top.map(|top| top.iter().map(|top| top.0).collect()),
            top_logits: top.map(|top| top.iter().map(|top| top.1).collect()),
        });
    }
    rows
}

impl<'a> ShardWriter<'a> {
    /// Starts an empty shard. A table's file is created when its first row arrives.
    pub fn new(reducer: &'a Reducer) -> Self {
        Self { reducer, tables: BTreeMap::new() }
    }

    fn table(&mut self, table: Table) -> Result<&mut TableWriter> {
        Ok(match self.tables.entry(table) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(TableWriter::new(self.reducer.store, self.reducer.staging, table)?)
            }
        })
    }

    fn add_rows(&mut self, table: Table, rows: &[impl Serialize]) -> Result<()> {
        if rows.is_empty() { Ok(()) } else { self.table(table)?.write_rows(rows) }
    }

    /// Closes the files.
    pub fn finish(self) -> Result<Vec<StagedFile>> {
        self.tables.into_values().map(TableWriter::finish).collect()
    }

    /// Adds a trace to every table. A skipped trace has no activations, and gets only a row in `traces`.
    pub fn add(
        &mut self,
        mut trace: Trace,
        activations: Option<Activations>,
        disagreements: &mut Disagreements,
    ) -> Result<()> {
        let reading = self.reducer.reading;
        let segments = segmentation::segment(&mut trace.row, &trace.steps, trace.ends, reading)?;
        let graded = segmentation::grade(&mut trace.row, reading);
        disagreements.add(&trace.row.id, trace.row.given_label, graded);
        let response = trace.response.take().unwrap_or_default();
        let places = response.places(&segments.reasoning, &segments.steps);
        trace.row.prompt.clone_from(&trace.prompt.text);
        trace.row.prompt_tokens = trace.prompt.ids.len();
        trace.row.response_tokens = places.len();
        trace.row.reasoning_tokens =
            places.iter().filter(|place| place.segment == Segment::Reasoning).count();
        self.table(Table::Traces)?.write_rows(std::slice::from_ref(&trace.row))?;
        let Some(activations) = activations else { return Ok(()) };

        let (trace_id, start) = (trace.row.trace_id, trace.prompt.ids.len());
        let mut steps = segments.step_rows(&trace.row, &trace.steps)?;
        places.iter().filter_map(|place| place.step).for_each(|step| steps[step].tokens += 1);
        self.add_rows(Table::Steps, &steps)?;
        self.add_rows(Table::Tokens, &token_rows(&trace, &response, &places, &activations.summaries))?;
        self.add_pool(trace_id, PROMPT, &activations.prompt_pool)?;
        match &activations.states {
            States::Pooled(pools) => self.add_segments(trace_id, pools)?,
            States::Tokens(states) => {
                self.add_pools(trace_id, &places, states)?;
                self.add_geometry(trace_id, &places, states)?;
                if let Some(states) = &activations.prompt_states {
                    self.add_hidden(trace_id, 0, &vec![PROMPT; start], states)?;
                }
                self.add_hidden(trace_id, start, &places, states)?;
            }
        }
        activations.logits.map_or(Ok(()), |logits| self.add_logits(trace_id, start, &places, &logits))
    }

    /// Writes one span's mean and last state to `pooled`, a row for each layer. Each segment has its own lane
    /// (its own Parquet row groups), and all steps share one more.
    fn add_pool(&mut self, trace_id: i64, span: Place, pool: &Pool) -> Result<()> {
        if pool.rows == 0 {
            return Ok(());
        }
        let (present, width) =
            (self.reducer.store.model().present_layers(), self.reducer.store.model().width);
        let of_present = |states: &[f32]| {
            present.iter().flat_map(|layer| &states[layer * width..][..width]).copied().collect()
        };
        let layers = present.len();
        let columns = vec![
            ids(trace_id, layers),
            integers(present.iter().copied().map(Some)),
            Arc::new(StringArray::from_iter_values(repeat_n(span.segment.name(), layers))),
            integers(repeat_n(span.step, layers)),
            integers(repeat_n(Some(pool.rows), layers)),
            lists(of_present(&pool.mean()), width),
            lists(of_present(&pool.last), width),
        ];
        let lane = if span.step.is_some() { usize::MAX } else { span.segment as usize };
        self.table(Table::Pooled)?.write_columns(lane, columns)
    }

    fn add_pools(&mut self, trace_id: i64, places: &[Place], states: &Spool) -> Result<()> {
        let model = self.reducer.store.model();
        let by_step = self.reducer.retention.keep != Keep::Traces;
        let (mut reasoning, mut answer, mut step) = (Pool::default(), Pool::default(), Pool::default());
        states.blocks(|first, block| {
            for (at, row) in (first..).zip(block.chunks(model.layers * model.width)) {
                let place = places[at];
                if place.segment == Segment::Reasoning { &mut reasoning } else { &mut answer }.add(row);
                if by_step && place.step.is_some() {
                    step.add(row);
                    if places.get(at + 1) != Some(&place) {
                        self.add_pool(trace_id, place, &std::mem::take(&mut step))?;
                    }
                }
            }
            Ok(())
        })?;
        self.add_segments(trace_id, &[reasoning, answer])
    }

    fn add_segments(&mut self, trace_id: i64, [reasoning, answer]: &[Pool; 2]) -> Result<()> {
        self.add_pool(trace_id, Place { segment: Segment::Reasoning, step: None }, reasoning)?;
        self.add_pool(trace_id, Place { segment: Segment::Answer, step: None }, answer)
    }

    /// Writes the eigenvalues and energies that the SARE method needs. If `hidden` keeps every layer, the
    /// energies are left for `features` to compute from it.
    fn add_geometry(&mut self, trace_id: i64, places: &[Place], states: &Spool) -> Result<()> {
        let (model, retention) = (self.reducer.store.model(), self.reducer.retention);
        if retention.keep == Keep::Traces || model.captured_layers.is_some() {
            return Ok(());
        }
        let steps = Steps { trace_id, places, states, width: model.width, layers: model.layers };
        self.add_rows(Table::Spectra, &steps.spectra()?)?;
        if retention.layers.len() < model.layers {
            self.add_rows(Table::Energies, &steps.energies()?)?;
        }
        Ok(())
    }

    fn packed<'v>(&self, vectors: impl ExactSizeIterator<Item = &'v [f32]>, length: usize) -> ArrayRef {
        let dtype = self.reducer.store.model().dtype;
        let mut bytes = Vec::with_capacity(vectors.len() * length * dtype.size());
        vectors.for_each(|vector| dtype.pack(vector, &mut bytes));
        Arc::new(FixedSizeBinaryArray::new((length * dtype.size()) as i32, Buffer::from_vec(bytes), None))
    }

    /// Writes token states to `hidden`. Each layer has its own lane (its own Parquet row groups), so that a
    /// query on one layer reads no others.
    fn add_hidden(&mut self, trace_id: i64, start: usize, places: &[Place], states: &Spool) -> Result<()> {
        let (model, layers) = (self.reducer.store.model(), &self.reducer.retention.layers);
        if layers.is_empty() {
            return Ok(());
        }
        states.blocks(|first, block| {
            let rows = block.chunks(model.layers * model.width);
            let positions = integers((start + first..).take(rows.len()).map(Some));
            let steps = integers(places[first..][..rows.len()].iter().map(|place| place.step));
            for &layer in layers {
                let state = self
                    .packed(rows.clone().map(|row| &row[layer * model.width..][..model.width]), model.width);
                let layer_column = integers(repeat_n(Some(layer), rows.len()));
                let columns =
                    vec![ids(trace_id, rows.len()), layer_column, positions.clone(), steps.clone(), state];
                self.table(Table::Hidden)?.write_columns(layer, columns)?;
            }
            Ok(())
        })
    }

    fn add_logits(&mut self, trace_id: i64, start: usize, places: &[Place], logits: &Spool) -> Result<()> {
        let vocabulary = self.reducer.store.model().vocabulary;
        logits.blocks(|first, block| {
            let rows = block.chunks(vocabulary);
            let columns = vec![
                ids(trace_id, rows.len()),
                integers((start + first..).take(rows.len()).map(Some)),
                integers(places[first..][..rows.len()].iter().map(|place| place.step)),
                self.packed(rows, vocabulary),
            ];
            self.table(Table::Logits)?.write_columns(0, columns)
        })
    }
}
