//! Prompts, spans, steps and grading: all that is decided from text alone.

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

/// A pattern written in this source, compiled on first use.
pub type Pattern = std::sync::LazyLock<regex::Regex>;

/// Compiles a pattern written in this source.
pub fn pattern(source: &str) -> regex::Regex {
    regex::Regex::new(source).expect("a pattern in the source is valid")
}
