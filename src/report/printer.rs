//! Printing rows in each format.

use std::collections::HashSet;
use std::io::Write;

use anyhow::Result;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::escape;
use crate::terminal::{self, inert};
use crate::text::spreadsheet::guarded;

/// The items of a list that the terminal shows.
const SHOWN_ITEMS: usize = 8;
/// A cell wider than this does not widen its column.
const WIDEST_COLUMN: usize = 100;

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

/// One table.
#[derive(Clone, Default)]
pub struct Sheet {
    /// Lines above it.
    pub title: Vec<String>,
    /// Its columns' names.
    pub columns: Vec<String>,
    /// Its cells.
    pub rows: Vec<Vec<Value>>,
    /// The row and column of each cell that is the best of its kind.
    pub best: HashSet<(usize, usize)>,
    /// Lines below it, for a terminal alone.
    pub plot: Vec<String>,
}

/// A result, both as programs and as people read it.
#[derive(Default)]
pub struct Report {
    /// For CSV and JSON.
    pub(super) data: Sheet,
    /// For the other formats.
    pub(super) sheets: Vec<Sheet>,
    /// What a reader must know.
    pub(super) notes: Vec<String>,
}

impl Report {
    /// Prints the result. In a format for programs, the notes are left out.
    pub fn write(&self, format: Format, out: &mut dyn Write) -> Result<()> {
        if format.is_data() {
            let mut printer = Printer::new(format, self.data.columns.clone(), out)?;
            self.data.rows.iter().try_for_each(|row| printer.row(row.clone()))?;
            return printer.finish();
        }
        for sheet in &self.sheets {
            sheet.write(format, out)?;
            writeln!(out)?;
        }
        self.notes.iter().try_for_each(|note| write_line(note, format, out))
    }

    /// Prints the result to standard output; notes that do not belong there go to standard error.
    pub fn print(&self, format: Format) -> Result<()> {
        let mut out = std::io::BufWriter::new(std::io::stdout().lock());
        self.write(format, &mut out)?;
        out.flush()?;
        self.notes.iter().filter(|_| format.is_data()).for_each(terminal::note);
        Ok(())
    }
}

fn write_line(line: &str, format: Format, out: &mut dyn Write) -> Result<()> {
    match format {
        Format::Markdown => writeln!(out, "{}\n", escape::markdown(line))?,
        Format::Latex => writeln!(out, "\\par\\noindent {}\\par", escape::latex(line))?,
        _ => writeln!(out, "{}", inert(line))?,
    }
    Ok(())
}

/// A number with so many significant digits.
pub fn significant(number: f64, digits: usize) -> f64 {
    format!("{number:.*e}", digits - 1).parse().unwrap_or(number)
}

