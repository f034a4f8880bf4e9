//! Generating responses in a batch of slots, each refilled as soon as its response ends.

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::progress::Progress;
use super::settings::Decoding;
use super::sink::{Finished, Sink};
use super::trace::{Activations, EMPTY, Trace};
use crate::math::{hash, logits};
use crate::model::{KvCache, Network, Sampling, Tokenizer, Transcript};
use crate::store::identity;

/// What one generator's states may take in memory.
const SPOOL_BYTES: usize = 256 << 20;
/// Moving a slot's cache costs about as much as running this many steps on an idle one.
const MOVE_COST: usize = 3;

/// A response in progress.
struct Slot {
    shard: usize,
    trace: Trace,
    activations: Activations,
    transcript: Transcript,
    /// The last-layer state that gives the next token's logits.
    predictor: Vec<f32>,
    /// The trace's own stream of random numbers, so that its batch has no say in its text.
    seed: u64,
    most_tokens: usize,
}

/// Writes responses, capturing their states as it goes.
pub struct Generator<'a> {
    slots: Vec<Option<Slot>>,
    cache: KvCache,
    tokenizer: &'a Tokenizer,
    decoding: &'a Decoding,
    sampling: Sampling,
}

/// What a step needs of the job around it.
pub struct Workshop<'a> {
    /// The model.
    pub network: &'a mut Network,
    /// Takes finished traces.
    pub sink: &'a Sink,
    /// Counts tokens and traces.
    pub progress: &'a Progress,
}

impl<'a> Generator<'a> {
    /// A generator with this many empty slots.
    pub fn new(
        network: &Network,
        tokenizer: &'a Tokenizer,
        decoding: &'a Decoding,
        slots: usize,
    ) -> Result<Self> {
        let empty = (0..slots).map(|_| None).collect();
        Ok(Self {
            slots: empty,
            cache: network.cache(slots)?,
            tokenizer,
            decoding,
            sampling: decoding.sampling()?,
        })
    }

    /// What one trace's states may take in memory.
    pub fn spool_bytes(&self) -> usize {
        (SPOOL_BYTES / self.slots.len()).min(super::reader::SPOOL_BYTES)
    }

    /// Starts a trace whose prompt has been read into `prefix`, as soon as a slot is free.
    pub fn start(
        &mut self,
        shop: &mut Workshop,
        shard: usize,
        trace: Trace,
        activations: Activations,
        prefix: &KvCache,
    ) -> Result<()> {
        let free = loop {
            match self.slots.iter().position(Option::is_none) {
                Some(free) => break free,
                None => self.step(shop)?,
            }
        };
        self.cache.copy_from(free, prefix)?;
        let model = shop.network.architecture();
        let row = &trace.row;
        let parts = [self.decoding.seed, identity::row_of(row.trace_id), row.sample.into()];
        self.slots[free] = Some(Slot {
            shard,
            predictor: activations.prompt_pool.last[model.state_values() - model.width..].to_vec(),
            seed: parts.into_iter().fold(hash::of_text(&row.question_id), hash::mix),
            most_tokens: self.decoding.max_new_tokens.min(model.context - trace.prompt.ids.len()),
            transcript: Transcript::default(),
            trace,
            activations,
        });
        Ok(())
    }

    /// Runs all responses to their ends, shrinking the batch whenever that has become worth it.
    pub fn drain(&mut self, shop: &mut Workshop) -> Result<()> {
        let mut wasted = 0;
        loop {
            let busy: Vec<usize> = (0..self.slots.len()).filter(|&slot| self.slots[slot].is_some()).collect();
            if busy.is_empty() {
                return Ok(());
            }
            wasted += self.slots.len() - busy.len();
            if wasted >= MOVE_COST * busy.len() {
                self.cache.retain(&busy)?;
                self.slots.retain(Option::is_some);
                wasted = 0;
            }
            self.step(shop)?;
        }
    }

