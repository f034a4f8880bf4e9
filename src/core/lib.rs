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

pub use events::{Event, Events, Observer, POLL, Task};
pub use text_file::{decoded, read_text};
pub use wording::{count, escape_controls, one_line, shorten};
