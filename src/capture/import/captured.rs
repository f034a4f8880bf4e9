//! Reading and checking the safetensors file that holds one imported trace's token ids and hidden states.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cotlake_core::Events;
use cotlake_core::math::logits::{self, Summary};
use cotlake_core::math::vector;
use cotlake_core::text::{Place, Segment};
use cotlake_model::{Unembedding, Weights};
use cotlake_store::ModelInfo;

use crate::dump::prefill::SPOOL_BYTES;
use crate::dump::reduce::Reducer;
use crate::dump::{Activations, Keep, Pool, Spool, States, Trace};

const TOKENS: &str = "token_ids";
const STATES: &str = "hidden_states";
const LOGITS: &str = "logits";
/// The tensors of pooled states: the mean and the last state of the prompt, the reasoning, the answer and each step.
const POOLED: [[&str; 2]; 4] = [
    ["prompt_mean", "prompt_last"],
    ["reasoning_mean", "reasoning_last"],
    ["answer_mean", "answer_last"],
    ["step_mean", "step_last"],
];
/// The per-token statistics that a file may hold, named as in the table `tokens`, each with its valid range.
const STATISTICS: [(&str, f32, f32); 6] = [
    ("logprob", f32::MIN, 0.0),
    ("entropy", 0.0, f32::MAX),
    ("max_prob", 0.0, 1.0),
    ("temp_scaled", 0.0, 1.0),
    ("logit_energy", f32::MIN, f32::MAX),
    ("self_certainty", 0.0, f32::MAX),
];
/// How far rounding may take a value out of its range.
pub const ROUNDING: f32 = 1e-3;
/// The number of tokens whose states are read from the file at a time.
const BLOCK: usize = 64;

pub struct Captured(Weights);

/// Which states a file has, whether it has logits, and which per-token statistics it lacks.
#[derive(PartialEq)]
pub struct TokenStatistics {
    finest: Option<Keep>,
    /// Which of the reasoning's two pooled states it has.
    pooled: [bool; 2],
    logits: bool,
    lacking: Vec<&'static str>,
}

impl TokenStatistics {
    /// Warns of the scoring methods that cannot run because the files lack statistics or layers.
    pub fn warn_of_gaps(&self, model: &ModelInfo, has_head: bool, events: &Events) {
        if !self.logits && !has_head && !self.lacking.is_empty() {
            let kinetics = if self.lacking.contains(&"entropy") { ", kinetics among them," } else { "" };
            events.warn(format!(
                "the files have no logits and no {}, so the methods that read those{kinetics} are left out; --head computes them",
                self.lacking.join(", ")
            ));
        }
        if !model.has_states() {
            events.warn("the files have no hidden states, so kinetics, CoE and SARE are left out");
        } else if self.finest != Some(Keep::Tokens) && !self.pooled[0] {
            events.warn("the files have no reasoning_mean, so kinetics and CoE, which read it, are left out");
        } else if model.captured_layers.is_some() {
            events.warn(
                "the files lack some layers, so kinetics, CoE and SARE, which go through all of them, are left out",
            );
        }
    }
}

