//! The dot commands `.tables`, `.columns` and `.functions`, which list and describe what can be queried.

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use cotlake_query::Session;
use cotlake_query::engine::function_names;
use cotlake_report::{Format, Printer};
use cotlake_store::Table;

/// The dot commands, for tab completion.
pub const WORDS: [&str; 4] = [".tables", ".columns", ".functions", ".help"];
const HELP: [[&str; 2]; 6] = [
    [".tables", "Every table"],
    [".columns TABLE", "A table's columns"],
    [".functions", "cotlake's own functions"],
    [".functions TEXT", "All functions, DataFusion's too, whose names hold the text"],
    ["Tab", "Completes a table, a column, a function or a keyword"],
    ["Ctrl-D", "Leaves"],
];

pub fn is_listing(text: &str) -> bool {
    text.trim_start().starts_with('.')
}

fn known(table: &str) -> Option<Table> {
    Table::ALL.into_iter().find(|known| table.rsplit('.').next() == Some(known.name()))
}

fn tables(session: &Session) -> Result<Vec<Vec<String>>> {
    let about = |name: &str| known(name).map(|table| table.declaration().about).unwrap_or_default();
    Ok(session.columns()?.into_keys().map(|name| vec![name.clone(), about(&name)]).collect())
}

fn columns(session: &Session, table: &str) -> Result<Vec<Vec<String>>> {
    let columns = session.columns()?.remove(&table.to_lowercase());
    let columns = columns.with_context(|| format!("there is no table '{table}'; .tables lists them"))?;
    let declared = known(&table.to_lowercase()).map(|table| table.declaration().columns).unwrap_or_default();
    let row = |(name, kind): (String, String)| {
        let about = declared.iter().find(|column| column.name == name).map(|column| column.about.clone());
        vec![name, kind, about.unwrap_or_default()]
    };
    Ok(columns.into_iter().map(row).collect())
}

fn functions(session: &Session, names: impl Iterator<Item = String>) -> Vec<Vec<String>> {
    let mut all = session.functions();
    names.filter_map(|name| all.remove(&name)).map(Vec::from).collect()
}

fn matching_functions(session: &Session, part: &str) -> Result<Vec<Vec<String>>> {
    let names = session.functions().into_keys().filter(|name| name.contains(&part.to_lowercase()));
    let rows = functions(session, names);
    ensure!(!rows.is_empty(), "no function's name holds '{part}'");
    Ok(rows)
}

pub fn print(session: &Session, text: &str, format: Format, out: &mut dyn Write) -> Result<()> {
    let words: Vec<&str> = text.trim().trim_end_matches(';').split_whitespace().collect();
    let (headings, rows): (&[&str], Vec<Vec<String>>) = match words[..] {
        [".tables"] => (&["table", "about"], tables(session)?),
        [".columns", table] => (&["column", "type", "about"], columns(session, table)?),
        [".functions"] => (&["function", "about"], functions(session, function_names())),
        [".functions", part] => (&["function", "about"], matching_functions(session, part)?),
        [".help"] => (&["type", "for"], HELP.map(|row| row.map(String::from).into()).into()),
        _ => {
            bail!("'{}' is no listing; there are .tables, .columns TABLE and .functions [TEXT]", text.trim())
        }
    };
    let mut printer = Printer::new(format, headings.iter().map(|&heading| heading.into()).collect(), out)?;
    rows.into_iter().try_for_each(|row| printer.row(row.into_iter().map(Into::into).collect()))?;
    printer.finish()
}
