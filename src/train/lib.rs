//! Training on `burn`: supervisors, outcome models, critics, MLP probes and the tuned lens.

mod batches;
mod examples;
mod gpt2;
mod init;
mod lens;
pub mod optimizer;
mod probing;
mod schedule;
mod settings;
mod supervisor;
pub mod tensors;
mod trainer;

pub use lens::Lens;
pub use probing::{ApplyOptions, Critic, Probe};
pub use settings::Training;
pub use supervisor::train;
