//! Rendering: tables as text, Markdown, LaTeX, CSV and JSON, and the HTML report.

mod cells;
mod escape;
mod format;
pub mod html;
mod latex;
mod plot;
mod printer;
mod results;
mod sheet;
mod text;

pub use format::Format;
pub use printer::{Printer, write};
pub use results::{BatchPrinter, ResultFile, abridged};
