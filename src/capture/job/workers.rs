//! Dividing a job among the cores.
//!
//! Workers with a copy of the model each, on different questions, lose no time waiting for one
//! another as the threads of one copy do. Copies cost memory, so large models get one.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use cotlake_model::{Architecture, Checkpoint, Device, Family, Network, Setup};
use rayon::prelude::*;

use super::options::Job;

/// The default batch of each worker, where all their caches fit [`CACHE_BYTES`].
const BATCH_SIZE: usize = 64;
const CACHE_BYTES: usize = 4 << 30;
/// What the workers may take for reading, beyond one copy of the weights.
const SPARE_BYTES: usize = 1_500_000_000;
/// A worker's activations, logits and spools.
const WORKING_BYTES: usize = 300_000_000;
/// With fewer questions each, some workers would stand idle for most of the time.
const QUESTIONS_PER_WORKER: usize = 8;
const MOST_LEAD: usize = 256;

/// How a job is divided.
pub struct WorkerPlan {
    /// The copies of the model.
    pub workers: usize,
    /// The threads of each.
    pub threads: usize,
    /// The responses that each generates at a time.
    pub slots: usize,
}

/// The size of a job.
#[derive(Default)]
pub struct Workload {
    /// The questions that it asks for.
    pub questions: usize,
    /// The sequences that are still to do.
    pub sequences: usize,
    /// The tokens in the longest one that is read.
    pub longest: usize,
    /// The tokens that generation may reach; 0 if there is none.
    pub longest_generated: usize,
}

impl Workload {
    /// Takes in more sequences.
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
    /// The number of workers does not depend on what is done already, so neither does the arithmetic.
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

/// Keeps workers within [`MOST_LEAD`] questions of each other, since every shard between them stays open.
pub struct LeadLimiter(Vec<AtomicUsize>);

/// One worker's count of its questions. Once it is dropped, no other waits for it.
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
    /// Counts a question, and waits while that is too far ahead.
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

/// Runs each worker on a thread of its own, with its index and a flag that is raised when one fails.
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
