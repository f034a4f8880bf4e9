//! Events: how the library reports progress and warnings to its caller, and learns that it is cancelled.

use std::fmt::{self, Debug, Formatter};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

/// How often a thread that is waiting should check whether the command was cancelled.
pub const POLL: Duration = Duration::from_millis(50);

/// Something that happens during a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event<'a> {
    /// One line of information. The line may contain text from the user's input.
    Note(&'a str),
    /// One line that the user should act on. A command may send the same warning several times.
    Warning(&'a str),
    /// The progress of the current long task.
    Progress {
        /// The task and its state, in words.
        label: &'a str,
        /// The fraction of the task that is done, from 0 to 1.
        done: f64,
    },
    /// The task that was reporting its progress has ended.
    ProgressEnded,
    /// Whether the command now holds finished work that it would save if it were cancelled.
    /// At any other time the process may simply be ended.
    UnsavedWork(bool),
}

/// Receives a command's events. A program that calls the library implements this trait, and its methods are
/// called from several threads.
pub trait Observer: Send + Sync {
    /// Handles one event.
    fn event(&self, event: Event);

    /// Whether the command should stop with an error as soon as it can.
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// A handle on an [`Observer`]. The default handle has no observer and drops every event.
#[derive(Clone, Default)]
pub struct Events(Option<Arc<dyn Observer>>);

impl Debug for Events {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str("Events")
    }
}

impl Events {
    /// A handle on this observer.
    pub fn new(observer: Arc<dyn Observer>) -> Self {
        Self(Some(observer))
    }

    /// Sends an event.
    pub fn send(&self, event: Event) {
        self.0.iter().for_each(|observer| observer.event(event));
    }

    /// Sends an [`Event::Note`].
    pub fn note(&self, message: impl AsRef<str>) {
        self.send(Event::Note(message.as_ref()));
    }

    /// Sends an [`Event::Warning`].
    pub fn warn(&self, message: impl AsRef<str>) {
        self.send(Event::Warning(message.as_ref()));
    }

    /// Fails if the command is cancelled.
    pub fn check_cancelled(&self) -> Result<()> {
        ensure!(!self.0.as_ref().is_some_and(|observer| observer.is_cancelled()), "cancelled");
        Ok(())
    }

    /// Begins a long task that reports its progress.
    pub fn task(&self) -> Task {
        Task(self.clone())
    }
}

/// A long task. Dropping the task sends [`Event::ProgressEnded`].
pub struct Task(Events);

impl Task {
    /// Reports the fraction that is done, and fails if the command is cancelled.
    pub fn advance(&self, label: &str, done: f64) -> Result<()> {
        self.0.send(Event::Progress { label, done });
        self.0.check_cancelled()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.send(Event::ProgressEnded);
    }
}
