//! Metrics, intervals and held-out choices, on slices.

pub mod bootstrap;
pub mod ranking;
pub mod selection;
pub mod sweep;
