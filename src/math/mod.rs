//! Kernels on slices.

pub mod hash;
pub mod logits;
pub mod path;
pub mod vector;
