//! One sequence that is read again and again with changes at its end.

use anyhow::{Context, Result};

use super::{KvCache, Network};
use crate::math::logits;

/// A cache that knows its tokens, so that only those after the first difference are computed.
pub struct Sequence {
    /// Holds the tokens that were read last.
    pub cache: KvCache,
    tokens: Vec<u32>,
    /// The last-layer states of the final tokens.
    states: Vec<f32>,
    chunk: usize,
    /// The tokens computed since this was last reset.
    pub computed: usize,
}

impl Sequence {
    /// An empty sequence that reads at most `chunk` tokens in a call.
    pub fn new(network: &Network, chunk: usize) -> Result<Self> {
        Ok(Self { cache: network.cache(1)?, tokens: Vec::new(), states: Vec::new(), chunk, computed: 0 })
    }

    /// Makes these the tokens, and gives the last-layer states of the final `wanted` of them.
    pub fn read(&mut self, network: &mut Network, tokens: &[u32], wanted: usize) -> Result<&[f32]> {
        let width = network.architecture().width;
        if tokens == self.tokens && self.states.len() == wanted * width {
            return Ok(&self.states);
        }
        let first = tokens.len() - wanted;
        let shared = tokens[..first].iter().zip(&self.tokens).take_while(|(a, b)| a == b).count();
        self.cache.truncate(0, shared);
        self.tokens.truncate(shared);
        self.states.clear();
        for chunk in tokens[shared..].chunks(self.chunk) {
            for row in
                network.extend(&mut self.cache, chunk)?.iter().skip(first.saturating_sub(self.tokens.len()))
            {
                self.states.extend_from_slice(&row[row.len() - width..]);
            }
            self.tokens.extend(chunk);
            self.computed += chunk.len();
        }
        Ok(&self.states)
    }

    /// The log-probability of each continuation after its context, summed over its tokens.
    ///
    /// Neither may be empty. What a context adds goes through the model in one call with the
    /// continuation, and the head runs on all of them together: every call reads all its weights.
    pub fn logprobs<'a>(
        &mut self,
        network: &mut Network,
        queries: impl IntoIterator<Item = (Vec<u32>, &'a [u32])>,
    ) -> Result<Vec<f64>> {
        let (mut sums, mut predictors, mut scored) = (Vec::new(), Vec::new(), Vec::new());
        for (query, (mut tokens, continuation)) in queries.into_iter().enumerate() {
            tokens.extend(&continuation[..continuation.len() - 1]);
            predictors.extend_from_slice(self.read(network, &tokens, continuation.len())?);
            scored.extend(continuation.iter().map(|&token| (query, token)));
            sums.push(0.0);
        }
        let mut scored = scored.into_iter();
        for states in predictors.chunks(network.head_chunk()) {
            for (row, (query, token)) in network.logits(states)?.iter().zip(&mut scored) {
                let summary = logits::summarise(row, token);
                let summary = summary.context("the logits are not finite; check the model's weights")?;
                sums[query] += f64::from(summary.logprob);
            }
        }
        Ok(sums)
    }
}
