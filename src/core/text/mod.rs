//! Prompts, spans, steps and grading: all that is decided from text alone.

/// Makes a [`Pattern`] from the source of a regular expression. The modules below can use this macro without
/// an import, since it is defined before them.
macro_rules! pattern {
    ($source:expr) => {
        $crate::text::Pattern::new(|| $crate::text::pattern($source))
    };
}

pub mod align;
pub mod arithmetic;
pub mod chain;
pub mod choices;
pub mod grading;
pub mod spans;
pub mod spreadsheet;
pub mod statements;
pub mod steps;
pub mod template;
mod tojson;

pub use align::{Place, Segment, Tokenised};
pub use spans::{Tags, Think};
pub use steps::Split;
pub use template::{ChatTemplate, Message};

/// A regular expression that is compiled on first use.
pub type Pattern = std::sync::LazyLock<regex::Regex>;

/// Compiles a regular expression that is fixed in the source code. Panics if the expression is invalid.
pub fn pattern(source: &str) -> regex::Regex {
    regex::Regex::new(source).expect("a pattern in the source is valid")
}
