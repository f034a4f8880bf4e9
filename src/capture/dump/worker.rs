//! One worker's share of a dump: prefilling the given responses, and generating the others.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use cotlake_core::text::Tags;
use cotlake_model::{Choice, Network, Predictor};
use cotlake_store::EMPTY_RESPONSE;

use super::plan::Batch;
use super::pooling::Pooler;
use super::prefill::{self, Prefill};
use super::reduce::Reducer;
use super::settings::Settings;
use super::sink::{Finished, Sink};
use super::trace::{Activations, Piece, States, Trace, TraceBuilder};
use crate::generate::{
    Completion, DecodeContext, GenerationConfig, GenerationHook, Generator, Prefix, Request,
};
use crate::job::{LeadLimiter, Progress, WorkerPlan};

/// The memory that the states of one worker's batch may take before they spill to disk.
const SPOOL_BYTES: usize = 256 << 20;

/// What all workers share.
pub struct Work<'a> {
    pub builder: &'a TraceBuilder<'a>,
    pub reducer: &'a Reducer<'a>,
    pub limiter: LeadLimiter,
    pub batches: &'a [Batch],
    pub settings: &'a Settings,
    pub generation: &'a GenerationConfig,
    pub progress: &'a Progress,
    /// What pools the states, if a GPU does.
    pub pooler: Option<Pooler<'a>>,
}

/// A trace whose states are captured as it is generated.
struct Capture<'a> {
    tags: &'a Tags,
    shard: usize,
    trace: Trace,
    activations: Activations,
}

impl GenerationHook for Capture<'_> {
    fn on_token(&mut self, choice: Choice, position: usize, ends: bool) -> Result<()> {
        let summary = choice.summary.with_context(|| self.trace.bad_logits(position))?;
        if !ends {
            self.activations.summaries.push(summary);
            self.activations.logits.as_mut().map(|spool| spool.push(&choice.logits)).transpose()?;
        }
        Ok(())
    }

    fn keeps_logits(&self) -> bool {
        self.activations.logits.is_some()
    }

    fn keeps_states(&self) -> bool {
        matches!(self.activations.states, States::Tokens(_))
    }

    fn on_states(&mut self, states: &[f32], width: usize, position: usize) -> Result<()> {
        self.trace.require_finite(states, width, position)?;
        self.activations.states.push(states)
    }

    fn prompt(&self) -> &[u32] {
        &self.trace.prompt.ids
    }

    fn on_budget(&mut self, response: &str) -> Option<String> {
        let closing = self.tags.closing_after(&self.trace.prompt.text, response);
        let closing = closing.filter(|_| self.tags.spans(response, self.trace.ends.opened).unclosed)?;
        self.trace.row.at_budget = Some(true);
        // Nothing comes before the tag: a forced token in the reasoning would enter the scores.
        Some(format!("{}\n\n", unwritten(&closing, response)))
    }
}

/// What is still missing of a closing mark, of which the response may have written the first tokens.
fn unwritten<'a>(closing: &'a str, response: &str) -> &'a str {
    let mut starts = closing.char_indices().map(|(at, _)| at);
    &closing[starts.rfind(|&at| response.ends_with(&closing[..at])).unwrap_or(0)..]
}

fn finish(completion: Completion<Capture>, prefix: Prefix, pooler: Option<Pooler>) -> Result<Finished> {
    let Completion { hook, response, cut_off } = completion;
    let Capture { shard, mut trace, mut activations, .. } = hook;
    activations.summaries.truncate(response.ids.len());
    for spool in activations.logits.iter_mut().chain(activations.states.spool()) {
        spool.truncate(response.ids.len());
    }
    trace.row.response.clone_from(&response.text);
    trace.row.skipped = response.text.trim().is_empty().then(|| EMPTY_RESPONSE.to_owned());
    trace.ends.cut_off = cut_off;
    trace.response = Some(response);
    if let Some(pooler) = pooler.filter(|_| trace.row.skipped.is_none()) {
        activations.states = pooler.reread(prefix, &trace)?;
    }
    Ok(Finished { shard, activations: trace.row.skipped.is_none().then_some(activations), trace })
}

