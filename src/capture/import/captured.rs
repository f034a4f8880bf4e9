//! Reading and checking the safetensors file that holds one imported trace's token ids and hidden states.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cotlake_core::Events;
use cotlake_core::math::logits::{self, Summary};
use cotlake_model::{Unembedding, Weights};
use cotlake_store::ModelInfo;

use crate::dump::prefill::SPOOL_BYTES;
use crate::dump::{Activations, Pool, Spool, States, Trace};

const TOKENS: &str = "token_ids";
const STATES: &str = "hidden_states";
const LOGITS: &str = "logits";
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
const ROUNDING: f32 = 1e-3;
/// The number of tokens whose states are read from the file at a time.
const BLOCK: usize = 64;

pub struct Captured(Weights);

/// Whether a file has logits, and which per-token statistics it lacks.
#[derive(PartialEq)]
pub struct TokenStatistics {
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
        if model.captured_layers.is_some() {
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

    pub fn tokens(&self) -> Result<Vec<u32>> {
        let id = |id: i64| {
            u32::try_from(id).ok().with_context(|| format!("{TOKENS} holds {id}, which is no token"))
        };
        self.0.integers(TOKENS)?.into_iter().map(id).collect()
    }

    /// Checks the file's shapes and values against the model and the trace, and returns which statistics it
    /// has.
    pub fn check(&self, model: &ModelInfo, trace: &Trace) -> Result<TokenStatistics> {
        let said = self.final_norm()?;
        ensure!(
            said.is_none_or(|said| said == model.final_norm),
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
        ensure!(has(STATES, &[model.present_layers().len(), model.width])?, "it has no tensor {STATES}");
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
        Ok(TokenStatistics { logits: has(LOGITS, &[model.vocabulary])?, lacking })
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
                let top = Vec::new();
                Summary { logprob, entropy, max_prob, temp_scaled, logit_energy, self_certainty, top }
            };
            return Ok((0..tokens.len()).map(summary).collect());
        };
        let summary = |((row, &token), position): ((&Vec<f32>, &u32), usize)| {
            logits::summarise(row, token).with_context(|| trace.bad_logits(position))
        };
        rows.iter().zip(tokens).zip(own).map(summary).collect()
    }

    /// Reads the file into the activations that a dump would have produced. Layers that the file lacks are
    /// filled with zeros, and are never stored.
    pub fn activations(
        &self,
        model: &ModelInfo,
        trace: &Trace,
        head: Option<&Unembedding>,
        scratch: &Path,
    ) -> Result<Activations> {
        let (layers, width, start) = (model.present_layers(), model.width, trace.prompt.ids.len());
        let (response, mut whole) = (trace.response_ids(), vec![0.0; model.layers * width]);
        let mut prompt_pool = Pool::default();
        let mut states = Spool::new(whole.len(), SPOOL_BYTES, scratch);
        let end = start + response.len();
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
        let mut summaries = Vec::new();
        for tokens in response.chunks(BLOCK) {
            summaries.extend(self.summaries(model, trace, head, start + summaries.len(), tokens)?);
        }
        Ok(Activations {
            prompt_pool,
            prompt_states: None,
            states: States::Tokens(states),
            logits: None,
            summaries,
        })
    }
}