    /// Draws a token for every busy slot; `None` where the slot is idle or its response has ended.
    fn draw(&mut self, network: &mut Network) -> Result<Vec<Option<u32>>> {
        let mut drawn = vec![None; self.slots.len()];
        let mut busy: Vec<_> = self
            .slots
            .iter_mut()
            .zip(&mut drawn)
            .filter_map(|(slot, drawn)| Some((slot.as_mut()?, drawn)))
            .collect();
        let predictors: Vec<f32> = busy.iter().flat_map(|(slot, _)| slot.predictor.iter().copied()).collect();
        let rows = network.logits(&predictors)?;
        let rows = rows.values().par_chunks(network.architecture().vocabulary);
        let (sampling, tokenizer) = (self.sampling, self.tokenizer);
        busy.par_iter_mut().zip(rows).try_for_each(|((slot, drawn), row)| -> Result<()> {
            let length = slot.transcript.length();
            let token = sampling.choose(row, hash::uniform(hash::mix(slot.seed, length as u64)));
            let summary = logits::summarise(row, token);
            let summary =
                summary.with_context(|| slot.trace.bad_logits(slot.trace.prompt.ids.len() + length))?;
            if !tokenizer.is_end(token) {
                **drawn = Some(token);
                slot.activations.summaries.push(summary);
                slot.activations.logits.as_mut().map(|spool| spool.push(row)).transpose()?;
            }
            Ok(())
        })?;
        Ok(drawn)
    }

    fn step(&mut self, shop: &mut Workshop) -> Result<()> {
        let drawn = self.draw(shop.network)?;
        for index in (0..drawn.len()).filter(|&index| drawn[index].is_none()) {
            self.finish(shop, index, None, false)?;
        }
        if drawn.iter().all(Option::is_none) {
            return Ok(());
        }
        let tokens: Vec<u32> = drawn.iter().map(|token| token.unwrap_or(0)).collect();
        let rows = shop.network.extend(&mut self.cache, &tokens)?;
        let width = shop.network.architecture().width;
        for (index, row) in rows.iter().enumerate() {
            let Some(slot) = &mut self.slots[index] else { continue };
            slot.trace.require_finite(row, width, slot.trace.prompt.ids.len() + slot.transcript.length())?;
            slot.activations.states.push(row)?;
            slot.predictor.copy_from_slice(&row[row.len() - width..]);
            let before = slot.transcript.text().len();
            slot.transcript.push(self.tokenizer, tokens[index])?;
            shop.progress.add_tokens(1);
            let text = slot.transcript.text();
            let find = |stop: &String| {
                let from = text.floor_char_boundary(before.saturating_sub(stop.len()));
                Some(from + text[from..].find(stop)?)
            };
            let stop = self.decoding.stop.iter().filter_map(find).min();
            if stop.is_some() || slot.transcript.length() == slot.most_tokens {
                self.finish(shop, index, stop, stop.is_none())?;
            }
        }
        Ok(())
    }

    /// Empties a slot, and hands on its trace if it has one.
    fn finish(
        &mut self,
        shop: &mut Workshop,
        index: usize,
        stop: Option<usize>,
        cut_off: bool,
    ) -> Result<()> {
        self.cache.truncate(index, 0);
        let Some(Slot { shard, mut trace, mut activations, transcript, .. }) = self.slots[index].take()
        else {
            return Ok(());
        };
        let response = transcript.finish(self.tokenizer, stop)?;
        activations.summaries.truncate(response.ids.len());
        for spool in activations.logits.iter_mut().chain([&mut activations.states]) {
            spool.truncate(response.ids.len());
        }
        trace.row.response.clone_from(&response.text);
        trace.row.skipped = response.text.trim().is_empty().then(|| EMPTY.to_owned());
        trace.ends.cut_off = cut_off;
        trace.response = Some(response);
        shop.hand_on(Finished {
            shard,
            activations: trace.row.skipped.is_none().then_some(activations),
            trace,
        })
    }
}

impl Workshop<'_> {
    /// Counts a finished trace and sends it to be stored.
    pub fn hand_on(&mut self, finished: Finished) -> Result<()> {
        self.progress.add_trace(finished.trace.row.skipped.as_deref());
        self.sink.send(finished)
    }
}
