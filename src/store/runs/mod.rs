//! The runs of `measure`: their settings, and the writing of their rows.

mod record;
pub mod run;
pub mod writer;

pub use record::{is_recorded, record};
pub use writer::{Entry, Row, RunWriter};
