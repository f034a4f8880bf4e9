//! Prefill: running the model on known tokens, which are the prompt and, if the input gives it, the response.

use std::path::Path;

use anyhow::{Context, Result};
use cotlake_core::math::logits::{self, Summary};
use cotlake_model::{KvCache, Network, Predictor, Span, common_prefix, in_chunks};
use rayon::prelude::*;

use super::plan::Retention;
use super::pooling::{LastPrompt, Pooler};
use super::sink::Stream;
use super::spool::{Pool, Spool};
use super::trace::{Activations, Piece, States, Trace};
use crate::job::Progress;

/// The memory that one trace's states may take during prefill before they spill to disk.
pub const SPOOL_BYTES: usize = 32 << 20;
/// The buffer of a trace that is known to spill. It is small enough to stay in the CPU's cache.
const SPILLING_BYTES: usize = 2 << 20;
/// The most traces that are prefilled together.
const MOST_TRACES: usize = 16;
/// A trace waits for the one before it to be prefilled only if it then shares this many more tokens.
const WORTH_WAITING: usize = 16;

/// Prefills traces in groups, so that short ones fill a call of the model together. The tokens that a prompt
/// shares with the last prompt of the previous group are not recomputed, so a prefix that all prompts share is
/// computed once.
pub struct Prefill<'a> {
    /// The KV cache of the last group, with a slot for each of its traces.
    pub cache: KvCache,
    /// The tokens and the states of the last group's last prompt.
    prompt: Vec<u32>,
    prompt_states: Spool,
    /// Whether that trace was long in LongRoPE's sense, which changes its prompt's states.
    was_long: bool,
    retention: &'a Retention,
    folder: &'a Path,
    chunk: usize,
    /// What reads the traces instead, if their states are pooled on a GPU.
    pooling: Option<(Pooler<'a>, LastPrompt)>,
}

/// One trace of a group, while it is prefilled.
struct Member<'a> {
    trace: &'a Trace,
    out: Activations,
    /// The position of the next token.
    position: usize,
    /// The last-layer states that wait for the LM head. Each predicts a response token that is not yet scored.
    predictors: Vec<Vec<f32>>,
}

impl Member<'_> {
    /// Takes the next token's states.
    fn add(&mut self, row: &[f32], hidden_size: usize) -> Result<()> {
        let (prompt, response) = (self.trace.prompt.ids.len(), self.trace.response_ids().len());
        self.position += 1;
        if (prompt..prompt + response).contains(&self.position) {
            self.predictors.push(row[row.len() - hidden_size..].to_vec());
        }
        if self.position > prompt {
            return self.out.states.push(row);
        }
        self.out.prompt_pool.add(row);
        self.out.prompt_states.as_mut().map_or(Ok(()), |states| states.push(row))
    }

    fn add_summary(&mut self, summary: Option<Summary>) -> Result<()> {
        let position = self.trace.prompt.ids.len() + self.out.summaries.len();
        self.out.summaries.push(summary.with_context(|| self.trace.bad_logits(position))?);
        Ok(())
    }
}

impl<'a> Prefill<'a> {
    /// Starts with an empty KV cache. States that do not fit in memory spill to files in `folder`.
    pub fn new(
        network: &Network,
        retention: &'a Retention,
        folder: &'a Path,
        chunk: usize,
        pooler: Option<Pooler<'a>>,
    ) -> Result<Self> {
        let prompt_states = Spool::new(network.architecture().state_values(), SPOOL_BYTES, folder);
        Ok(Self {
            cache: network.cache(1)?,
            prompt: Vec::new(),
            prompt_states,
            was_long: false,
            retention,
            folder,
            chunk,
            pooling: pooler.map(|pooler| (pooler, LastPrompt::default())),
        })
    }

    /// Whether `next` should be prefilled together with `group`, and not after it.
    pub fn joins(&self, network: &Network, group: &[Trace], next: &Trace) -> bool {
        let Some(last) = group.last() else { return true };
        let shared = |trace: &Trace| common_prefix(&trace.prompt.ids, &self.prompt);
        let new_tokens = |trace: &Trace| trace.prompt.ids.len() - shared(trace) + trace.response_ids().len();
        network.is_paged()
            && group.len() < MOST_TRACES
            && group.iter().chain([next]).map(new_tokens).sum::<usize>() <= self.chunk
            && common_prefix(&next.prompt.ids, &last.prompt.ids) < shared(next) + WORTH_WAITING
    }

