//! Running the LM head: for whole logits, for their summaries, or to choose the next tokens.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cotlake_core::math::logits::{self, Summary};
use ort::session::{OutputSelector, RunOptions};
use ort::value::Tensor;
use rayon::prelude::*;

use super::network::{Backend, Network};
use super::rows::{Predictor, Rows};
use crate::digest::Digest;
use crate::sampling::Drawn;
use crate::{Sampling, graph};

/// The most bytes of logits that one call of the LM head should make.
const LOGITS_BYTES: usize = 64 << 20;

/// A request for one sequence's next token.
pub struct Draw<'a> {
    /// The state of the sequence's last token.
    pub predictor: &'a Predictor,
    /// The token to take in place of a sampled one.
    pub forced: Option<u32>,
    /// The tokens that a repetition penalty applies to, in two parts.
    pub earlier: [&'a [u32]; 2],
    /// A random number in [0, 1).
    pub uniform: f64,
    /// Whether the whole row of logits is wanted.
    pub keeps_logits: bool,
}

/// A sequence's next token.
pub struct Choice {
    /// The token's id.
    pub token: u32,
    /// The distribution that it came from; `None` if a logit is not finite.
    pub summary: Option<Summary>,
    /// The whole row of logits, or nothing if that was not asked for.
    pub logits: Vec<f32>,
}

impl Draw<'_> {
    fn earlier(&self) -> impl Iterator<Item = u32> {
        self.earlier.into_iter().flatten().copied()
    }

    fn choice(&self, token: u32, row: &[f32]) -> Choice {
        let logits = if self.keeps_logits { row.to_vec() } else { Vec::new() };
        Choice { token, summary: logits::summarise(row, token), logits }
    }
}

impl Network {
    /// The most hidden states to pass to one call of [`Self::logits`].
    pub fn head_rows(&self) -> usize {
        (LOGITS_BYTES / size_of::<f32>() / self.architecture().vocabulary).max(1)
    }

    /// Runs the head on predictors that go together, and takes from it only the output of this name. `tokens` are
    /// the tokens to score, if any, and `heat` is for [`Digest::heated_mass`].
    fn run_head(
        &mut self,
        predictors: &[&Predictor],
        tokens: &[u32],
        heat: f32,
        output: &str,
    ) -> Result<Rows> {
        let (count, width) = (predictors.len(), self.architecture().hidden_size);
        let (mut values, mut picked, mut on_device) = (Vec::new(), Vec::new(), None);
        for (at, predictor) in predictors.iter().enumerate() {
            let row = match predictor {
                Predictor::OnHost(state) => {
                    values.extend_from_slice(state);
                    at
                }
                Predictor::OnDevice(tensor, row) => {
                    on_device = Some(tensor.clone());
                    *row
                }
            };
            picked.push(row as i64);
        }
        let states = match on_device {
            Some(tensor) => tensor,
            None => Arc::new(Tensor::from_array(([count, width], values))?),
        };
        let mut ids = Vec::from_iter(tokens.iter().map(|&token| i64::from(token)));
        let options = RunOptions::new()?.with_outputs(OutputSelector::no_default().with(output));
        let outputs = match self.backend {
            Backend::Packed(_) => {
                // `from_array` refuses an empty tensor.
                let ids = match ids.len() {
                    0 => Tensor::<i64>::new(&Default::default(), [0usize])?,
                    length => Tensor::from_array(([length], ids))?,
                };
                self.head.run_with_options(ort::inputs![&*states, ids], &options)
            }
            Backend::Dense(_) => {
                ids.resize(count, 0);
                let inputs = ort::inputs![
                    graph::STATES => &*states,
                    graph::PICKED => Tensor::from_array(([count], picked))?,
                    graph::TOKENS => Tensor::from_array(([count, 1], ids))?,
                    graph::HEAT => Tensor::from_array(([1usize], vec![heat]))?,
                ];
                self.head.run_with_options(inputs, &options)
            }
            Backend::Export(_) => self.head.run_with_options(ort::inputs![&*states], &options),
        };
        let mut outputs = outputs.context("the model's head failed")?;
        Ok(Rows::new(outputs.remove(output).context("the model gave no logits")?.downcast()?, count))
    }

    fn logits_of(&mut self, predictors: &[&Predictor]) -> Result<Rows> {
        let rows = self.run_head(predictors, &[], 1.0, graph::LOGITS)?;
        ensure!(
            rows.values().len() == predictors.len() * self.architecture().vocabulary,
            "the model's logits do not have the configuration's vocab_size"
        );
        Ok(rows)
    }

    fn digests(&mut self, predictors: &[&Predictor], tokens: &[u32], heat: f32) -> Result<Vec<Digest>> {
        let rows = self.run_head(predictors, tokens, heat, graph::DIGESTS)?;
        Ok(rows.iter().map(|row| Digest::from_values(row, self.architecture().vocabulary)).collect())
    }

    fn predictors(&self, states: &[f32]) -> Vec<Predictor> {
        states
            .chunks(self.architecture().hidden_size)
            .map(|state| Predictor::OnHost(state.to_vec()))
            .collect()
    }

