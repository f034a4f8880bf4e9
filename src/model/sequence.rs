//! One sequence that is read again and again with changes at its end.

use anyhow::Result;

use crate::{KvCache, Network, Patch};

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
        let width = network.architecture().hidden_size;
        if tokens == self.tokens && self.states.len() == wanted * width {
            return Ok(&self.states);
        }
        let mut last = Vec::new();
        self.compute(network, tokens, wanted, &[], |row| last.extend_from_slice(&row[row.len() - width..]))?;
        self.states = last;
        Ok(&self.states)
    }

    /// The same for all layers, each token's side by side, and with patches to those tokens.
    /// What the patches have touched is not kept.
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

    /// Makes these the tokens, and visits the states of the final `wanted`.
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
        let summaries = network.summaries(&predictors, scored.iter().map(|&(_, token)| token))?;
        scored
            .iter()
            .zip(summaries)
            .for_each(|(&(query, _), summary)| sums[query] += f64::from(summary.logprob));
        Ok(sums)
    }
}
