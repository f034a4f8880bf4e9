//! Turns a panic into an error, because the Parquet reader panics on some damaged files.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow};

/// Runs `work` and returns its result, or an error with the panic's message if it panics.
pub fn caught<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let message =
            payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        anyhow!("{}", message.unwrap_or("no cause is known"))
    })
}
