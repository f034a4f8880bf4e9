//! Dividing a job among the cores.
//!
//! Each worker has its own sessions and its own questions, so workers do not wait for one another as the
//! threads of one session do. Each reads all the weights in every call, so a large model gets only one.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use cotlake_model::{Architecture, Checkpoint, Network, Setup, gpu_cache_bytes, memory_limit};
use rayon::prelude::*;

use super::options::Job;

/// The default batch size of each worker. Larger batches make the products hardly any faster.
const BATCH_SIZE: usize = 64;
/// The same on a GPU, which takes that many tokens in about the time that it needs to read the weights.
const GPU_BATCH_SIZE: usize = 256;
/// The memory that is assumed if the system does not say.
const ASSUMED_MEMORY: u64 = 8 << 30;
/// A model with more weights than this gets one worker. Its products are long enough for threads to share.
const SMALL_MODEL_WEIGHTS: usize = 250_000_000;
/// An estimate of one worker's memory for activations, logits and buffered hidden states.
const WORKING_BYTES: usize = 300_000_000;
/// The fewest questions that justify a worker. With fewer, some workers would be idle most of the time.
const QUESTIONS_PER_WORKER: usize = 8;
const MOST_LEAD: usize = 256;

/// How a job is divided.
pub struct WorkerPlan {
    /// The number of workers.
    pub workers: usize,
    /// The number of threads of each worker.
    pub threads: usize,
    /// The limits of each worker's batch.
    pub limits: BatchLimits,
}

/// How much a batch of generation may hold.
#[derive(Clone, Copy)]
pub struct BatchLimits {
    /// The most responses at a time.
    pub slots: usize,
    /// The most tokens in the KV caches of all of them.
    pub tokens: usize,
    /// The tokens for which each slot gets room from the start.
    pub reserved: usize,
}

impl BatchLimits {
    /// Limits for responses so short that only their number matters.
    pub fn of_slots(slots: usize) -> Self {
        Self { slots, tokens: usize::MAX, reserved: 0 }
    }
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
    /// Each worker's share of the batch: of `--batch-size` if that is given, and otherwise `usual`.
    fn slots(&self, job: &Job, workers: usize, usual: usize) -> usize {
        job.batch_size.unwrap_or(usual * workers).min(self.sequences).div_ceil(workers)
    }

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
    ///
    /// It fails if the model does not fit on a GPU.
    pub fn new(job: &Job, checkpoint: &Checkpoint, setup: Setup, workload: &Workload) -> Result<Self> {
        let model = &checkpoint.architecture;
        Ok(match gpu_cache_bytes(checkpoint, setup.device)? {
            Some(spare) => Self::on_gpus(spare, job, model, setup, workload),
            None => {
                Self::within(memory_limit().unwrap_or(ASSUMED_MEMORY) as usize, job, model, setup, workload)
            }
        })
    }

    /// One worker for each GPU, which has `spare` bytes for KV caches. Every slot there is as long as the longest.
    fn on_gpus(spare: usize, job: &Job, model: &Architecture, setup: Setup, workload: &Workload) -> Self {
        let workers = setup.device.gpus().count();
        // Prefill has a cache of its own, which may grow to half as much again as it needs.
        let tokens = (spare / model.cache_bytes(setup.precision)).saturating_sub(workload.longest * 3 / 2);
        let fitting = (tokens / workload.longest_generated.max(1)).clamp(1, GPU_BATCH_SIZE);
        let slots = workload.slots(job, workers, fitting);
        let reserved = workload.longest_generated.min(tokens / slots.max(1));
        let limits = BatchLimits { reserved, ..BatchLimits::of_slots(slots) };
        Self { workers, threads: (cores(job.threads) / workers).max(1), limits }
    }

    fn within(memory: usize, job: &Job, model: &Architecture, setup: Setup, workload: &Workload) -> Self {
        let (cores, token_bytes) = (cores(job.threads), model.cache_bytes(setup.precision));
        // Half of what the weights leave is for the workers. The rest is for the system and for other programs.
        let spare = memory.saturating_sub(model.weight_bytes(setup.precision)) / 2;
        // Workers share the weights of a checkpoint, which are mapped from one file, but not those of an export.
        let own_weights = if model.spec.is_none() { model.weight_bytes(setup.precision) } else { 0 };
        let suits = |&workers: &usize| {
            model.matrix_weights() <= SMALL_MODEL_WEIGHTS
                && cores.is_multiple_of(workers)
                && workers * QUESTIONS_PER_WORKER <= workload.questions
                && workers * (WORKING_BYTES + own_weights + token_bytes * workload.longest) <= spare / 2
        };
        let workers = job.workers.unwrap_or_else(|| (1..=cores).rfind(suits).unwrap_or(1));
        let limits = if model.spec.is_none() {
            // An export is called for one sequence at a time, so further slots would gain nothing.
            BatchLimits::of_slots(1)
        } else {
            let slots = workload.slots(job, workers, BATCH_SIZE);
            BatchLimits {
                tokens: (spare / workers).saturating_sub(WORKING_BYTES) / token_bytes,
                ..BatchLimits::of_slots(slots)
            }
        };
        Self { workers, threads: (cores / workers).max(1), limits }
    }

    /// The most tokens that all workers' batches of generation hold at a time.
    pub fn most_tokens(&self, workload: &Workload) -> usize {
        self.workers * (self.limits.slots * workload.longest_generated).min(self.limits.tokens)
    }

    /// Loads the model for each worker.
    pub fn load(&self, checkpoint: &Checkpoint, setup: Setup) -> Result<Vec<Network>> {
        Network::prepare(checkpoint, setup)?;
        let load = |worker| {
            Network::load(checkpoint, Setup { device: setup.device.of_worker(worker), ..setup }, self.threads)
        };
        (0..self.workers).into_par_iter().map(load).collect()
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
    use cotlake_model::Device;

    use super::*;

    #[test]
    fn the_kv_cache_follows_the_memory_that_the_weights_leave() {
        let config = serde_json::json!({
            "model_type": "llama", "dtype": "bfloat16", "num_hidden_layers": 24, "hidden_size": 2048,
            "intermediate_size": 8192, "num_attention_heads": 32, "vocab_size": 49152,
        });
        let model = Architecture::from_config(&config).unwrap();
        let setup = Setup {
            variant: cotlake_model::Variant::Normed,
            precision: cotlake_model::Precision::Bf16,
            device: Device::Cpu,
        };
        let workload = Workload { questions: 500, sequences: 500, longest: 100, longest_generated: 8192 };
        // The weights take 3,422,552,064 bytes, and a token 196,608.
        for (gigabytes, tokens) in [(4, 0), (8, 10_115), (64, 152_530)] {
            let plan =
                WorkerPlan::within(gigabytes * 1_000_000_000, &Job::default(), &model, setup, &workload);
            assert_eq!((plan.workers, plan.limits.slots, plan.limits.tokens), (1, 64, tokens));
        }
        // On a GPU a slot of 8,192 tokens takes 1.61 GB. One that does not fit gets what there is.
        let setup = Setup { device: "cuda:0,2".parse().unwrap(), ..setup };
        for (gigabytes, slots, reserved) in [(1, 1, 4936), (70, 43, 8192), (900, 250, 8192)] {
            let plan =
                WorkerPlan::on_gpus(gigabytes * 1_000_000_000, &Job::default(), &model, setup, &workload);
            assert_eq!((plan.workers, plan.limits.slots, plan.limits.reserved), (2, slots, reserved));
        }
    }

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
