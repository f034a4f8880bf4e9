//! Numeric kernels on slices of hidden states and logits.

pub mod gram;
pub mod logits;
pub mod path;
pub mod quantise;
pub mod spectrum;
pub mod vector;
