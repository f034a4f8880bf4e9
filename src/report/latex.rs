//! Writing a sheet as a LaTeX tabular, for the booktabs package.

use std::io::Write;

use anyhow::Result;

use crate::escape::latex as escape;
use crate::sheet::{Cell, Sheet};

/// Shrinks what follows to the width of the line, if it is wider and the document has loaded graphicx.
const FITTED: &str = "\\providecommand{\\resizebox}[3]{#3}%\n\
    \\noindent\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%";

/// Under grouped headings, an interval is set smaller than its value.
fn written(cell: &Cell, has_groups: bool) -> String {
    let (main, detail) = match has_groups && !cell.detail.is_empty() {
        true => (escape(&cell.text), format!("{{\\scriptsize{{}}{}}}", escape(&cell.detail))),
        false => (escape(&format!("{}{}", cell.text, cell.detail)), String::new()),
    };
    if cell.is_best { format!("\\textbf{{{main}}}{detail}") } else { main + &detail }
}

/// Writes the line of the groups' headings, and the rules below them.
fn write_groups(groups: &[Option<(String, String)>], out: &mut dyn Write) -> Result<()> {
    let (mut cells, mut rules, mut last) = (Vec::new(), String::new(), 0);
    let name = |column: &Option<(String, String)>| column.as_ref().map(|(group, _)| escape(group));
    for run in groups.chunk_by(|a, b| a.is_some() && name(a) == name(b)) {
        last += run.len();
        cells.push(
            name(&run[0])
                .map_or(String::new(), |name| format!("\\multicolumn{{{}}}{{c}}{{{name}}}", run.len())),
        );
        rules.extend(run[0].as_ref().map(|_| format!("\\cmidrule(lr){{{}-{last}}}", last + 1 - run.len())));
    }
    Ok(writeln!(out, "{} \\\\\n{rules}", cells.join(" & "))?)
}

pub fn write_tabular(sheet: &Sheet, out: &mut dyn Write) -> Result<()> {
    let group = |column: usize| sheet.groups.get(column).and_then(Option::as_ref);
    let (columns, has_groups) = (0..sheet.headings.len(), sheet.groups.iter().any(Option::is_some));
    let alignment = |column: usize| match group(column) {
        Some(_) => 'c',
        None if sheet.is_numeric(column) => 'r',
        None => 'l',
    };
    writeln!(
        out,
        "{FITTED}\n\\begin{{tabular}}{{{}}}\n\\toprule",
        String::from_iter(columns.clone().map(alignment))
    )?;
    if has_groups {
        write_groups(&sheet.groups, out)?;
    }
    let heading = |column: usize| escape(group(column).map_or(&sheet.headings[column], |(_, own)| own));
    writeln!(out, "{} \\\\", Vec::from_iter(columns.map(heading)).join(" & "))?;
    // With grouped headings, rows that share their first cell make a block, which names it once.
    for block in sheet.rows.chunk_by(|a, b| !has_groups || a[0].text == b[0].text) {
        writeln!(out, "\\midrule")?;
        for (at, row) in block.iter().enumerate() {
            let mut cells = Vec::from_iter(row.iter().map(|cell| written(cell, has_groups)));
            if has_groups && at > 0 {
                cells[0].clear();
            }
            writeln!(out, "{} \\\\", cells.join(" & "))?;
        }
    }
    Ok(writeln!(out, "\\bottomrule\n\\end{{tabular}}}}\\par\\medskip")?)
}
