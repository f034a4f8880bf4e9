//! Pooling on a GPU. Under `--keep traces` only the sum and the last state of each segment are sent to the host.

use std::iter::repeat_n;

use anyhow::{Context, Result, bail};
use cotlake_core::math::vector;
use cotlake_core::text::Segment;
use cotlake_model::{KvCache, Network, Predictor, Span, common_prefix, in_chunks};

use super::spool::Pool;
use super::trace::{Activations, States, Trace};
use crate::corpus::InputOptions;
use crate::generate::Prefix;
use crate::job::Progress;

/// The pool that a token's states are added to.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// The part of the prompt that the prompt before it had too.
    SharedPrompt,
    OwnPrompt,
    Reasoning,
    Answer,
}

const PARTS: [Part; 4] = [Part::SharedPrompt, Part::OwnPrompt, Part::Reasoning, Part::Answer];

/// Reads traces and pools their states on the device.
#[derive(Clone, Copy)]
pub struct Pooler<'a> {
    pub reading: &'a InputOptions,
    /// The most tokens in a call of the model.
    pub chunk: usize,
}

/// The last prompt that was read, so that the next one need not repeat what they share.
#[derive(Default)]
pub struct LastPrompt {
    tokens: Vec<u32>,
    /// The pools of some of its prefixes, shortest first. A sum cannot be cut, so reading resumes after one of these.
    prefixes: Vec<Pool>,
}

impl Pooler<'_> {
    fn parts_of_response(&self, trace: &Trace) -> Result<Vec<Part>> {
        let places = trace.places(self.reading)?.into_iter();
        Ok(places
            .map(|place| if place.segment == Segment::Reasoning { Part::Reasoning } else { Part::Answer })
            .collect())
    }

    /// Runs a trace's tokens after those in the slot, and returns a pool for each of [`PARTS`]. `parts` has an item
    /// for each token that is run, and `visit` gets the predictors of each call.
    fn pool(
        &self,
        Prefix { network, cache, slot }: Prefix,
        trace: &Trace,
        parts: &[Part],
        mut visit: impl FnMut(&mut Network, Vec<Predictor>) -> Result<()>,
    ) -> Result<[Pool; 4]> {
        let (tokens, start) = ([&trace.prompt.ids, trace.response_ids()].concat(), cache.length(slot));
        let lasts = PARTS.map(|part| parts.iter().rposition(|&own| own == part));
        let (mut pools, width) = (<[Pool; 4]>::default(), network.architecture().hidden_size);
        cache.plan(slot, tokens.len());
        for call in in_chunks([Span { slot, tokens: &tokens[start..] }], self.chunk) {
            let (first, count) = (cache.length(slot) - start, call[0].tokens.len());
            // A part's last state is asked for as the sum of that one token.
            let (mut sums, mut uses) = (Vec::new(), Vec::new());
            for (index, part) in PARTS.into_iter().enumerate() {
                let members = Vec::from_iter((0..count).filter(|at| parts[first + at] == part));
                let last = members.last().copied().filter(|at| Some(first + at) == lasts[index]);
                for (tokens, is_last) in [(members, false), (Vec::from_iter(last), true)] {
                    if !tokens.is_empty() {
                        uses.push((index, is_last));
                        sums.push(tokens);
                    }
                }
            }
            let (rows, predictors) = network.pool(cache, &call, &sums).with_context(|| trace.row.name())?;
            for (at, row) in rows.iter().flat_map(|rows| rows.iter()).enumerate() {
                if let Some(value) = vector::first_non_finite(row) {
                    bail!(
                        "{}: a state at layer {}, positions {} to {}, is not finite; check the model's weights",
                        trace.row.name(),
                        value / width,
                        start + first,
                        start + first + count - 1
                    );
                }
                match uses[at] {
                    (index, true) => pools[index].last = row.to_vec(),
                    (index, false) => pools[index].add_sum(row, sums[at].len()),
                }
            }
            visit(network, predictors)?;
        }
        Ok(pools)
    }

    /// Reads a trace's prompt, and its response if it has one. `cache` has one slot, which holds `last`.
    pub fn prefill(
        &self,
        (network, cache): (&mut Network, &mut KvCache),
        last: &mut LastPrompt,
        trace: &Trace,
        progress: &Progress,
    ) -> Result<Activations> {
        let (prompt, width) = (&trace.prompt.ids, network.architecture().hidden_size);
        let shared = common_prefix(prompt, &last.tokens);
        last.tokens.clone_from(prompt);
        last.prefixes.retain(|prefix| prefix.rows <= shared);
        let start = last.prefixes.last().map_or(0, |prefix| prefix.rows);
        cache.truncate(0, start);
        progress.add_tokens(start)?;

        let (mut summaries, mut response) = (Vec::new(), trace.response_ids().iter().copied());
        // `next` is the position that the first of the predictors predicts.
        let mut score = |network: &mut Network, predictors: Vec<Predictor>, next: usize| {
            let predictors = predictors.into_iter().skip(prompt.len().saturating_sub(next));
            for summary in network.try_summaries(&Vec::from_iter(predictors.zip(&mut response)))? {
                summaries.push(summary.with_context(|| trace.bad_logits(prompt.len() + summaries.len()))?);
            }
            anyhow::Ok(())
        };
        if let Some(Pool { last: state, .. }) = last.prefixes.last() {
            score(network, vec![Predictor::OnHost(state[state.len() - width..].to_vec())], start)?;
        }
        let of_prompt = repeat_n(Part::SharedPrompt, shared - start)
            .chain(repeat_n(Part::OwnPrompt, prompt.len() - shared));
        let (parts, mut next) = (Vec::from_iter(of_prompt.chain(self.parts_of_response(trace)?)), start + 1);
        let [common, own, reasoning, answer] =
            self.pool(Prefix { network, cache, slot: 0 }, trace, &parts, |network, predictors| {
                progress.add_tokens(predictors.len())?;
                let first = next;
                next += predictors.len();
                score(network, predictors, first)
            })?;
        for mut pool in [common, own].into_iter().filter(|pool| pool.rows > 0) {
            last.prefixes.last().inspect(|earlier| pool.prepend(earlier));
            last.prefixes.push(pool);
        }
        let prompt_pool = last.prefixes.last().cloned().unwrap_or_default();
        Ok(Activations::new(prompt_pool, States::Pooled([reasoning, answer], Vec::new()), summaries))
    }

    /// Pools a response that has just been generated. Its segments are known only now, so it is read again.
    pub fn reread(&self, prefix: Prefix, trace: &Trace) -> Result<States> {
        let [_, _, reasoning, answer] =
            self.pool(prefix, trace, &self.parts_of_response(trace)?, |_, _| Ok(()))?;
        Ok(States::Pooled([reasoning, answer], Vec::new()))
    }
}
