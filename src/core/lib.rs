//! The code that all of cotlake's crates share, with no heavy dependency: grading, statistics, numeric
//! kernels and progress events.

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
