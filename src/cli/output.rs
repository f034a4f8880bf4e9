//! Printing tables on standard output.

use std::io::{BufWriter, Write, stdout};

use anyhow::Result;
use cotlake_core::Events;
use cotlake_eval::Table;
use cotlake_report::Format;

/// The flag of every command that prints rows.
#[derive(clap::Args)]
pub struct Output {
    /// How rows are printed
    #[arg(long, value_enum, default_value_t, help_heading = None)]
    pub format: Format,
}

impl Output {
    /// Prints a table. In a machine-readable format its notes go to standard error, to keep the output
    /// parseable.
    pub fn print(&self, table: &Table, events: &Events) -> Result<()> {
        let mut out = BufWriter::new(stdout().lock());
        cotlake_report::write(table, self.format, &mut out)?;
        out.flush()?;
        table.notes.iter().filter(|_| self.format.is_data()).for_each(|note| events.note(note));
        Ok(())
    }
}
