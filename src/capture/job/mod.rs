//! Dividing a job among workers, and reporting how far it is.

pub mod options;
pub mod progress;
pub mod workers;

pub use options::{Job, Part};
pub use progress::Progress;
pub use workers::{BatchLimits, LeadLimiter, WorkerPlan, Workload, cores, run_workers};
