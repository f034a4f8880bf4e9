//! The formats in which rows are written.

/// How rows are printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns, for a terminal
    #[default]
    Table,
    /// With a header, at full precision, and with every text as it is
    Csv,
    /// The CSV of a saved file, in which no text runs as a formula.
    #[value(skip)]
    SavedCsv,
    /// CSV that is safe to open in a spreadsheet: text that it would take for a formula gets a ' before it
    Spreadsheet,
    /// One object a line, at full precision
    Json,
    /// A pipe table
    Markdown,
    /// A tabular, for the booktabs package
    Latex,
}

impl Format {
    /// Whether programs read it, so that nothing but rows may go to standard output.
    pub fn is_data(self) -> bool {
        matches!(self, Self::Csv | Self::SavedCsv | Self::Spreadsheet | Self::Json)
    }
}
