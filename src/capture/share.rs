//! One worker's share of a dump: reading the given responses, and generating the others.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

use super::crew::{Crew, Pace};
use super::generator::{Generator, Request, Witness, Workshop, Written};
use super::plan::Batch;
use super::progress::Progress;
use super::reader::{self, Reader};
use super::reduce::Reducer;
use super::settings::Settings;
use super::sink::{Finished, Sink};
use super::trace::{Activations, Drafter, Trace};
use crate::math::logits;
use crate::model::Network;
use crate::store::rows::EMPTY_RESPONSE;

/// What the states of one worker's batch may take in memory.
const SPOOL_BYTES: usize = 256 << 20;

/// What all workers share.
pub struct Work<'a> {
    pub drafter: &'a Drafter<'a>,
    pub reducer: &'a Reducer<'a>,
    pub pace: Pace,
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

impl Witness for Capture {
    fn drew(&mut self, logits: &[f32], token: u32, position: usize, ends: bool) -> Result<()> {
        let summary = logits::summarise(logits, token).with_context(|| self.trace.bad_logits(position))?;
        if !ends {
            self.activations.summaries.push(summary);
            self.activations.logits.as_mut().map(|spool| spool.push(logits)).transpose()?;
        }
        Ok(())
    }

    fn read(&mut self, states: &[f32], width: usize, position: usize) -> Result<()> {
        self.trace.require_finite(states, width, position)?;
        self.activations.states.push(states)
    }
}

fn finish(Written { witness, response, cut_off }: Written<Capture>) -> Finished {
    let Capture { shard, mut trace, mut activations } = witness;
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
    /// Does every so many questions of each shard, always the same ones.
    pub fn share(
        &self,
        crew: &Crew,
        index: usize,
        network: &mut Network,
        sink: &Sink,
        failed: &AtomicBool,
    ) -> Result<()> {
        let Self { drafter, reducer, settings, progress, .. } = *self;
        let hand_on = |finished: Finished| {
            progress.add_trace(finished.trace.row.skipped.as_deref());
            sink.send(finished)
        };
        let runner = self.pace.runner(index);
        let manner = settings.decoding.manner()?;
        let mut generator = Generator::new(network, drafter.tokenizer, &manner, crew.slots)?;
        let mut shop = Workshop { network, progress, done: &mut |written| hand_on(finish(written)) };
        for (shard, Batch { range, .. }) in self.batches.iter().enumerate() {
            // Shards share no prefix, so a resumed run does the very same arithmetic as an unbroken one.
            let mut reader =
                Reader::new(shop.network, reducer.retention, reducer.staging.path(), settings.job.chunk)?;
            let own = (range.start..range.end).filter(|rank| rank % crew.workers == index);
            for entry in
                own.inspect(|_| runner.advance()).flat_map(|rank| drafter.corpus.rows(rank..rank + 1))
            {
                if failed.load(Ordering::Relaxed) {
                    return Ok(());
                }
                for trace in drafter.draft(entry)? {
                    if trace.row.skipped.is_some() {
                        hand_on(Finished { shard, trace, activations: None })?;
                    } else if trace.response.is_some() {
                        let activations = reader.read(shop.network, &trace, reader::SPOOL_BYTES, progress)?;
                        hand_on(Finished { shard, trace, activations: Some(activations) })?;
                    } else {
                        let spool_bytes = (SPOOL_BYTES / crew.slots).min(reader::SPOOL_BYTES);
                        let activations = reader.read(shop.network, &trace, spool_bytes, progress)?;
                        let last = &activations.prompt_pool.last;
                        let request = Request {
                            predictor: last[last.len() - shop.network.architecture().width..].to_vec(),
                            seed: trace.row.seed(settings.decoding.seed),
                            witness: Capture { shard, trace, activations },
                        };
                        generator.start(&mut shop, request, &reader.cache)?;
                    }
                }
            }
        }
        drop(runner);
        generator.drain(&mut shop)
    }
}
