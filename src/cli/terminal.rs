//! Showing the library's events on standard error, and turning signals into cancellation.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use cotlake_core::{Event, Observer, escape_controls, one_line};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// When standard error is not a terminal, a long task logs a line at this interval in place of a progress
/// bar.
const LOG_EVERY: Duration = Duration::from_secs(30);
const BAR_STEPS: u64 = 1000;

/// Prints one line. A closed standard error is no reason to stop a run.
fn print(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", escape_controls(line));
}

/// Prints an error and its causes as one line.
pub fn print_error(error: &anyhow::Error) {
    print(&format!("error: {}", one_line(error)));
}

#[derive(Default)]
struct Shown {
    warnings: BTreeSet<String>,
    /// The current task's progress bar, and the task's elapsed time when it last logged a line.
    bar: Option<(ProgressBar, Duration)>,
}

/// The `cotlake` command's `Observer`: it prints events and reports cancellation by a signal.
pub struct Terminal {
    shown: Mutex<Shown>,
    /// Whether a signal ends the process at once, as if it had no handler.
    signal_is_fatal: Arc<AtomicBool>,
    /// The number of the signal that was received, or 0 if none was.
    signal: Arc<AtomicUsize>,
}

impl Terminal {
    /// The first call installs handlers for SIGINT (Ctrl-C) and SIGTERM, which job schedulers send. They
    /// cannot be removed, so later calls share their flags.
    pub fn new() -> Self {
        static FLAGS: OnceLock<(Arc<AtomicBool>, Arc<AtomicUsize>)> = OnceLock::new();
        let (signal_is_fatal, signal) = FLAGS.get_or_init(Self::install_handlers).clone();
        Self { shown: Mutex::default(), signal_is_fatal, signal }
    }

    fn install_handlers() -> (Arc<AtomicBool>, Arc<AtomicUsize>) {
        let (is_fatal, received) = (Arc::new(AtomicBool::new(true)), Arc::<AtomicUsize>::default());
        for signal in [SIGINT, SIGTERM] {
            // The handlers run in this order, so the first signal makes a second one fatal. If a handler
            // cannot be installed, the signal kills the process, which does not damage a store.
            let _ = flag::register_conditional_default(signal, is_fatal.clone())
                .and_then(|_| flag::register(signal, is_fatal.clone()))
                .and_then(|_| flag::register_usize(signal, received.clone(), signal as usize));
        }
        (is_fatal, received)
    }

    /// Makes signals fatal again. If one was received meanwhile and is not `ignored`, it ends the process.
    fn act_on_signal(&self, ignored: Option<i32>) {
        self.signal_is_fatal.store(true, SeqCst);
        let signal = self.signal.swap(0, SeqCst) as i32;
        if signal != 0 && Some(signal) != ignored {
            let _ = low_level::emulate_default_handler(signal);
        }
    }

    /// Runs `work`, which Ctrl-C cancels without ending the process.
    pub fn cancellable<T>(&self, work: impl FnOnce() -> T) -> T {
        self.signal_is_fatal.store(false, SeqCst);
        let outcome = work();
        self.act_on_signal(Some(SIGINT));
        outcome
    }
}

fn show_progress((bar, logged): &mut (ProgressBar, Duration), label: &str, done: f64) {
    let left = Duration::try_from_secs_f64(bar.elapsed().as_secs_f64() * (1.0 - done) / done);
    let status =
        || left.as_ref().map_or(label.to_owned(), |&left| format!("{label}, {} left", HumanDuration(left)));
    if !bar.is_hidden() {
        bar.set_position((done * BAR_STEPS as f64) as u64);
        bar.set_message(escape_controls(&status()));
    } else if bar.elapsed() > *logged + LOG_EVERY {
        *logged = bar.elapsed();
        print(&status());
    }
}

impl Observer for Terminal {
    fn event(&self, event: Event) {
        let Shown { warnings, bar } = &mut *self.shown.lock().unwrap_or_else(PoisonError::into_inner);
        let print_above =
            |line: &str| bar.as_ref().map_or_else(|| print(line), |(bar, _)| bar.suspend(|| print(line)));
        match event {
            Event::Note(note) => print_above(note),
            Event::Warning(warning) if warnings.insert(warning.to_owned()) => {
                print_above(&format!("warning: {warning}"))
            }
            Event::Warning(_) => {}
            Event::Progress { label, done } => {
                let style = || {
                    ProgressStyle::with_template("{wide_bar} {msg}").unwrap_or(ProgressStyle::default_bar())
                };
                let new = || (ProgressBar::new(BAR_STEPS).with_style(style()), Duration::ZERO);
                show_progress(bar.get_or_insert_with(new), label, done);
            }
            Event::ProgressEnded => bar.take().into_iter().for_each(|(bar, _)| bar.finish_and_clear()),
            Event::UnsavedWork(true) => self.signal_is_fatal.store(false, SeqCst),
            Event::UnsavedWork(false) => {
                if self.is_cancelled() {
                    print_above(
                        "Stopped, with the finished traces saved; the same command goes on from there",
                    );
                }
                self.act_on_signal(None);
            }
        }
    }

    fn is_cancelled(&self) -> bool {
        self.signal.load(SeqCst) != 0
    }
}
