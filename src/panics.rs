//! The Parquet reader panics on some damaged files. This makes an error of that.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::{Result, anyhow};

thread_local! {
    /// Whether a panic on this thread will become an error.
    static IS_CAUGHT: Cell<bool> = const { Cell::new(false) };
}

/// Keeps this thread's panics from being printed, since they end in a call of [`caught`]. Gives what held before.
pub fn silence() -> bool {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CAUGHT.get() {
                usual(info);
            }
        }));
    });
    IS_CAUGHT.replace(true)
}

/// What `work` gives, or the message of its panic.
pub fn caught<T>(work: impl FnOnce() -> T) -> Result<T> {
    let before = silence();
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CAUGHT.set(before);
    outcome.map_err(|payload| {
        let message =
            payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        anyhow!("{}", message.unwrap_or("no cause is known"))
    })
}