    /// The next-token logits for each of these last-layer hidden states. If the variant's body leaves out the
    /// final norm, the head applies it, and so accepts any layer's states.
    pub fn logits(&mut self, states: &[f32]) -> Result<Rows> {
        let predictors = self.predictors(states);
        self.logits_of(&Vec::from_iter(&predictors))
    }

    /// Divides items into calls of the head that are about equally long.
    fn calls<'a, T>(&self, items: &'a [T], predictor: fn(&T) -> &Predictor) -> Vec<&'a [T]> {
        let runs = items.chunk_by(|a, b| predictor(a).goes_with(predictor(b)));
        runs.flat_map(|run| run.chunks(run.len().div_ceil(run.len().div_ceil(self.head_rows())))).collect()
    }

    /// Summarises the next-token distribution after each predictor, with the log-probability of the token beside
    /// it. An item is `None` if its logits are not finite. The head runs in chunks, so any number may be passed.
    pub fn try_summaries(&mut self, scored: &[(Predictor, u32)]) -> Result<Vec<Option<Summary>>> {
        let mut summaries = Vec::new();
        for call in self.calls(scored, |own| &own.0) {
            let (predictors, tokens): (Vec<_>, Vec<_>) = call.iter().map(|own| (&own.0, own.1)).unzip();
            match self.backend {
                Backend::Packed(_) => {
                    let rows = self.run_head(&predictors, &tokens, 1.0, graph::SUMMARIES)?;
                    summaries.extend(rows.values().as_chunks().0.iter().map(Summary::from_values));
                }
                Backend::Dense(_) => {
                    let digests = self.digests(&predictors, &tokens, 1.0)?;
                    summaries.extend(digests.iter().map(|digest| digest.summary(digest.given)));
                }
                Backend::Export(_) => {
                    let logits = self.logits_of(&predictors)?;
                    let pairs = logits.par_iter().zip(tokens);
                    summaries.par_extend(pairs.map(|(row, token)| logits::summarise(row, token)));
                }
            }
        }
        Ok(summaries)
    }

    /// Like [`Self::try_summaries`] for last-layer states and the tokens after them, but logits that are not
    /// finite are an error.
    pub fn summaries(&mut self, states: &[f32], tokens: impl Iterator<Item = u32>) -> Result<Vec<Summary>> {
        let scored = Vec::from_iter(self.predictors(states).into_iter().zip(tokens));
        let summaries = self.try_summaries(&scored)?.into_iter().collect::<Option<_>>();
        summaries.context("the logits are not finite; check the model's weights")
    }

    /// Chooses the next token for each draw. A GPU sends back a digest of each row of logits, and a whole row only
    /// where its digest does not decide the token.
    pub fn choose(&mut self, sampling: &Sampling, draws: &[Draw]) -> Result<Vec<Choice>> {
        let mut choices = Vec::new();
        for call in self.calls(draws, |draw| draw.predictor) {
            let predictors = Vec::from_iter(call.iter().map(|draw| draw.predictor));
            if self.reduces_on_device() && !call.iter().any(|draw| draw.keeps_logits) {
                let digests = self.digests(&predictors, &[], sampling.heat())?;
                choices.extend(self.choose_from_digests(sampling, call, &digests)?);
                continue;
            }
            let logits = self.logits_of(&predictors)?;
            choices.par_extend(call.par_iter().zip(logits.par_iter()).map(|(draw, row)| {
                draw.choice(
                    draw.forced.unwrap_or_else(|| sampling.choose(row, draw.earlier(), draw.uniform)),
                    row,
                )
            }));
        }
        Ok(choices)
    }

    fn choose_from_digests(
        &mut self,
        sampling: &Sampling,
        draws: &[Draw],
        digests: &[Digest],
    ) -> Result<Vec<Choice>> {
        let (mut choices, mut open) = (Vec::new(), Vec::new());
        for (at, (draw, digest)) in draws.iter().zip(digests).enumerate() {
            let drawn = match draw.forced {
                Some(token) => Drawn::Token(token),
                None => sampling.choose_candidate(digest, draw.earlier(), draw.uniform),
            };
            let known = if let Drawn::Token(token) = drawn {
                digest.logit(token).map(|logit| (token, logit))
            } else {
                None
            };
            match known {
                Some((token, logit)) => {
                    choices.push((at, Choice { token, summary: digest.summary(logit), logits: Vec::new() }))
                }
                None => open.push((at, drawn)),
            }
        }
        if !open.is_empty() {
            let logits = self.logits_of(&Vec::from_iter(open.iter().map(|&(at, _)| draws[at].predictor)))?;
            choices.par_extend(open.into_par_iter().zip(logits.par_iter()).map(|((at, drawn), row)| {
                let draw = &draws[at];
                let token = match drawn {
                    Drawn::Token(token) => token,
                    Drawn::Beyond(uniform) => sampling.choose_beyond(&digests[at], row, uniform),
                    Drawn::Undecided => sampling.choose(row, draw.earlier(), draw.uniform),
                };
                (at, draw.choice(token, row))
            }));
        }
        choices.sort_by_key(|&(at, _)| at);
        Ok(choices.into_iter().map(|(_, choice)| choice).collect())
    }
}
