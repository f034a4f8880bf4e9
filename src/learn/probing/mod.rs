//! Probes and critics. Each is fitted once without each fold of a store's questions, and a question
//! is only ever scored by the one that was fitted without it.

mod apply;
mod controls;
mod critic;
mod items;
mod probe;
mod reader;
mod saved;

pub use apply::Application;
pub use critic::Critic;
pub use probe::Probe;
