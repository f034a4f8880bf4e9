//! One token sequence that is run repeatedly with different endings, reusing the KV cache of the shared
//! prefix.

use anyhow::Result;

use super::branches::{Branch, Trunk};
use super::span::{Span, common_prefix, in_chunks};
use super::{KvCache, Network, Patch, patch};

/// A KV cache together with its token ids, so that a call computes only the tokens after the shared prefix.
pub struct Sequence {
    /// The keys and values of the tokens that were run last.
    pub cache: KvCache,
    tokens: Vec<u32>,
    /// The last-layer hidden states that `read` last returned, kept in case the call is repeated.
    states: Vec<f32>,
    /// The cache and the tokens that [`Self::read_and_keep`] last left.
    kept: Option<(KvCache, Vec<u32>)>,
    chunk: usize,
    /// The number of tokens run through the model since the caller last reset this counter.
    pub computed: usize,
}

impl Sequence {
    /// An empty sequence whose prefill runs at most `chunk` tokens in each call of the model.
    pub fn new(network: &Network, chunk: usize) -> Result<Self> {
        let cache = network.cache(1)?;
        Ok(Self { cache, tokens: Vec::new(), states: Vec::new(), kept: None, chunk, computed: 0 })
    }

    /// Sets the sequence to `tokens`, and keeps their KV cache where a copy costs nothing. Later calls then compute
    /// none of these tokens again, even after a call with fewer of them.
    pub fn read_and_keep(&mut self, network: &mut Network, tokens: &[u32]) -> Result<()> {
        self.kept = None;
        self.read(network, tokens, 0)?;
        // Under LongRoPE a long sequence's cache is of no use to its short prefixes.
        if network.is_paged() && !network.architecture().is_long(tokens.len()) {
            self.kept = Some((self.cache.fork(0, &[tokens.len()])?, tokens.to_vec()));
        }
        Ok(())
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
    /// `patches` to the final `wanted` tokens.
    pub fn read_layers(
        &mut self,
        network: &mut Network,
        tokens: &[u32],
        wanted: usize,
        patches: &[Patch],
    ) -> Result<Vec<f32>> {
        let mut states = Vec::new();
        self.compute(network, tokens, wanted, patches, |row| states.extend_from_slice(row))?;
        Ok(states)
    }

    /// Forgets all but the first `length` tokens.
    pub fn truncate(&mut self, length: usize) {
        self.cache.truncate(0, length);
        self.tokens.truncate(length);
        self.states.clear();
    }

    /// Sets the sequence to `tokens`, and calls `visit` with the hidden states, at all layers, of each of the
    /// final `wanted` tokens. If there are patches, those tokens are then dropped from the KV cache.
    pub fn compute(
        &mut self,
        network: &mut Network,
        tokens: &[u32],
        wanted: usize,
        patches: &[Patch],
        mut visit: impl FnMut(&[f32]),
    ) -> Result<()> {
        let first = tokens.len() - wanted;
        let shared = |other: &[u32]| {
            if network.depends_on_batch() { 0 } else { common_prefix(&tokens[..first], other) }
        };
        if let Some((cache, kept)) =
            self.kept.as_ref().filter(|(_, kept)| shared(kept) > shared(&self.tokens))
        {
            self.cache.copy_from(0, cache, 0)?;
            self.tokens.clone_from(kept);
        }
        self.truncate(shared(&self.tokens));
        self.cache.plan(0, tokens.len());
        let patches =
            Vec::from_iter(patches.iter().map(|patch| Patch { token: first + patch.token, ..*patch }));
        for call in in_chunks([Span { slot: 0, tokens: &tokens[self.tokens.len()..] }], self.chunk) {
            let (start, chunk) = (self.tokens.len(), call[0].tokens);
            let rows = network.forward(
                &mut self.cache,
                &call,
                &patch::within(&patches, start..start + chunk.len()),
            )?;
            rows.iter().skip(first.saturating_sub(start)).for_each(&mut visit);
            self.tokens.extend(chunk);
            self.computed += chunk.len();
        }
        if !patches.is_empty() {
            self.truncate(first);
        }
        Ok(())
    }

    /// The wanted last-layer states of each branch.
    fn read_branches(&mut self, network: &mut Network, branches: &[Branch]) -> Result<Vec<Vec<f32>>> {
        let longest = branches.iter().max_by_key(|branch| branch.tokens.len());
        let Some(longest) = longest.filter(|_| network.is_paged() && branches.len() > 1) else {
            return branches
                .iter()
                .map(|own| Ok(self.read(network, &own.tokens, own.wanted)?.to_vec()))
                .collect();
        };
        self.read(network, &longest.tokens[..longest.tokens.len() - longest.wanted], 0)?;
        let trunk = Trunk { cache: &self.cache, tokens: &self.tokens, chunk: self.chunk };
        let (states, computed) = trunk.read(network, branches)?;
        self.computed += computed;
        Ok(states)
    }

    /// The log-probability of each continuation after its context, summed over its tokens.
    ///
    /// Neither a context nor a continuation may be empty. Every call of a graph reads all its weights, so the
    /// longest context runs first, then what the other queries add to it runs together, and then the head.
    pub fn logprobs<'a>(
        &mut self,
        network: &mut Network,
        queries: impl IntoIterator<Item = (Vec<u32>, &'a [u32])>,
    ) -> Result<Vec<f64>> {
        let (mut branches, mut scored) = (Vec::new(), Vec::new());
        for (mut tokens, continuation) in queries {
            tokens.extend(&continuation[..continuation.len() - 1]);
            let branch = Branch { tokens, wanted: continuation.len() };
            // Continuations that differ only in their last token are predicted by the same states.
            if branches.last() != Some(&branch) {
                branches.push(branch);
            }
            scored.push((branches.len() - 1, continuation));
        }
        // Short and long sequences can share no KV cache under LongRoPE, so each kind has its own trunk.
        let model = network.architecture();
        let kinds = Vec::from_iter(
            branches.chunk_by(|a, b| model.is_long(a.tokens.len()) == model.is_long(b.tokens.len())),
        );
        let mut states = Vec::new();
        for alike in kinds {
            states.extend(self.read_branches(network, alike)?);
        }
        let predictors = Vec::from_iter(scored.iter().flat_map(|&(branch, _)| &states[branch]).copied());
        let tokens = scored.iter().flat_map(|(_, continuation)| continuation.iter().copied());
        let summaries = network.summaries(&predictors, tokens)?;
        let mut logprobs = summaries.iter().map(|summary| f64::from(summary.logprob));
        Ok(scored.iter().map(|(_, continuation)| logprobs.by_ref().take(continuation.len()).sum()).collect())
    }
}
