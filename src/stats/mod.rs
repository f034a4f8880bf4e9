//! Metrics, intervals and held-out choices, on slices.

pub mod bootstrap;
pub mod detection;
pub mod ranking;
pub mod selection;
pub mod sweep;
