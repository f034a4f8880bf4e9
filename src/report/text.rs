//! Writing a sheet as aligned text, Markdown or LaTeX.

use std::io::Write;

use anyhow::Result;
use cotlake_core::escape_controls;
use unicode_width::UnicodeWidthStr;

use crate::format::Format;
use crate::sheet::{Cell, Sheet};
use crate::{escape, latex};

/// A column is padded to at most this width. A wider cell overflows its column.
const WIDEST_COLUMN: usize = 100;

/// Writes a title or a note.
pub fn write_line(line: &str, format: Format, out: &mut dyn Write) -> Result<()> {
    match format {
        Format::Markdown => writeln!(out, "{}\n", escape::markdown(line))?,
        Format::Latex => writeln!(out, "\\par\\noindent {}\\par", escape::latex(line))?,
        _ => writeln!(out, "{}", escape_controls(line))?,
    }
    Ok(())
}

pub fn write_sheet(sheet: &Sheet, format: Format, out: &mut dyn Write) -> Result<()> {
    sheet.title.iter().try_for_each(|line| write_line(line, format, out))?;
    let escape = match format {
        Format::Latex => return latex::write_tabular(sheet, out),
        Format::Markdown => escape::markdown,
        _ => escape_controls,
    };
    let written = |cell: &Cell| {
        let text = escape(&format!("{}{}", cell.text, cell.detail));
        if cell.is_best && format == Format::Markdown { format!("**{text}**") } else { text }
    };
    let columns = 0..sheet.headings.len();
    let head: Vec<String> = sheet.headings.iter().map(|name| escape(name)).collect();
    let body: Vec<Vec<String>> = sheet.rows.iter().map(|row| row.iter().map(written).collect()).collect();
    let numeric = Vec::from_iter(columns.clone().map(|column| sheet.is_numeric(column)));
    match format {
        Format::Markdown => {
            let rule: Vec<String> =
                numeric.iter().map(|&numeric| if numeric { "--:" } else { "---" }.into()).collect();
            for row in [&head, &rule].into_iter().chain(&body) {
                writeln!(out, "| {} |", row.join(" | "))?;
            }
        }
        _ => {
            let widest = |column: usize| {
                let widths = body.iter().chain([&head]).map(|row| row[column].width());
                widths.max().unwrap_or(0).min(WIDEST_COLUMN)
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
        }
    }
    Ok(())
}