impl Work<'_> {
    /// Runs worker `index`. Worker i of N takes the questions whose rank is i modulo N, so a rerun batches
    /// them alike.
    pub fn run(
        &self,
        worker_plan: &WorkerPlan,
        index: usize,
        network: &mut Network,
        sink: &Sink,
        failed: &AtomicBool,
    ) -> Result<()> {
        let Self { builder, reducer, settings, progress, pooler, .. } = *self;
        let submit = |finished: Finished| {
            progress.add_trace(finished.trace.row.skipped.as_deref());
            sink.send(finished)
        };
        let guard = self.limiter.guard(index);
        let mut generator = Generator::new(network, builder.tokenizer, self.generation, worker_plan.limits)?;
        let mut prefill =
            Prefill::new(network, reducer.retention, reducer.staging.path(), settings.job.chunk, pooler)?;
        let done = &mut |written, prefix: Prefix| submit(finish(written, prefix, pooler)?);
        let decoding = &mut DecodeContext { network, progress, done };
        // Prefills a group of one shard's traces. Those that have no response then join the generator's batch.
        let mut run = |prefill: &mut Prefill, decoding: &mut DecodeContext<_>, shard, group: Vec<Trace>| {
            let generates = group.iter().any(|trace| trace.response.is_none());
            let spool_bytes = (SPOOL_BYTES / if generates { worker_plan.limits.slots } else { 1 })
                .min(prefill::SPOOL_BYTES);
            // A given trace that is read alone need not wait in a buffer, unless its stream would keep other
            // workers from the writer.
            let can_stream = !generates && worker_plan.workers == 1 && pooler.is_none();
            if let ([trace], true) = (&group[..], can_stream && !reducer.retention.prompt_states) {
                let stream = sink.stream(shard, trace.clone(), spool_bytes)?;
                let mut all = prefill.run(decoding.network, &group, spool_bytes, Some(&stream), progress)?;
                progress.add_trace(None);
                return stream.send(Piece::End(Box::new(all.remove(0))));
            }
            let all = prefill.run(decoding.network, &group, spool_bytes, None, progress)?;
            for (slot, (trace, activations)) in group.into_iter().zip(all).enumerate() {
                if trace.response.is_some() {
                    submit(Finished { shard, trace, activations: Some(activations) })?;
                    continue;
                }
                let last = &activations.prompt_pool.last;
                let width = decoding.network.architecture().hidden_size;
                let request = Request {
                    predictor: Predictor::OnHost(last[last.len() - width..].to_vec()),
                    seed: trace.row.seed(settings.decoding.seed),
                    hook: Capture { tags: &builder.corpus.reading.tags, shard, trace, activations },
                };
                generator.start(decoding, request, &prefill.cache, slot)?;
            }
            anyhow::Ok(())
        };
        for (shard, Batch { range, .. }) in self.batches.iter().enumerate() {
            let (mut group, own) =
                (Vec::new(), (range.start..range.end).filter(|rank| rank % worker_plan.workers == index));
            for entry in own.inspect(|_| guard.advance()).flat_map(|rank| builder.corpus.rows(rank..rank + 1))
            {
                if failed.load(Ordering::Relaxed) {
                    return Ok(());
                }
                for trace in builder.draft(entry)? {
                    if trace.row.skipped.is_some() {
                        submit(Finished { shard, trace, activations: None })?;
                        continue;
                    }
                    if !prefill.joins(decoding.network, &group, &trace) {
                        run(&mut prefill, decoding, shard, std::mem::take(&mut group))?;
                    }
                    group.push(trace);
                }
            }
            if !group.is_empty() {
                run(&mut prefill, decoding, shard, group)?;
            }
        }
        drop((guard, prefill));
        generator.drain(decoding)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closing_mark_that_has_begun_is_only_completed() {
        let rests =
            ["Four.", "Four.<|end|>", "Four.<|end|><|"].map(|text| unwritten("<|end|><|start|>", text));
        assert_eq!(rests, ["<|end|><|start|>", "<|start|>", "start|>"]);
        assert_eq!(unwritten("◁/think▷", "so◁"), "/think▷");
    }
}
