//! How far a job is: a bar on a terminal, and a line now and then in a log.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar};

use crate::terminal::{self, count};

const LOG_EVERY: Duration = Duration::from_secs(30);

/// Counts the tokens and traces of one data set.
pub struct Progress {
    name: String,
    bar: ProgressBar,
    start: Instant,
    total: usize,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    tokens: usize,
    traces: usize,
    skipped: BTreeMap<String, usize>,
    /// When the last line went to the log.
    logged: Duration,
}

impl Progress {
    /// Starts the clock on `total` traces.
    pub fn new(name: &str, total: usize) -> Self {
        let bar = terminal::bar(total as u64, "{wide_bar} {msg}");
        Self { name: name.to_owned(), bar, start: Instant::now(), total, counts: Mutex::default() }
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn status(&self, counts: &Counts) -> String {
        let elapsed = self.start.elapsed();
        let left = match counts.traces {
            0 => String::new(),
            done => {
                format!(", {} left", HumanDuration(elapsed.mul_f64((self.total - done) as f64 / done as f64)))
            }
        };
        let rate = counts.tokens as f64 / elapsed.as_secs_f64();
        format!("{}: {}/{} traces, {rate:.0} tokens/s{left}", self.name, counts.traces, self.total)
    }

    /// Counts tokens whose states are known.
    pub fn add_tokens(&self, tokens: usize) {
        let mut counts = self.counts();
        counts.tokens += tokens;
        if !self.bar.is_hidden() {
            self.bar.set_message(terminal::inert(&self.status(&counts)));
        } else if self.start.elapsed() > counts.logged + LOG_EVERY {
            counts.logged = self.start.elapsed();
            terminal::note(self.status(&counts));
        }
    }

    /// Counts a trace, with the reason if it was skipped.
    pub fn add_trace(&self, skipped: Option<&str>) {
        let mut counts = self.counts();
        counts.traces += 1;
        self.bar.inc(1);
        if let Some(reason) = skipped {
            *counts.skipped.entry(reason.to_owned()).or_default() += 1;
        }
    }

    /// Prints the totals.
    pub fn report(&self) {
        self.bar.finish_and_clear();
        let (name, seconds) = (&self.name, self.start.elapsed().as_secs_f64());
        let Counts { tokens, traces, skipped, .. } = &*self.counts();
        let (traces, rate) = (count(*traces, "trace"), *tokens as f64 / seconds);
        terminal::note(format!("{name}: {traces}, {tokens} tokens in {seconds:.1} s ({rate:.0} tokens/s)"));
        for (reason, traces) in skipped {
            terminal::warn(format!(
                "{name}: skipped {}: {reason}; see traces.skipped",
                count(*traces, "trace")
            ));
        }
    }
}
