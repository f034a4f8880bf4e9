//! What all of cotlake shares, with no heavy dependency: grading, statistics, kernels and the interface for progress.

pub mod cache;
pub mod events;
pub mod flags;
pub mod fuzz;
pub mod hash;
pub mod math;
pub mod panics;
pub mod scratch;
pub mod stats;
pub mod tasks;
pub mod text;
pub mod text_file;
pub mod wording;
