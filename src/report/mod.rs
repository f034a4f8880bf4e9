//! Result tables, and their printing.

mod accuracy;
mod cells;
mod cohort;
mod commitment;
mod ebrm;
mod escape;
mod metrics;
mod paper;
mod printer;
mod probes;
mod selection;
mod source;
mod steps;
mod sweep;
mod table;

pub use cells::rows_of;
pub use commitment::divergences;
pub use printer::{Format, Printer, Report};
pub use probes::probe;
pub use sweep::{SweepSettings, sweep};
pub use table::{TableSettings, table};
