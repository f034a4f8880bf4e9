//! Generating responses in a batch of slots, each refilled as soon as its response ends.

use anyhow::Result;
use cotlake_core::hash;
use cotlake_core::text::Tokenised;
use cotlake_model::{KvCache, Network, Sampling, Tokenizer, Transcript};
use rayon::prelude::*;
use serde::Serialize;

use crate::job::Progress;

/// Moving one slot's KV cache costs about as much as this many decode steps on an idle slot.
const MOVE_COST: usize = 3;

/// The sampling settings and stopping rules of generation.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct GenerationConfig {
    #[serde(flatten)]
    pub sampling: Sampling,
    /// Stop strings. A response ends just before the first one that occurs.
    pub stop: Vec<String>,
    pub max_new_tokens: usize,
    /// Whether each response continues an existing text, as a rollout does, instead of starting a new one.
    #[serde(skip)]
    pub continues: bool,
}

/// Per-response state that is called back with each token's logits and hidden states.
pub trait GenerationHook: Send {
    /// Receives the logits from which the token at `position` was sampled. `ends` says that it is an end
    /// token.
    fn on_token(&mut self, logits: &[f32], token: u32, position: usize, ends: bool) -> Result<()>;

    /// Receives the hidden states of all layers for the token at `position`.
    fn on_states(&mut self, _states: &[f32], _width: usize, _position: usize) -> Result<()> {
        Ok(())
    }
}

/// A request to generate one response.
pub struct Request<W> {
    pub hook: W,
    /// The last-layer state that gives the next token's logits.
    pub predictor: Vec<f32>,
    /// The response's own random seed, so that its draws do not depend on the rest of the batch.
    pub seed: u64,
}

/// A response that has ended.
pub struct Completion<W> {
    pub hook: W,
    pub response: Tokenised,
    /// Whether the response stopped at `max_new_tokens` or at the end of the model's context.
    pub cut_off: bool,
}

/// A response in progress.
struct Slot<W> {
    request: Request<W>,
    transcript: Transcript,
    /// The position of the response's first token, which is the length of its prefix.
    start: usize,
}

/// Generates responses with continuous batching. Each slot holds one response, and has its own row of the KV
/// cache.
pub struct Generator<'a, W> {
    slots: Vec<Option<Slot<W>>>,
    cache: KvCache,
    tokenizer: &'a Tokenizer,
    generation: &'a GenerationConfig,
}

/// What a decode step needs from its caller.
pub struct DecodeContext<'a, W> {
    /// The model.
    pub network: &'a mut Network,
    /// Counts the generated tokens.
    pub progress: &'a Progress,
    /// Is called with each response that ends.
    pub done: &'a mut dyn FnMut(Completion<W>) -> Result<()>,
}

impl<'a, W: GenerationHook> Generator<'a, W> {
    /// A generator with this many empty slots.
    pub fn new(
        network: &Network,
        tokenizer: &'a Tokenizer,
        generation: &'a GenerationConfig,
        slots: usize,
    ) -> Result<Self> {
        Ok(Self {
            slots: (0..slots).map(|_| None).collect(),
            cache: network.cache(slots)?,
            tokenizer,
            generation,
        })
    }

    /// Starts a response after the tokens in the KV cache `prefix`. If no slot is free, decodes until one is.
    pub fn start(
        &mut self,
        decoding: &mut DecodeContext<W>,
        request: Request<W>,
        prefix: &KvCache,
    ) -> Result<()> {
        let free = loop {
            match self.slots.iter().position(Option::is_none) {
                Some(free) => break free,
                None => self.step(decoding)?,
            }
        };
        self.cache.copy_from(free, prefix)?;
        self.slots[free] = Some(Slot {
            request,
            transcript: Transcript::new(self.generation.continues),
            start: prefix.length(0),
        });
        Ok(())
    }

    /// Decodes until all responses have ended. The batch shrinks once its idle slots have cost as much as
    /// moving the busy slots' KV caches would.
    pub fn drain(&mut self, decoding: &mut DecodeContext<W>) -> Result<()> {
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
            self.step(decoding)?;
        }
    }

    /// Samples a token for every busy slot; `None` where the slot is idle or an end token was sampled.
    fn draw(&mut self, network: &mut Network) -> Result<Vec<Option<u32>>> {
        let mut drawn = vec![None; self.slots.len()];
        let mut busy: Vec<_> = self
            .slots
            .iter_mut()
            .zip(&mut drawn)
            .filter_map(|(slot, drawn)| Some((slot.as_mut()?, drawn)))
            .collect();
        let predictors: Vec<f32> =
            busy.iter().flat_map(|(slot, _)| slot.request.predictor.iter().copied()).collect();
        let rows = network.logits(&predictors)?;
        let rows = rows.values().par_chunks(network.architecture().vocabulary);
        let (sampling, tokenizer) = (self.generation.sampling, self.tokenizer);
        busy.par_iter_mut().zip(rows).try_for_each(|((slot, drawn), row)| {
            let length = slot.transcript.length();
            let token = sampling.choose(row, hash::uniform(hash::mix(slot.request.seed, length as u64)));
            **drawn = Some(token).filter(|&token| !tokenizer.is_end(token));
            slot.request.hook.on_token(row, token, slot.start + length, drawn.is_none())
        })?;
        Ok(drawn)
    }

    fn step(&mut self, decoding: &mut DecodeContext<W>) -> Result<()> {
        let drawn = self.draw(decoding.network)?;
        for index in (0..drawn.len()).filter(|&index| drawn[index].is_none()) {
            self.finish(decoding, index, None, false)?;
        }
        if drawn.iter().all(Option::is_none) {
            return Ok(());
        }
        let tokens: Vec<u32> = drawn.iter().map(|token| token.unwrap_or(0)).collect();
        let rows = decoding.network.extend(&mut self.cache, &tokens)?;
        let (width, context) =
            (decoding.network.architecture().hidden_size, decoding.network.architecture().context);
        for (index, row) in rows.iter().enumerate() {
            let Some(slot) = &mut self.slots[index] else { continue };
            slot.request.hook.on_states(row, width, slot.start + slot.transcript.length())?;
            slot.request.predictor.copy_from_slice(&row[row.len() - width..]);
            let before = slot.transcript.text().len();
            slot.transcript.push(self.tokenizer, tokens[index])?;
            decoding.progress.add_tokens(1)?;
            let text = slot.transcript.text();
            let find = |stop: &String| {
                let from = text.floor_char_boundary(before.saturating_sub(stop.len()));
                Some(from + text[from..].find(stop)?)
            };
            let stop = self.generation.stop.iter().filter_map(find).min();
            if stop.is_some()
                || slot.transcript.length() == self.generation.max_new_tokens.min(context - slot.start)
            {
                self.finish(decoding, index, stop, stop.is_none())?;
            }
        }
        Ok(())
    }

    /// Empties a slot, and passes its response, if any, to `done`. `stop` is the byte offset of a stop
    /// string.
    fn finish(
        &mut self,
        decoding: &mut DecodeContext<W>,
        index: usize,
        stop: Option<usize>,
        cut_off: bool,
    ) -> Result<()> {
        self.cache.truncate(index, 0);
        let Some(Slot { request, transcript, .. }) = self.slots[index].take() else { return Ok(()) };
        (decoding.done)(Completion {
            hook: request.hook,
            response: transcript.finish(self.tokenizer, stop)?,
            cut_off,
        })
    }
}
