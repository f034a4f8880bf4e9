//! Ctrl-C and a scheduler's request to end. Outside the work that is handed to this module, they end the process at once.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// How often to look for a signal.
pub const POLL: Duration = Duration::from_millis(50);

struct Signals {
    /// Whether one ends the process at once, as if it had no handler.
    is_fatal: Arc<AtomicBool>,
    /// The number of the one that came, else 0.
    received: Arc<AtomicUsize>,
}

static SIGNALS: LazyLock<Signals> = LazyLock::new(|| {
    let signals = Signals { is_fatal: Arc::new(AtomicBool::new(true)), received: Arc::default() };
    for signal in [SIGINT, SIGTERM] {
        // In this order, a second signal is fatal. Where one cannot be caught, it acts as a kill, which is safe.
        let _ = flag::register_conditional_default(signal, signals.is_fatal.clone())
            .and_then(|_| flag::register(signal, signals.is_fatal.clone()))
            .and_then(|_| flag::register_usize(signal, signals.received.clone(), signal as usize));
    }
    signals
});

/// Runs `work`. If the process is asked to end meanwhile, it does so after `save`, without waiting for the work.
pub fn saving<T>(save: impl Fn() + Sync, work: impl FnOnce() -> T) -> T {
    let end_if_asked = || {
        let signal = SIGNALS.received.load(Ordering::SeqCst);
        if signal != 0 {
            save();
            let _ = low_level::emulate_default_handler(signal as i32);
        }
    };
    SIGNALS.is_fatal.store(false, Ordering::SeqCst);
    let outcome = std::thread::scope(|scope| {
        let (_working, ended) = channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                end_if_asked();
            }
        });
        work()
    });
    SIGNALS.is_fatal.store(true, Ordering::SeqCst);
    end_if_asked();
    outcome
}

/// Runs `work`, in which [`check`] fails after Ctrl-C.
pub fn cancellable<T>(work: impl FnOnce() -> T) -> T {
    SIGNALS.is_fatal.store(false, Ordering::SeqCst);
    let outcome = work();
    SIGNALS.is_fatal.store(true, Ordering::SeqCst);
    if SIGNALS.received.swap(0, Ordering::SeqCst) == SIGTERM as usize {
        let _ = low_level::emulate_default_handler(SIGTERM);
    }
    outcome
}

/// Fails if the work is to be given up.
pub fn check() -> Result<()> {
    ensure!(
        LazyLock::get(&SIGNALS).is_none_or(|signals| signals.received.load(Ordering::SeqCst) == 0),
        "cancelled"
    );
    Ok(())
}
