//! The Parquet reader panics on some damaged files. This makes an error of that.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow};

/// What `work` gives, or the message of its panic.
pub fn caught<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let message =
            payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        anyhow!("{}", message.unwrap_or("no cause is known"))
    })
}
