//! Prefill: running the model on known tokens, which are the prompt and, if the input gives it, the response.

use std::path::Path;

use anyhow::{Context, Result};
use cotlake_core::math::logits;
use cotlake_model::{KvCache, Network};
use rayon::prelude::*;

use super::plan::Retention;
use super::spool::{Pool, Spool};
use super::trace::{Activations, Trace};
use crate::job::Progress;

/// The memory that one trace's states may take during prefill before they spill to disk.
pub const SPOOL_BYTES: usize = 64 << 20;

/// Prefills one trace at a time. The tokens that a prompt shares with the previous prompt are not recomputed.
pub struct Prefill<'a> {
    /// The KV cache of the last trace that was prefilled.
    pub cache: KvCache,
    prompt: Vec<u32>,
    prompt_states: Spool,
    retention: &'a Retention,
    folder: &'a Path,
    chunk: usize,
}

impl<'a> Prefill<'a> {
    /// Starts with an empty KV cache. States that do not fit in memory spill to files in `folder`.
    pub fn new(network: &Network, retention: &'a Retention, folder: &'a Path, chunk: usize) -> Result<Self> {
        let prompt_states = Spool::new(network.architecture().state_values(), SPOOL_BYTES, folder);
        Ok(Self { cache: network.cache(1)?, prompt: Vec::new(), prompt_states, retention, folder, chunk })
    }

    /// Prefills a trace's prompt, and its response if it has one. Each buffer of the returned states and
    /// logits keeps up to `spool_bytes` in memory.
    pub fn read(
        &mut self,
        network: &mut Network,
        trace: &Trace,
        spool_bytes: usize,
        progress: &Progress,
    ) -> Result<Activations> {
        let model = network.architecture().clone();
        let spool = |width| Spool::new(width, spool_bytes, self.folder);
        let mut out = Activations {
            prompt_pool: Pool::default(),
            prompt_states: self.retention.prompt_states.then(|| spool(model.state_values())),
            states: spool(model.state_values()),
            logits: self.retention.logits.then(|| spool(model.vocabulary)),
            summaries: Vec::new(),
        };
        let prompt = &trace.prompt.ids;
        let shared = prompt
            .iter()
            .zip(&self.prompt)
            .take_while(|(a, b)| a == b && !network.depends_on_batch())
            .count();
        self.prompt.clone_from(prompt);
        self.cache.truncate(0, shared);
        self.prompt_states.truncate(shared);
        self.prompt_states.blocks(|_, block| {
            block.chunks(model.state_values()).try_for_each(|row| out.add_prompt_token(row))
        })?;
        progress.add_tokens(shared)?;

        let response = trace.response_ids();
        let tokens = [&prompt[shared..], response].concat();
        self.cache.reserve(shared + tokens.len())?;
        let last_layer = model.state_values() - model.hidden_size;
        // The last-layer states that wait for the LM head. Each predicts a response token that is not yet
        // scored.
        let mut predictors =
            if shared == prompt.len() { out.prompt_pool.last[last_layer..].to_vec() } else { Vec::new() };
        let mut position = shared;
        // Make the chunks equally long: a short last chunk would still cost a full read of the weights.
        let even = tokens.len().div_ceil(tokens.len().div_ceil(self.chunk).max(1)).max(1);
        for chunk in tokens.chunks(even) {
            for row in network.extend(&mut self.cache, chunk).with_context(|| trace.row.name())?.iter() {
                trace.require_finite(row, model.hidden_size, position)?;
                position += 1;
                if position <= prompt.len() {
                    self.prompt_states.push(row)?;
                    out.add_prompt_token(row)?;
                } else {
                    out.states.push(row)?;
                }
                if position >= prompt.len() {
                    predictors.extend_from_slice(&row[last_layer..]);
                }
            }
            let ready = out.states.rows() - out.summaries.len();
            score(network, trace, &predictors[..ready * model.hidden_size], &mut out)?;
            predictors.drain(..ready * model.hidden_size);
            progress.add_tokens(chunk.len())?;
        }
        Ok(out)
    }
}

impl Activations {
    fn add_prompt_token(&mut self, row: &[f32]) -> Result<()> {
        self.prompt_pool.add(row);
        self.prompt_states.as_mut().map_or(Ok(()), |states| states.push(row))
    }
}

/// Runs the LM head on `predictors`, and summarises the logits for the next response tokens. Each predictor
/// is the last-layer state of the position before its token.
fn score(network: &mut Network, trace: &Trace, predictors: &[f32], out: &mut Activations) -> Result<()> {
    let vocabulary = network.architecture().vocabulary;
    let response = trace.response_ids();
    for states in predictors.chunks(network.head_chunk()) {
        let rows = network.logits(states)?;
        let pairs = rows.values().par_chunks(vocabulary).zip(&response[out.summaries.len()..]);
        for summary in pairs.map(|(row, &token)| logits::summarise(row, token)).collect::<Vec<_>>() {
            let position = trace.prompt.ids.len() + out.summaries.len();
            out.summaries.push(summary.with_context(|| trace.bad_logits(position))?);
        }
        if let Some(spool) = &mut out.logits {
            spool.push(rows.values())?;
        }
    }
    Ok(())
}
