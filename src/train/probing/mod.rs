//! Probes and critics, cross-validated over folds of a store's questions. One is fitted with each fold held
//! out, and a question is only ever scored by the one that was fitted without it.

mod apply;
mod critic;
mod destination;
mod mlp;
mod probe;

pub use apply::ApplyOptions;
pub use critic::Critic;
pub use probe::Probe;
