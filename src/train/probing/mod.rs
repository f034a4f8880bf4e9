//! Probes and critics. Each is fitted once without each fold of a store's questions, and a question
//! is only ever scored by the one that was fitted without it.

mod apply;
mod critic;
mod destination;
mod mlp;
mod probe;

pub use apply::ApplyOptions;
pub use critic::Critic;
pub use probe::Probe;
