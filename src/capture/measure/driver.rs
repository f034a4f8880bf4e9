//! What all passes share: finding what a run lacks, dividing that among workers, and committing.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cotlake_core::events::{Event, POLL};
use cotlake_core::wording::count;
use cotlake_store::runs::writer::{Entry, Row, RunWriter};
use cotlake_store::{Commit, Coverage, Measured, Run, Shard, Staging, Store};

use super::settings::Scope;
use super::stored::{Source, Stored};
use crate::job::progress::Progress;
use crate::job::workers::{self, Workload};

/// Finished traces are committed at least this often, however long their shard takes.
const COMMIT_EVERY: Duration = Duration::from_secs(30);

/// What is to become of a trace.
pub enum Plan<T> {
    /// The run has all its rows.
    Current,
    /// It is left out, for this reason.
    Skip(String),
    /// A task's rows are to replace those that it has.
    Replace(T, Workload),
    /// A task's rows are to be added to those that it has.
    Add(T, Workload),
}

/// One kind of measurement.
pub trait Pass: Sync {
    type Row: Row;
    /// What is to be done for one trace.
    type Task: Sync;
    /// What a thread works with.
    type Worker: Send;

    /// Decides on a trace, of which the run holds `rows`.
    fn plan(&self, trace: &Stored, source: &Source, rows: &[Self::Row]) -> Result<Plan<Self::Task>>;

    /// Gets ready for all the work. It is not called if there is none.
    fn workers(&self, workload: &Workload) -> Result<Vec<Self::Worker>>;

    /// Takes tasks from the desk until none is left, and hands on the rows of each.
    fn work(&self, worker: &mut Self::Worker, queue: &TaskQueue<Self::Task, Self::Row>) -> Result<()>;
}

/// Where the workers on a shard get their tasks and leave their rows.
pub struct TaskQueue<'a, T, R> {
    pub source: &'a Source,
    pub progress: &'a Progress,
    tasks: &'a [(Stored, T)],
    next: &'a AtomicUsize,
    failed: &'a AtomicBool,
    commit: &'a (dyn Fn(i64, Vec<R>) -> Result<()> + Sync),
}

impl<'a, T, R> TaskQueue<'a, T, R> {
    /// A task that no other worker has.
    pub fn take(&self) -> Option<&'a (Stored, T)> {
        self.tasks.get(self.next.fetch_add(1, Ordering::Relaxed)).filter(|_| !self.has_failed())
    }

    /// Whether some worker has failed.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    /// Takes all of a task's rows.
    pub fn submit(&self, trace: &Stored, rows: Vec<R>) -> Result<()> {
        self.progress.add_trace(None);
        self.submit_part(trace, rows)
    }

    /// Takes some of them, from a pass that can resume a task.
    pub fn submit_part(&self, trace: &Stored, rows: Vec<R>) -> Result<()> {
        (self.commit)(trace.row.trace_id, rows)
    }
}

/// The totals of what was planned.
#[derive(Default)]
struct Survey {
    workload: Workload,
    tasks: usize,
    skipped: BTreeMap<String, usize>,
}

/// One shard, with the stale rows dropped and the skips noted.
struct ShardPlan<P: Pass> {
    source: Source,
    writer: RunWriter<P::Row>,
    tasks: Vec<(Stored, P::Task)>,
}

struct Driver<'a, P> {
    store: &'a Store,
    pass: &'a P,
    run: &'a Run,
    scope: &'a Scope,
    /// The run's commits, by their shards.
    held: HashMap<String, Commit<Measured>>,
}

