//! Dividing a dump among the cores.
//!
//! Workers with a copy of the model each, on different questions, lose no time waiting for one
//! another as the threads of one copy do. Copies cost memory, so large models get one.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use super::corpus::Entry;
use super::estimate::Estimate;
use super::generator::{Generator, Workshop};
use super::plan::Batch;
use super::progress::Progress;
use super::reader::{self, Reader};
use super::reduce::Reducer;
use super::settings::{Job, Settings};
use super::sink::{Finished, Sink};
use super::trace::Drafter;
use crate::model::{Architecture, Network};

/// The default batch of each worker, where all their caches fit [`CACHE_BYTES`].
const BATCH_SIZE: usize = 64;
const CACHE_BYTES: usize = 4 << 30;
/// What the workers may take for reading, beyond one copy of the weights.
const SPARE_BYTES: usize = 1_500_000_000;
/// A worker's activations, logits and spools.
const WORKING_BYTES: usize = 300_000_000;
/// With fewer questions each, some workers would stand idle for most of the time.
const QUESTIONS_PER_WORKER: usize = 8;

/// How a dump is divided.
pub struct Crew {
    /// The copies of the model.
    pub workers: usize,
    /// The threads of each.
    pub threads: usize,
    /// The responses that each generates at a time.
    slots: usize,
}

/// What all workers share.
pub struct Work<'a> {
    pub drafter: &'a Drafter<'a>,
    pub reducer: &'a Reducer<'a>,
    pub questions: &'a [&'a [Entry]],
    pub batches: &'a [Batch],
    pub settings: &'a Settings,
    pub progress: &'a Progress,
}

impl Crew {
    /// The division for a job that asks for `questions`, of which `traces` are still to do.
    ///
    /// The number of workers does not depend on what is done already, so neither does the arithmetic.
    pub fn new(
        job: &Job,
        model: &Architecture,
        estimate: &Estimate,
        questions: usize,
        traces: usize,
    ) -> Self {
        let cores =
            job.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let each = WORKING_BYTES + model.cache_bytes() * estimate.longest;
        let suits = |&workers: &usize| {
            cores.is_multiple_of(workers)
                && workers * QUESTIONS_PER_WORKER <= questions
                && (workers - 1) * model.weight_bytes() + workers * each <= SPARE_BYTES
        };
        let workers = job.workers.unwrap_or_else(|| (1..=cores).rfind(suits).unwrap_or(1));
        let fitting = CACHE_BYTES / (model.cache_bytes() * estimate.longest_generated.max(1));
        let batch = job.batch_size.unwrap_or(fitting.clamp(1, BATCH_SIZE * workers)).min(traces);
        Self { workers, threads: (cores / workers).max(1), slots: batch.div_ceil(workers) }
    }

    /// Does the work, each network on a thread of its own. The first to fail stops the others.
    pub fn run(&self, networks: &mut [Network], work: &Work, sink: &Sink) -> Result<()> {
        let failed = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            let start = |(index, network)| {
                let shop = Workshop { network, sink, progress: work.progress };
                scope.spawn(move || {
                    self.share(index, shop, work, failed)
                        .inspect_err(|_| failed.store(true, Ordering::Relaxed))
                })
            };
            let workers: Vec<_> = networks.iter_mut().enumerate().map(start).collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    /// One worker's part: every so many questions of each shard, always the same ones.
    fn share(&self, index: usize, mut shop: Workshop, work: &Work, failed: &AtomicBool) -> Result<()> {
        let Work { drafter, reducer, settings, .. } = work;
        let mut generator = Generator::new(shop.network, drafter.tokenizer, &settings.decoding, self.slots)?;
        for (shard, Batch { range, .. }) in work.batches.iter().enumerate() {
            // Shards share no prefix, so a resumed run does the very same arithmetic as an unbroken one.
            let mut reader =
                Reader::new(shop.network, reducer.retention, reducer.staging.path(), settings.job.chunk)?;
            let own = (range.start..range.end).filter(|rank| rank % self.workers == index);
            for entry in own.flat_map(|rank| work.questions[rank]) {
                if failed.load(Ordering::Relaxed) {
                    return Ok(());
                }
                for trace in drafter.draft(entry)? {
                    if trace.row.skipped.is_some() {
                        shop.hand_on(Finished { shard, trace, activations: None })?;
                    } else if trace.response.is_some() {
                        let activations =
                            reader.read(shop.network, &trace, reader::SPOOL_BYTES, shop.progress)?;
                        shop.hand_on(Finished { shard, trace, activations: Some(activations) })?;
                    } else {
                        let activations =
                            reader.read(shop.network, &trace, generator.spool_bytes(), shop.progress)?;
                        generator.start(&mut shop, shard, trace, activations, &reader.cache)?;
                    }
                }
            }
        }
        generator.drain(&mut shop)
    }
}
