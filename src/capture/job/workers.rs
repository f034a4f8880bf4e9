//! Dividing a job among the cores.
//!
//! Each worker has its own copy of the model and its own questions, so workers do not wait for one another as
//! the threads of one copy do. Copies cost memory, so a large model gets only one.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use cotlake_model::{Architecture, Checkpoint, Device, Family, Network, Setup};
use rayon::prelude::*;

use super::options::Job;

/// The default batch size of each worker, if the KV caches of all workers together fit in [`CACHE_BYTES`].
const BATCH_SIZE: usize = 64;
const CACHE_BYTES: usize = 4 << 30;
/// The memory that all workers may use for prefill, beyond one copy of the weights.
const SPARE_BYTES: usize = 1_500_000_000;
/// An estimate of one worker's memory for activations, logits and buffered hidden states.
const WORKING_BYTES: usize = 300_000_000;
/// The fewest questions that justify a worker. With fewer, some workers would be idle most of the time.
const QUESTIONS_PER_WORKER: usize = 8;
const MOST_LEAD: usize = 256;

/// How a job is divided.
pub struct WorkerPlan {
    /// The number of workers, each with its own copy of the model.
    pub workers: usize,
    /// The number of threads of each worker.
    pub threads: usize,
    /// The number of responses that each worker generates at a time.
    pub slots: usize,
}

/// The size of a job.
#[derive(Default)]
pub struct Workload {
    /// The number of questions that the job asks for, including those already done.
    pub questions: usize,
    /// The number of sequences that are still to do.
    pub sequences: usize,
    /// The length in tokens of the longest sequence to prefill.
    pub longest: usize,
    /// The greatest length in tokens, with the prompt, that generation may reach; 0 if nothing is generated.
    pub longest_generated: usize,
}

impl Workload {
    /// Adds the sequences of another workload. `questions` is left unchanged.
    pub fn add(&mut self, more: &Self) {
        self.sequences += more.sequences;
        self.longest = self.longest.max(more.longest);
        self.longest_generated = self.longest_generated.max(more.longest_generated);
    }
}

/// The threads that were asked for, else one for each core.
pub fn cores(asked: Option<usize>) -> usize {
    asked.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
}

impl WorkerPlan {
    /// Divides a job. The number of workers does not depend on how much is already done, so a resumed job
    /// divides its questions and threads like an unbroken one.
    pub fn new(job: &Job, model: &Architecture, setup: Setup, workload: &Workload) -> Self {
        let cores = cores(job.threads);
        let each = WORKING_BYTES + model.cache_bytes() * workload.longest;
        let suits = |&workers: &usize| {
            setup.device == Device::Cpu
                && cores.is_multiple_of(workers)
                && workers * QUESTIONS_PER_WORKER <= workload.questions
                && (workers - 1) * model.weight_bytes(setup.precision) + workers * each <= SPARE_BYTES
        };
        let workers = job.workers.unwrap_or_else(|| (1..=cores).rfind(suits).unwrap_or(1));
        let fitting = CACHE_BYTES / (model.cache_bytes() * workload.longest_generated.max(1));
        let batch = job.batch_size.unwrap_or(fitting.clamp(1, BATCH_SIZE * workers)).min(workload.sequences);
        // An export is called for one sequence at a time, so further slots would gain nothing.
        let slots = if matches!(model.family, Family::Export) { 1 } else { batch.div_ceil(workers) };
        Self { workers, threads: (cores / workers).max(1), slots }
    }

    /// A copy of the model for each worker.
    pub fn load(&self, checkpoint: &Checkpoint, setup: Setup) -> Result<Vec<Network>> {
        Network::prepare(checkpoint, setup)?;
        (0..self.workers).into_par_iter().map(|_| Network::load(checkpoint, setup, self.threads)).collect()
    }
}

/// Keeps workers within [`MOST_LEAD`] questions of each other. Every shard between the slowest and the
/// fastest worker stays open, which takes memory.
pub struct LeadLimiter(Vec<AtomicUsize>);

/// One worker's handle on the [`LeadLimiter`]. Once it is dropped, no other worker waits for this one.
pub struct WorkerGuard<'a>(&'a LeadLimiter, usize);

impl LeadLimiter {
    pub fn new(workers: usize) -> Self {
        Self((0..workers).map(|_| 0.into()).collect())
    }

    pub fn guard(&self, worker: usize) -> WorkerGuard<'_> {
        WorkerGuard(self, worker)
    }
}

impl WorkerGuard<'_> {
    /// Counts one more question for this worker, and blocks while it is too far ahead of the slowest worker.
    pub fn advance(&self) {
        let Self(LeadLimiter(counts), worker) = self;
        let least = counts[*worker].fetch_add(1, Ordering::Relaxed).saturating_sub(MOST_LEAD);
        while counts.iter().any(|count| count.load(Ordering::Relaxed) < least) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Drop for WorkerGuard<'_> {
    fn drop(&mut self) {
        self.0.0[self.1].store(usize::MAX, Ordering::Relaxed);
    }
}

/// Runs `work` for each worker on a thread of its own. `work` gets the worker's index, and a flag that is set
/// when any worker fails.
pub fn run_workers<W: Send>(
    workers: &mut [W],
    work: impl Fn(usize, &mut W, &AtomicBool) -> Result<()> + Sync,
) -> Result<()> {
    let (failed, work) = (&AtomicBool::new(false), &work);
    std::thread::scope(|scope| {
        let start = |(index, worker)| {
            scope.spawn(move || {
                work(index, worker, failed).inspect_err(|_| failed.store(true, Ordering::Relaxed))
            })
        };
        let threads: Vec<_> = workers.iter_mut().enumerate().map(start).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quick_worker_waits_for_a_slow_one_until_that_ends() {
        let limiter = LeadLimiter::new(2);
        let (slow, taken) = (limiter.guard(0), || limiter.0[1].load(Ordering::Relaxed));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let quick = limiter.guard(1);
                (0..2 * MOST_LEAD).for_each(|_| quick.advance());
            });
            while taken() <= MOST_LEAD {
                std::thread::yield_now();
            }
            std::thread::sleep(Duration::from_millis(20));
            assert_eq!(taken(), MOST_LEAD + 2);
            drop(slow);
        });
    }
}
