//! Counting the tokens and traces that a job has done, and reporting them.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::Result;
use cotlake_core::{Events, Task, count};

/// Counts the tokens and traces of one data set.
pub struct Progress {
    name: String,
    events: Events,
    task: Task,
    start: Instant,
    total: usize,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    tokens: usize,
    traces: usize,
    skipped: BTreeMap<String, usize>,
}

impl Progress {
    /// Starts the clock on `total` traces.
    pub fn new(name: &str, total: usize, events: &Events) -> Self {
        Self {
            name: name.to_owned(),
            events: events.clone(),
            task: events.task(),
            start: Instant::now(),
            total,
            counts: Mutex::default(),
        }
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts tokens that have been processed, and updates the progress display. Fails if the command is
    /// cancelled.
    pub fn add_tokens(&self, tokens: usize) -> Result<()> {
        let mut counts = self.counts();
        counts.tokens += tokens;
        let rate = counts.tokens as f64 / self.start.elapsed().as_secs_f64();
        let label = format!("{}: {}/{} traces, {rate:.0} tokens/s", self.name, counts.traces, self.total);
        self.task.advance(&label, counts.traces as f64 / self.total as f64)
    }

    /// Counts a trace, with the reason if it was skipped.
    pub fn add_trace(&self, skipped: Option<&str>) {
        let mut counts = self.counts();
        counts.traces += 1;
        if let Some(reason) = skipped {
            *counts.skipped.entry(reason.to_owned()).or_default() += 1;
        }
    }

    /// Ends the task and reports the totals.
    pub fn report(self) {
        drop(self.task);
        let (name, seconds) = (&self.name, self.start.elapsed().as_secs_f64());
        let Counts { tokens, traces, skipped, .. } =
            &self.counts.into_inner().unwrap_or_else(PoisonError::into_inner);
        let (traces, rate) = (count(*traces, "trace"), *tokens as f64 / seconds);
        self.events.note(format!("{name}: {traces}, {tokens} tokens in {seconds:.1} s ({rate:.0} tokens/s)"));
        for (reason, traces) in skipped {
            self.events
                .warn(format!("{name}: skipped {}: {reason}; see traces.skipped", count(*traces, "trace")));
        }
    }
}