/// A cell as text.
pub fn plain(cell: &Value) -> String {
    match cell {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

impl Sheet {
    /// An empty table with these columns.
    pub fn new<S: ToString>(columns: impl IntoIterator<Item = S>) -> Self {
        Self { columns: columns.into_iter().map(|column| column.to_string()).collect(), ..Self::default() }
    }

    /// With four significant digits in each fraction.
    pub fn rounded(&self) -> Self {
        let mut sheet = self.clone();
        for cell in sheet.rows.iter_mut().flatten().filter(|cell| cell.is_f64()) {
            *cell = cell.as_f64().map(|number| significant(number, 4)).into();
        }
        sheet
    }

    fn write(&self, format: Format, out: &mut dyn Write) -> Result<()> {
        self.title.iter().try_for_each(|line| write_line(line, format, out))?;
        let escape = match format {
            Format::Markdown => escape::markdown,
            Format::Latex => escape::latex,
            _ => inert,
        };
        let cell = |row: usize, column: usize| match (escape(&plain(&self.rows[row][column])), format) {
            (text, Format::Markdown) if self.best.contains(&(row, column)) => format!("**{text}**"),
            (text, Format::Latex) if self.best.contains(&(row, column)) => format!("\\textbf{{{text}}}"),
            (text, _) => text,
        };
        let columns = 0..self.columns.len();
        let head: Vec<String> = self.columns.iter().map(|name| escape(name)).collect();
        let body: Vec<Vec<String>> = (0..self.rows.len())
            .map(|row| columns.clone().map(|column| cell(row, column)).collect())
            .collect();
        let numeric: Vec<bool> =
            columns.clone().map(|column| self.rows.iter().any(|row| row[column].is_number())).collect();
        match format {
            Format::Markdown => {
                let rule: Vec<String> =
                    numeric.iter().map(|&numeric| if numeric { "--:" } else { "---" }.into()).collect();
                [&head, &rule]
                    .into_iter()
                    .chain(&body)
                    .try_for_each(|row| writeln!(out, "| {} |", row.join(" | ")))?;
            }
            Format::Latex => {
                let alignment: String =
                    numeric.iter().map(|&numeric| if numeric { 'r' } else { 'l' }).collect();
                writeln!(
                    out,
                    "\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{} \\\\\n\\midrule",
                    head.join(" & ")
                )?;
                body.iter().try_for_each(|row| writeln!(out, "{} \\\\", row.join(" & ")))?;
                writeln!(out, "\\bottomrule\n\\end{{tabular}}")?;
            }
            _ => {
                let widest = |column: usize| {
                    body.iter()
                        .chain([&head])
                        .map(|row| row[column].width())
                        .max()
                        .unwrap_or(0)
                        .min(WIDEST_COLUMN)
                };
                let widths: Vec<usize> = columns.map(widest).collect();
                let rule: Vec<String> = widths.iter().map(|&width| "-".repeat(width)).collect();
                for row in [&head, &rule].into_iter().chain(&body) {
                    let padded = row.iter().zip(&widths).zip(&numeric).map(|((text, width), &numeric)| {
                        let padding = " ".repeat(width.saturating_sub(text.width()));
                        if numeric { padding + text } else { format!("{text}{padding}") }
                    });
                    writeln!(out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
                }
                self.plot.iter().try_for_each(|line| write_line(line, format, out))?;
            }
        }
        Ok(())
    }
}

/// Prints rows as they come, or at the end where the format must see them all first.
pub struct Printer<'a> {
    format: Format,
    sheet: Sheet,
    out: &'a mut dyn Write,
}

fn csv_line(cells: impl IntoIterator<Item = String>) -> Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    writer.write_record(cells)?;
    Ok(writer.into_inner()?)
}

impl<'a> Printer<'a> {
    /// Starts a table.
    pub fn new(format: Format, columns: Vec<String>, out: &'a mut dyn Write) -> Result<Self> {
        match format {
            Format::Csv => out.write_all(&csv_line(columns.clone())?)?,
            Format::SavedCsv | Format::Spreadsheet => {
                // Without the byte-order mark, Excel does not read it as UTF-8.
                out.write_all(if format == Format::Spreadsheet { "\u{feff}" } else { "" }.as_bytes())?;
                out.write_all(&csv_line(columns.iter().map(|name| guarded(name)))?)?
            }
            _ => {}
        }
        let mut sheet = Sheet::new(&columns);
        // An object would lose all but one of the columns that share a name.
        for (at, name) in sheet.columns.iter_mut().enumerate().filter(|_| format == Format::Json) {
            match columns[..at].iter().filter(|other| *other == name).count() {
                0 => {}
                before => *name = format!("{name}:{}", before + 1),
            }
        }
        Ok(Self { format, sheet, out })
    }

    /// Adds a row.
    pub fn row(&mut self, mut row: Vec<Value>) -> Result<()> {
        match self.format {
            Format::Csv => self.out.write_all(&csv_line(row.iter().map(plain))?)?,
            Format::SavedCsv | Format::Spreadsheet => {
                self.out.write_all(&csv_line(row.iter().map(|cell| guarded(&plain(cell))))?)?
            }
            Format::Json => writeln!(
                self.out,
                "{}",
                Value::Object(self.sheet.columns.iter().cloned().zip(row).collect())
            )?,
            format => {
                for cell in row.iter_mut().filter(|_| format == Format::Table) {
                    if let Some(items) = cell.as_array().filter(|items| items.len() > SHOWN_ITEMS) {
                        let shown: Vec<String> = items[..SHOWN_ITEMS].iter().map(Value::to_string).collect();
                        *cell = format!("[{},… {} in all]", shown.join(","), items.len()).into();
                    }
                }
                self.sheet.rows.push(row);
            }
        }
        Ok(())
    }

    /// Ends the table.
    pub fn finish(self) -> Result<()> {
        if !self.format.is_data() {
            self.sheet.write(self.format, self.out)?;
        }
        Ok(self.out.flush()?)
    }
}
