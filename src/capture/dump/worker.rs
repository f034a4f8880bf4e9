//! One worker's share of a dump: prefilling the given responses, and generating the others.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use cotlake_core::math::logits;
use cotlake_model::Network;
use cotlake_store::EMPTY_RESPONSE;

use super::plan::Batch;
use super::prefill::{self, Prefill};
use super::reduce::Reducer;
use super::settings::Settings;
use super::sink::{Finished, Sink};
use super::trace::{Activations, Trace, TraceBuilder};
use crate::generate::{Completion, DecodeContext, GenerationHook, Generator, Request};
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
    pub progress: &'a Progress,
}

/// A trace whose states are captured as it is generated.
struct Capture {
    shard: usize,
    trace: Trace,
    activations: Activations,
}

impl GenerationHook for Capture {
    fn on_token(&mut self, logits: &[f32], token: u32, position: usize, ends: bool) -> Result<()> {
        let summary = logits::summarise(logits, token).with_context(|| self.trace.bad_logits(position))?;
        if !ends {
            self.activations.summaries.push(summary);
            self.activations.logits.as_mut().map(|spool| spool.push(logits)).transpose()?;
        }
        Ok(())
    }

    fn on_states(&mut self, states: &[f32], width: usize, position: usize) -> Result<()> {
        self.trace.require_finite(states, width, position)?;
        self.activations.states.push(states)
    }
}

fn finish(Completion { hook, response, cut_off }: Completion<Capture>) -> Finished {
    let Capture { shard, mut trace, mut activations } = hook;
    activations.summaries.truncate(response.ids.len());
    for spool in activations.logits.iter_mut().chain([&mut activations.states]) {
        spool.truncate(response.ids.len());
    }
    trace.row.response.clone_from(&response.text);
    trace.row.skipped = response.text.trim().is_empty().then(|| EMPTY_RESPONSE.to_owned());
    trace.ends.cut_off = cut_off;
    trace.response = Some(response);
    Finished { shard, activations: trace.row.skipped.is_none().then_some(activations), trace }
}

impl Work<'_> {
    /// Runs worker `index`. Worker i of N takes the questions whose rank is i modulo N, so a rerun batches
    /// them alike.
    pub fn share(
        &self,
        worker_plan: &WorkerPlan,
        index: usize,
        network: &mut Network,
        sink: &Sink,
        failed: &AtomicBool,
    ) -> Result<()> {
        let Self { builder, reducer, settings, progress, .. } = *self;
        let submit = |finished: Finished| {
            progress.add_trace(finished.trace.row.skipped.as_deref());
            sink.send(finished)
        };
        let guard = self.limiter.guard(index);
        let generation = settings.decoding.generation()?;
        let mut generator = Generator::new(network, builder.tokenizer, &generation, worker_plan.slots)?;
        let mut decoding = DecodeContext { network, progress, done: &mut |written| submit(finish(written)) };
        for (shard, Batch { range, .. }) in self.batches.iter().enumerate() {
            // Each shard starts with an empty KV cache, so a resumed run prefills exactly as an unbroken one
            // does.
            let mut prefill = Prefill::new(
                decoding.network,
                reducer.retention,
                reducer.staging.path(),
                settings.job.chunk,
            )?;
            let own = (range.start..range.end).filter(|rank| rank % worker_plan.workers == index);
            for entry in own.inspect(|_| guard.advance()).flat_map(|rank| builder.corpus.rows(rank..rank + 1))
            {
                if failed.load(Ordering::Relaxed) {
                    return Ok(());
                }
                for trace in builder.draft(entry)? {
                    if trace.row.skipped.is_some() {
                        submit(Finished { shard, trace, activations: None })?;
                    } else if trace.response.is_some() {
                        let activations =
                            prefill.read(decoding.network, &trace, prefill::SPOOL_BYTES, progress)?;
                        submit(Finished { shard, trace, activations: Some(activations) })?;
                    } else {
                        let spool_bytes = (SPOOL_BYTES / worker_plan.slots).min(prefill::SPOOL_BYTES);
                        let activations = prefill.read(decoding.network, &trace, spool_bytes, progress)?;
                        let last = &activations.prompt_pool.last;
                        let request = Request {
                            predictor: last[last.len() - decoding.network.architecture().hidden_size..]
                                .to_vec(),
                            seed: trace.row.seed(settings.decoding.seed),
                            hook: Capture { shard, trace, activations },
                        };
                        generator.start(&mut decoding, request, &prefill.cache)?;
                    }
                }
            }
        }
        drop(guard);
        generator.drain(&mut decoding)
    }
}
