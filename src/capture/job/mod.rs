//! Dividing a job among workers, and reporting how far it is.

pub mod options;
pub mod progress;
pub mod workers;
