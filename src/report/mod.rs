//! Result tables, their printing, and the HTML report.

mod accuracy;
mod cells;
mod cohort;
mod commitment;
mod ebrm;
mod escape;
mod estimates;
mod html;
mod metrics;
mod paper;
mod plot;
mod printer;
mod probes;
mod results;
mod selection;
mod source;
mod steps;
mod sweep;
mod table;

use cells::rows_of;
pub use commitment::divergences;
pub use html::{PageSettings, write as page};
pub use printer::{Format, Printer, Report};
pub use probes::probe;
pub use results::{BatchPrinter, ResultFile};
pub use sweep::{SweepSettings, sweep};
pub use table::{TableSettings, table};
