//! How far a dump is: a bar on a terminal, and a line now and then in a log.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar};

use crate::terminal::{self, count};

const LOG_EVERY: Duration = Duration::from_secs(30);

/// Counts the tokens and traces of one data set.
pub struct Progress {
    name: String,
    bar: ProgressBar,
    start: Instant,
    logged: Instant,
    tokens: usize,
    traces: usize,
    total: usize,
    skipped: BTreeMap<String, usize>,
}

impl Progress {
    /// Starts the clock on `total` traces.
    pub fn new(name: &str, total: usize) -> Self {
        let (bar, now) = (terminal::bar(total as u64, "{wide_bar} {msg}"), Instant::now());
        Self {
            name: name.to_owned(),
            bar,
            start: now,
            logged: now,
            tokens: 0,
            traces: 0,
            total,
            skipped: BTreeMap::new(),
        }
    }

    fn rate(&self) -> f64 {
        self.tokens as f64 / self.start.elapsed().as_secs_f64()
    }

    fn status(&self) -> String {
        let left = match self.traces {
            0 => String::new(),
            done => format!(
                ", {} left",
                HumanDuration(self.start.elapsed().mul_f64((self.total - done) as f64 / done as f64))
            ),
        };
        format!("{}: {}/{} traces, {:.0} tokens/s{left}", self.name, self.traces, self.total, self.rate())
    }

    /// Counts tokens whose states are known.
    pub fn add_tokens(&mut self, tokens: usize) {
        self.tokens += tokens;
        if !self.bar.is_hidden() {
            self.bar.set_message(terminal::inert(&self.status()));
        } else if self.logged.elapsed() > LOG_EVERY {
            self.logged = Instant::now();
            terminal::note(self.status());
        }
    }

    /// Counts a trace, with the reason if it was skipped.
    pub fn add_trace(&mut self, skipped: Option<&str>) {
        self.traces += 1;
        self.bar.inc(1);
        if let Some(reason) = skipped {
            *self.skipped.entry(reason.to_owned()).or_default() += 1;
        }
    }

    /// Prints the totals.
    pub fn report(&self) {
        self.bar.finish_and_clear();
        let (traces, seconds) = (count(self.traces, "trace"), self.start.elapsed().as_secs_f64());
        terminal::note(format!(
            "{}: {traces}, {} tokens in {seconds:.1} s ({:.0} tokens/s)",
            self.name,
            self.tokens,
            self.rate()
        ));
        for (reason, traces) in &self.skipped {
            terminal::warn(format!(
                "{}: skipped {}: {reason}; see traces.skipped",
                self.name,
                count(*traces, "trace")
            ));
        }
    }
}