    /// Prefills each trace's prompt, and its response if it has one. Each buffer of the returned states and
    /// logits keeps up to `spool_bytes` in memory. A `stream` is for a group of one trace, and gets its response's
    /// states in place of that buffer.
    pub fn run(
        &mut self,
        network: &mut Network,
        group: &[Trace],
        spool_bytes: usize,
        stream: Option<&Stream>,
        progress: &Progress,
    ) -> Result<Vec<Activations>> {
        if let (Some((pooler, last)), [trace]) = (&mut self.pooling, group) {
            return Ok(vec![pooler.prefill((network, &mut self.cache), last, trace, progress)?]);
        }
        let (model, last) = (network.architecture().clone(), group.len() - 1);
        let reusable = if network.depends_on_batch() { &[] } else { &self.prompt[..] };
        let length = |trace: &Trace| trace.prompt.ids.len() + trace.response_ids().len();
        let shared = Vec::from_iter(group.iter().map(|trace| {
            let is_alike = model.is_long(length(trace)) == self.was_long;
            if is_alike { common_prefix(&trace.prompt.ids, reusable) } else { 0 }
        }));
        self.was_long = model.is_long(length(&group[last]));
        if group.len() == 1 && self.cache.slots() == 1 {
            self.cache.truncate(0, shared[0]);
        } else {
            self.cache = self.cache.fork(self.cache.slots() - 1, &shared)?;
        }
        group.iter().enumerate().for_each(|(slot, trace)| self.cache.plan(slot, length(trace)));
        let spool = |width| Spool::new(width, spool_bytes, self.folder);
        let member = |trace| {
            let spills =
                Trace::response_ids(trace).len() * model.state_values() * size_of::<f32>() > spool_bytes;
            let state_bytes = if spills { SPILLING_BYTES.min(spool_bytes) } else { spool_bytes };
            let out = Activations {
                prompt_pool: Pool::default(),
                prompt_states: self.retention.prompt_states.then(|| spool(model.state_values())),
                states: match stream {
                    Some(_) => States::Streamed,
                    None => States::Tokens(Spool::new(model.state_values(), state_bytes, self.folder)),
                },
                logits: self.retention.logits.then(|| spool(model.vocabulary)),
                summaries: Vec::new(),
            };
            Member { trace, out, position: 0, predictors: Vec::new() }
        };
        let mut members = Vec::from_iter(group.iter().map(member));
        self.prompt_states.truncate(shared.iter().copied().max().unwrap_or(0));
        self.prompt_states.blocks(|first, block| {
            members.par_iter_mut().zip(&shared).try_for_each(|(member, shared)| {
                let mut rows = block.chunks(model.state_values()).take(shared.saturating_sub(first));
                rows.try_for_each(|row| member.add(row, model.hidden_size))
            })
        })?;
        progress.add_tokens(shared.iter().sum())?;
        self.prompt.clone_from(&group[last].prompt.ids);
        self.prompt_states.truncate(shared[last]);

        let rest =
            |(trace, &shared): (&Trace, &usize)| [&trace.prompt.ids[shared..], trace.response_ids()].concat();
        let tokens = Vec::from_iter(group.iter().zip(&shared).map(rest));
        let spans = tokens.iter().enumerate().map(|(slot, tokens)| Span { slot, tokens });
        for call in in_chunks(spans, self.chunk) {
            let in_prompt = group[0].prompt.ids.len().saturating_sub(members[0].position);
            let rows = network
                .forward(&mut self.cache, &call, &[])
                .with_context(|| group[call[0].slot].row.name())?;
            let slots = call.iter().flat_map(|span| std::iter::repeat_n(span.slot, span.tokens.len()));
            for (slot, row) in slots.zip(rows.iter()) {
                let member = &mut members[slot];
                member.trace.require_finite(row, model.hidden_size, member.position)?;
                if slot == last && member.position < self.prompt.len() {
                    self.prompt_states.push(row)?;
                }
                member.add(row, model.hidden_size)?;
            }
            match stream.filter(|_| in_prompt < call[0].tokens.len()) {
                Some(stream) => {
                    stream.send(Piece::States(Box::new(rows), in_prompt * model.state_values()))?
                }
                None => drop(rows),
            }
            score(network, &mut members, self.retention.logits)?;
            progress.add_tokens(call.iter().map(|span| span.tokens.len()).sum())?;
        }
        Ok(members.into_iter().map(|member| member.out).collect())
    }
}

/// Runs the LM head on all members' waiting predictors, and summarises the logits for their next tokens.
fn score(network: &mut Network, members: &mut [Member], keeps_logits: bool) -> Result<()> {
    let (mut states, mut tokens, mut owners) = (Vec::new(), Vec::new(), Vec::new());
    for (index, Member { trace, out, predictors, .. }) in members.iter_mut().enumerate() {
        tokens.extend(&trace.response_ids()[out.summaries.len()..][..predictors.len()]);
        owners.resize(tokens.len(), index);
        states.append(predictors);
    }
    if !keeps_logits {
        let scored = Vec::from_iter(states.into_iter().map(Predictor::OnHost).zip(tokens));
        let summaries = network.try_summaries(&scored)?;
        return owners
            .into_iter()
            .zip(summaries)
            .try_for_each(|(owner, summary)| members[owner].add_summary(summary));
    }
    let mut targets = owners.into_iter().zip(tokens);
    for states in states.chunks(network.head_rows()) {
        for (row, (owner, token)) in network.logits(&states.concat())?.iter().zip(&mut targets) {
            members[owner].add_summary(logits::summarise(row, token))?;
            members[owner].out.logits.as_mut().map(|spool| spool.push(row)).transpose()?;
        }
    }
    Ok(())
}
