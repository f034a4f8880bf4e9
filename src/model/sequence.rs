//! One token sequence that is run repeatedly with different endings, reusing the KV cache of the shared
//! prefix.

use anyhow::Result;

use crate::{KvCache, Network, Patch};

/// A KV cache together with its token ids, so that a call computes only the tokens after the shared prefix.
pub struct Sequence {
    /// The keys and values of the tokens that were run last.
    pub cache: KvCache,
    tokens: Vec<u32>,
    /// The last-layer hidden states that `read` last returned, kept in case the call is repeated.
    states: Vec<f32>,
    chunk: usize,
    /// The number of tokens run through the model since the caller last reset this counter.
    pub computed: usize,
}

impl Sequence {
    /// An empty sequence whose prefill runs at most `chunk` tokens in each call of the model.
    pub fn new(network: &Network, chunk: usize) -> Result<Self> {
        Ok(Self { cache: network.cache(1)?, tokens: Vec::new(), states: Vec::new(), chunk, computed: 0 })
    }

    /// Sets the sequence to `tokens`, and returns the last-layer hidden states of the final `wanted` tokens.
    pub fn read(&mut self, network: &mut Network, tokens: &[u32], wanted: usize) -> Result<&[f32]> {
        let width = network.architecture().hidden_size;
        if tokens == self.tokens && self.states.len() == wanted * width {
            return Ok(&self.states);
        }
        let mut last = Vec::new();
        self.compute(network, tokens, wanted, &[], |row| last.extend_from_slice(&row[row.len() - width..]))?;
        self.states = last;
        Ok(&self.states)
    }

    /// Like [`Self::read`], but returns each token's hidden states at all layers, concatenated, and applies
    /// `patches` to the final `wanted` tokens. Patched tokens are then dropped from the KV cache.
    pub fn read_layers(
        &mut self,
        network: &mut Network,
        tokens: &[u32],
        wanted: usize,
        patches: &[Patch],
    ) -> Result<Vec<f32>> {
        let mut states = Vec::new();
        self.compute(network, tokens, wanted, patches, |row| states.extend_from_slice(row))?;
        if !patches.is_empty() {
            self.truncate(tokens.len() - wanted);
        }
        Ok(states)
    }

    /// Forgets all but the first `length` tokens.
    pub fn truncate(&mut self, length: usize) {
        self.cache.truncate(0, length);
        self.tokens.truncate(length);
        self.states.clear();
    }

    /// Sets the sequence to `tokens`, and calls `visit` with the hidden states, at all layers, of each of the
    /// final `wanted` tokens.
    pub fn compute(
        &mut self,
        network: &mut Network,
        tokens: &[u32],
        wanted: usize,
        patches: &[Patch],
        mut visit: impl FnMut(&[f32]),
    ) -> Result<()> {
        let first = tokens.len() - wanted;
        self.truncate(
            tokens[..first]
                .iter()
                .zip(&self.tokens)
                .take_while(|(a, b)| a == b && !network.depends_on_batch())
                .count(),
        );
        for chunk in tokens[self.tokens.len()..].chunks(self.chunk) {
            let start = self.tokens.len();
            let within = patches.iter().filter_map(|patch| {
                let token = (first + patch.token).checked_sub(start).filter(|&token| token < chunk.len())?;
                Some(Patch { token, ..*patch })
            });
            let rows = network.extend_patched(&mut self.cache, chunk, &within.collect::<Vec<_>>())?;
            rows.iter().skip(first.saturating_sub(start)).for_each(&mut visit);
            self.tokens.extend(chunk);
            self.computed += chunk.len();
        }
        Ok(())
    }

    /// The log-probability of each continuation after its context, summed over its tokens.
    ///
    /// Neither a context nor a continuation may be empty. Every call of a graph reads all its weights, so a
    /// context's new tokens run together with the continuation, and the head runs on all queries together.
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
        let summaries = network.summaries(&predictors, scored.iter().map(|&(_, token)| token))?;
        scored
            .iter()
            .zip(summaries)
            .for_each(|(&(query, _), summary)| sums[query] += f64::from(summary.logprob));
        Ok(sums)
    }
}
