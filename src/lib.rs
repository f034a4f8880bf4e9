//! Measures a language model's reasoning from the inside.
//!
//! Stage 1 runs a model on ONNX Runtime and writes its hidden states to a Parquet store. Stage 2
//! computes scores and benchmark tables from that store with SQL. The interface is the command
//! line and the store, both described in the README; [`run`] offers the former to Rust programs.
#![deny(missing_docs)]

mod cache;
mod capture;
mod cli;
mod engine;
mod flags;
#[cfg(test)]
mod fuzz;
mod input;
mod interrupt;
mod learn;
mod math;
mod methods;
mod model;
mod panics;
mod pipeline;
mod report;
mod scratch;
mod stats;
mod store;
mod tasks;
mod terminal;
mod text;

pub use cli::run;