impl Captured {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(
            path.is_file(),
            "there is no such file; check the row, or name the files' folder with --states"
        );
        let weights = Weights::open(&[path.to_owned()]).ok();
        weights.map(Self).context("it is not a whole safetensors file; capture it again")
    }

    /// The value of `key` in the metadata of the safetensors header.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.0.note(key)
    }

    /// Whether the file's last layer is taken after the final norm; `None` if the header does not say.
    pub fn final_norm(&self) -> Result<Option<bool>> {
        let Some(said) = self.note("final_norm") else { return Ok(None) };
        let is_normed = said.to_lowercase().parse::<bool>().ok();
        is_normed.map(Some).with_context(|| format!("its final_norm is '{said}'; write true or false"))
    }

    /// The finest unit whose states the file has, if it has any.
    pub fn finest(&self) -> Option<Keep> {
        let has_any = |names: &[&str]| names.iter().any(|name| self.0.has(name));
        let units =
            [(Keep::Tokens, &[STATES][..]), (Keep::Steps, &POOLED[3]), (Keep::Traces, POOLED.as_flattened())];
        units.into_iter().find(|(_, names)| has_any(names)).map(|(keep, _)| keep)
    }

    /// The pools of the prompt, of the reasoning, of the answer and then of each step, from the file's pooled states.
    fn pools(&self, model: &ModelInfo, trace: &Trace, places: &[Place]) -> Result<Vec<Pool>> {
        let (layers, width) = (model.present_layers(), model.width);
        // The states of one of a tensor's spans, with zeros at the layers that the file lacks.
        let read = |name: &str, spans: Option<usize>, span: usize| {
            let expected = [spans.as_slice(), &[layers.len(), width]].concat();
            let Some(found) = self.0.shape(name) else { return Ok(Vec::new()) };
            let remedy = if spans.is_some() {
                "give the row its steps, or check --split"
            } else {
                "check --model and --layers"
            };
            ensure!(
                found == expected,
                "{name} has the shape {found:?}, and {expected:?} is expected; {remedy}"
            );
            let (values, mut whole) =
                (self.rows(name, span..span + 1, layers.len() * width)?, vec![0.0; model.layers * width]);
            ensure!(vector::first_non_finite(&values).is_none(), "{name} holds a value that is not finite");
            layers
                .iter()
                .zip(values.chunks(width))
                .for_each(|(layer, own)| whole[layer * width..][..width].copy_from_slice(own));
            Ok(whole)
        };
        let pool = |names: [&str; 2], tokens: usize, spans: Option<usize>, span: usize| {
            let (mean, last) = (read(names[0], spans, span)?, read(names[1], spans, span)?);
            Ok(Pool::given(if mean.is_empty() && last.is_empty() { 0 } else { tokens }, &mean, last))
        };
        let reasoning = places.iter().filter(|place| place.segment == Segment::Reasoning).count();
        let of_segments =
            POOLED.into_iter().zip([trace.prompt.ids.len(), reasoning, places.len() - reasoning]);
        let steps = places.iter().filter_map(|place| place.step).max().map_or(0, |last| last + 1);
        let of_step = |step| {
            pool(POOLED[3], places.iter().filter(|place| place.step == Some(step)).count(), Some(steps), step)
        };
        of_segments
            .map(|(names, tokens)| pool(names, tokens, None, 0))
            .chain((0..steps).map(of_step))
            .collect()
    }

    pub fn tokens(&self) -> Result<Vec<u32>> {
        let id = |id: i64| {
            u32::try_from(id).ok().with_context(|| format!("{TOKENS} holds {id}, which is no token"))
        };
        self.0.integers(TOKENS)?.into_iter().map(id).collect()
    }

    /// Checks the file's shapes and values against the model and the trace, and returns which statistics it
    /// has.
    pub fn check(&self, model: &ModelInfo, trace: &Trace, places: &[Place]) -> Result<TokenStatistics> {
        ensure!(
            self.finest().is_some() == model.has_states(),
            "some of the files have {STATES} or pooled states, and others have none; they cannot be mixed"
        );
        let said = self.final_norm()?;
        ensure!(
            said.is_none_or(|said| said == model.final_norm) || !model.has_states(),
            "its final_norm is not the store's, {}; the two cannot be mixed",
            model.final_norm
        );
        let all = self.tokens()?.len();
        let used = trace.prompt.ids.len() + trace.response_ids().len();
        let has = |name: &str, rest: &[usize]| match self.0.shape(name) {
            None => Ok(false),
            // A tensor may lack rows for the closing end tokens: generation computes no state for them.
            Some([rows, found @ ..]) if (used..=all).contains(rows) && found == rest => Ok(true),
            Some(found) => bail!(
                "{name} has the shape {found:?}, and {:?} is expected; check --model and --layers, and that every token has a row",
                [&[all], rest].concat()
            ),
        };
        if !has(STATES, &[model.present_layers().len(), model.width])? {
            self.pools(model, trace, places)?;
        }
        let mut lacking = Vec::new();
        for (name, least, most) in STATISTICS {
            if !has(name, &[])? {
                lacking.push(name);
                continue;
            }
            let start = trace.prompt.ids.len();
            for (position, value) in (start..).zip(self.rows(name, start..used, 1)?) {
                ensure!(
                    (least - ROUNDING..=most + ROUNDING).contains(&value),
                    "its {name} at position {position} is {value}, which no distribution has; check the sign and the definition"
                );
            }
        }
        let (finest, logits) = (self.finest(), has(LOGITS, &[model.vocabulary])?);
        ensure!(
            finest.is_some() || logits || lacking.len() < STATISTICS.len(),
            "it has no tensor {STATES}, no pooled states such as reasoning_mean, and no logprob"
        );
        Ok(TokenStatistics { finest, pooled: POOLED[1].map(|name| self.0.has(name)), logits, lacking })
    }

    /// Reads a range of rows from the tensor `name`, which has `width` values in each row.
    fn rows(&self, name: &str, rows: std::ops::Range<usize>, width: usize) -> Result<Vec<f32>> {
        self.0.values(name, rows.start * width..rows.end * width)
    }

    /// The statistics of the distributions that predicted `tokens`, which begin at position `start`. They
    /// come from `head` if given, else from the file's logits, else from its own statistics, with NaN for an
    /// absent one.
    fn summaries(
        &self,
        model: &ModelInfo,
        trace: &Trace,
        head: Option<&Unembedding>,
        start: usize,
        tokens: &[u32],
    ) -> Result<Vec<Summary>> {
        let (own, before) = (start..start + tokens.len(), start - 1..start - 1 + tokens.len());
        let rows: Vec<Vec<f32>> = if let Some(head) = head {
            let stride = model.present_layers().len() * model.width;
            let states = self.rows(STATES, before, stride)?;
            let mut last: Vec<f32> =
                states.chunks(stride).flat_map(|row| &row[stride - model.width..]).copied().collect();
            last.chunks_mut(model.width)
                .filter(|_| !model.final_norm)
                .for_each(|state| head.normalise(state));
            head.logits(&last)
        } else if self.0.has(LOGITS) {
            let values = self.rows(LOGITS, before, model.vocabulary)?;
            values.chunks(model.vocabulary).map(<[f32]>::to_vec).collect()
        } else {
            let mut columns = Vec::new();
            for (name, least, most) in STATISTICS {
                let column = self.0.has(name).then(|| self.rows(name, own.clone(), 1)).transpose()?;
                let column = column.unwrap_or(vec![f32::NAN; tokens.len()]);
                columns.push(Vec::from_iter(column.into_iter().map(|value| value.clamp(least, most))));
            }
            let summary = |at: usize| {
                let [logprob, entropy, max_prob, temp_scaled, logit_energy, self_certainty] =
                    std::array::from_fn(|column| columns[column][at]);
                let (confidence, top) = (f32::NAN, Vec::new());
                Summary {
                    logprob,
                    entropy,
                    max_prob,
                    temp_scaled,
                    logit_energy,
                    self_certainty,
                    confidence,
                    top,
                }
            };
            return Ok((0..tokens.len()).map(summary).collect());
        };
        let summary = |((row, &token), position): ((&Vec<f32>, &u32), usize)| {
            logits::summarise(row, token).with_context(|| trace.bad_logits(position))
        };
        rows.iter().zip(tokens).zip(own).map(summary).collect()
    }

    /// The prompt's pool, and the states of the response's tokens. Layers that the file lacks are filled with
    /// zeros, and are never stored.
    fn token_states(&self, model: &ModelInfo, trace: &Trace, scratch: &Path) -> Result<(Pool, States)> {
        let (layers, width, start) = (model.present_layers(), model.width, trace.prompt.ids.len());
        let (mut whole, mut prompt_pool) = (vec![0.0; model.layers * width], Pool::default());
        let mut states = Spool::new(whole.len(), SPOOL_BYTES, scratch);
        let end = start + trace.response_ids().len();
        for first in (0..end).step_by(BLOCK) {
            let block = self.rows(STATES, first..end.min(first + BLOCK), layers.len() * width)?;
            for (position, row) in (first..).zip(block.chunks(layers.len() * width)) {
                for (layer, state) in layers.iter().zip(row.chunks(width)) {
                    whole[layer * width..][..width].copy_from_slice(state);
                }
                trace.require_finite(&whole, width, position)?;
                if position < start { prompt_pool.add(&whole) } else { states.push(&whole)? }
            }
        }
        Ok((prompt_pool, States::Tokens(states)))
    }

    /// Reads the file into the activations that a dump would have produced.
    pub fn activations(
        &self,
        reducer: &Reducer,
        trace: &Trace,
        head: Option<&Unembedding>,
    ) -> Result<Activations> {
        let model = reducer.store.model();
        let (prompt_pool, states) = if self.0.has(STATES) {
            self.token_states(model, trace, reducer.staging.path())?
        } else {
            let mut pools = self.pools(model, trace, &trace.places(reducer.reading)?)?.into_iter();
            let [prompt, reasoning, answer] = [(); 3].map(|()| pools.next().unwrap_or_default());
            let steps = pools.filter(|_| reducer.retention.keep != Keep::Traces).collect();
            (prompt, States::Pooled([reasoning, answer], steps))
        };
        let mut summaries = Vec::new();
        for tokens in trace.response_ids().chunks(BLOCK) {
            summaries.extend(self.summaries(
                model,
                trace,
                head,
                trace.prompt.ids.len() + summaries.len(),
                tokens,
            )?);
        }
        Ok(Activations::new(prompt_pool, states, summaries))
    }
}
