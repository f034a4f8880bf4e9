//! Reading many sequences that share their beginnings, with their different endings in one call of the model.

use anyhow::Result;

use super::span::{Span, common_prefix, in_chunks};
use super::{KvCache, Network};

/// The most branches in a call. Each needs its own copy of a page or two of the KV cache.
const MOST_BRANCHES: usize = 16;
/// A branch waits for the one before it only if that spares it this many tokens, since a call of few tokens
/// costs as much as one of about this many.
const WORTH_WAITING: usize = 16;

/// A sequence, of whose final `wanted` tokens the last-layer states are needed.
#[derive(PartialEq)]
pub struct Branch {
    pub tokens: Vec<u32>,
    pub wanted: usize,
}

impl Branch {
    /// The tokens that may come from the KV cache of `other`.
    pub fn shared_with(&self, other: &[u32]) -> usize {
        common_prefix(&self.tokens[..self.tokens.len() - self.wanted], other)
    }
}

/// A sequence that is already in the first slot of `cache`.
pub struct Trunk<'a> {
    pub cache: &'a KvCache,
    pub tokens: &'a [u32],
    /// The most tokens in a call of the model.
    pub chunk: usize,
}

impl Trunk<'_> {
    /// The wanted states of each branch, and the number of tokens that were run.
    pub fn read(&self, network: &mut Network, branches: &[Branch]) -> Result<(Vec<Vec<f32>>, usize)> {
        let (width, mut computed) = (network.architecture().hidden_size, 0);
        let mut all = Vec::new();
        for branches in branches.chunks(branches.len().div_ceil(branches.len().div_ceil(MOST_BRANCHES))) {
            let shared = Vec::from_iter(branches.iter().map(|branch| branch.shared_with(self.tokens)));
            let mut cache = self.cache.fork(0, &shared)?;
            // Round 0 continues the trunk. A branch of any later round continues the branch before it.
            let mut rounds = vec![0; branches.len()];
            for at in 1..branches.len() {
                if branches[at].shared_with(&branches[at - 1].tokens) >= shared[at] + WORTH_WAITING {
                    rounds[at] = rounds[at - 1] + 1;
                }
            }
            let mut states = vec![Vec::new(); branches.len()];
            for round in 0..=rounds.iter().copied().max().unwrap_or(0) {
                let mut spans = Vec::new();
                for slot in (0..branches.len()).filter(|&slot| rounds[slot] == round) {
                    if round > 0 {
                        let earlier = cache
                            .fork(slot - 1, &[branches[slot].shared_with(&branches[slot - 1].tokens)])?;
                        cache.copy_from(slot, &earlier, 0)?;
                    }
                    cache.plan(slot, branches[slot].tokens.len());
                    spans.push(Span { slot, tokens: &branches[slot].tokens[cache.length(slot)..] });
                }
                for call in in_chunks(spans, self.chunk) {
                    let places = call.iter().flat_map(|span| {
                        (cache.length(span.slot)..).take(span.tokens.len()).map(|at| (span.slot, at))
                    });
                    let places = Vec::from_iter(places);
                    computed += places.len();
                    for ((slot, position), row) in
                        places.into_iter().zip(network.forward(&mut cache, &call, &[])?.iter())
                    {
                        if position + branches[slot].wanted >= branches[slot].tokens.len() {
                            states[slot].extend_from_slice(&row[row.len() - width..]);
                        }
                    }
                }
            }
            all.extend(states);
        }
        Ok((all, computed))
    }
}