impl<P: Pass> Driver<'_, P> {
    fn plan(&self, shard: &Commit<Shard>, survey: &mut Survey) -> Result<Option<ShardPlan<P>>> {
        let (source, job) = (Source::of(self.store, &shard.content.dataset)?, &self.scope.job);
        let wanted = job.wanted(shard.content.end);
        if shard.content.start >= wanted || !job.part.takes(shard.content.start / source.shard_size) {
            return Ok(None);
        }
        survey.workload.questions += wanted - shard.content.start;
        let mut writer = match self.held.get(&shard.name) {
            Some(commit) => {
                self.store.remove_superseded(commit)?;
                RunWriter::read(self.store, commit)?
            }
            None => RunWriter::new(Measured {
                measure: self.run.measure,
                run: self.run.name.clone(),
                shard: shard.name.clone(),
            }),
        };
        let mut tasks = Vec::new();
        for trace in Stored::load(self.store, shard, &source.reading)?.into_iter().filter(|t| t.rank < wanted)
        {
            let id = trace.row.trace_id;
            let plan = match &trace.row.skipped {
                Some(reason) => Plan::Skip(format!("the dump skipped it ({reason})")),
                None => self.pass.plan(&trace, &source, writer.rows(id)).with_context(|| trace.row.name())?,
            };
            if matches!(plan, Plan::Replace(..)) {
                writer.set(id, Entry::Rows(Vec::new()));
            }
            match plan {
                Plan::Current => {}
                Plan::Skip(reason) => {
                    *survey.skipped.entry(reason.clone()).or_default() += 1;
                    writer.set(id, Entry::Skipped(reason));
                }
                Plan::Replace(task, workload) | Plan::Add(task, workload) => {
                    survey.workload.add(&workload);
                    survey.tasks += 1;
                    tasks.push((trace, task));
                }
            }
        }
        // The longest first, so that the workers end together.
        tasks.sort_by_key(|(trace, _)| std::cmp::Reverse(trace.response.ids.len()));
        Ok(Some(ShardPlan { source, writer, tasks }))
    }

    fn carry_out(
        &self,
        ShardPlan { source, writer, tasks }: ShardPlan<P>,
        workers: &mut [P::Worker],
        staging: &Staging,
        progress: &Progress,
    ) -> Result<()> {
        let shared = Mutex::new((writer, Instant::now()));
        let commit = |trace_id: i64, rows: Vec<P::Row>| {
            let (writer, saved) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner);
            writer.add(trace_id, rows);
            if saved.elapsed() > COMMIT_EVERY {
                writer.save(self.store, staging)?;
                *saved = Instant::now();
            }
            Ok(())
        };
        let (next, pass) = (AtomicUsize::new(0), self.pass);
        let busy = workers.len().min(tasks.len());
        let save = || shared.lock().unwrap_or_else(PoisonError::into_inner).0.save(self.store, staging);
        let events = self.store.events();
        events.send(Event::UnsavedWork(true));
        let worked = std::thread::scope(|scope| {
            let (_working, ended) = channel::<()>();
            // A worker may be deep in a long call, so another thread saves as soon as the command is cancelled.
            scope.spawn(move || {
                while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                    if events.check_cancelled().is_err() && save().is_ok() {
                        return events.send(Event::UnsavedWork(false));
                    }
                }
            });
            workers::run_workers(&mut workers[..busy], |_, worker, failed| {
                let queue = TaskQueue {
                    source: &source,
                    progress,
                    tasks: &tasks,
                    next: &next,
                    failed,
                    commit: &commit,
                };
                pass.work(worker, &queue)
            })
        });
        // What was finished before a failure is kept.
        save()?;
        events.send(Event::UnsavedWork(false));
        worked
    }
}

/// The shards of the data sets that were asked for.
pub fn shards(store: &Store, scope: &Scope) -> Result<Vec<Commit<Shard>>> {
    let (mut shards, place) = (store.shards()?, store.root().display());
    ensure!(!shards.is_empty(), "{place} holds no traces yet; run `cotlake dump` to its end");
    if let Some(name) =
        scope.dataset.iter().find(|name| shards.iter().all(|shard| shard.content.dataset != **name))
    {
        bail!("{place} has no data set '{name}'; check --dataset");
    }
    shards.retain(|shard| scope.dataset.is_empty() || scope.dataset.contains(&shard.content.dataset));
    Ok(shards)
}

/// Brings a run up to date, and says what was asked of it.
pub fn drive<P: Pass>(store: &Store, pass: &P, run: &Run, scope: &Scope) -> Result<Coverage> {
    let shards = shards(store, scope)?;
    let mut held = HashMap::new();
    if !scope.fresh {
        store.check_run(run)?;
        held.extend(store.commits_of(run)?.into_iter().map(|commit| (commit.content.shard.clone(), commit)));
    }
    let driver = Driver { store, pass, run, scope, held };
    // Each shard is planned twice, so that only one is in memory at a time.
    let (mut survey, mut due) = (Survey::default(), Vec::new());
    for shard in &shards {
        let planned = driver.plan(shard, &mut survey)?;
        due.extend(
            planned.filter(|planned| planned.writer.changed || !planned.tasks.is_empty()).map(|_| shard),
        );
    }
    let name = format!("{}, run '{}'", run.measure.name(), run.name);
    let mut workers = if survey.tasks > 0 { pass.workers(&survey.workload)? } else { Vec::new() };
    // Nothing is discarded or recorded before all that can be refused has been.
    if scope.fresh {
        store.remove_run(run)?;
    }
    let progress = Progress::new(&name, survey.tasks, store.events());
    if !due.is_empty() {
        store.add_run(run)?;
        let staging = store.staging()?;
        for shard in due {
            if let Some(planned) = driver.plan(shard, &mut Survey::default())? {
                driver.carry_out(planned, &mut workers, &staging, &progress)?;
            }
        }
    }
    match survey.tasks {
        0 => store.events().note(format!("{name}: nothing to do")),
        _ => progress.report(),
    }
    for (reason, traces) in survey.skipped {
        store.events().warn(format!("{name}: skipped {}: {reason}", count(traces, "trace")));
    }
    Ok(Coverage {
        datasets: scope.dataset.clone(),
        limit: scope.job.limit,
        ..Coverage::whole(run.measure, run.name.clone())
    })
}
