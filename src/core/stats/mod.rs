//! Metrics, intervals, and what is fitted or chosen on held-out questions, on slices.

pub mod advantage;
pub mod bootstrap;
pub mod changepoints;
pub mod clusters;
pub mod correlation;
pub mod detection;
pub mod dynamics;
pub mod folds;
pub mod logistic;
pub mod paired;
pub mod ranking;
pub mod replicates;
pub mod selection;
pub mod sweep;
