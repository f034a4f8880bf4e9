//! CSV and TSV, with or without a header.

use std::cell::Cell;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use cotlake_core::shorten;
use cotlake_core::text::{Pattern, pattern};
use csv::{ByteRecord, ReaderBuilder};
use serde_json::Map;

use super::limits::{MAX_ROW_BYTES, SAMPLE_BYTES, too_long};
use crate::input::FieldFlag;
use crate::input::place::{Accept, Place};
use crate::input::roles::{Role, key};

/// The header is looked for in this many rows at the top, since titles or notes may come before it.
const HEADER_SEARCH: usize = 30;
/// A sentinel row that is appended to the file. If it is not parsed as a row of its own, a quote was left
/// open.
const END: &str = "\u{1}end\u{1}";

/// Matches numbers such as 1.250 and 1,250. They are ambiguous in a semicolon-separated file, which often
/// comes from a locale that swaps the decimal and thousands marks.
static TWO_READINGS: Pattern = Pattern::new(|| pattern(r"^-?[1-9][0-9]{0,2}[.,][0-9]{3}$"));

/// How a file's rows are to be read.
struct Layout {
    delimiter: u8,
    /// The number of rows before the first row of data.
    skip: usize,
    names: Vec<String>,
}

/// Whether text follows the closing quote of a tab-separated cell. No CSV writer produces that, so in such a
/// file quotes are ordinary characters.
fn has_bare_quotes(sample: &[u8]) -> bool {
    static QUOTED: Pattern = Pattern::new(|| pattern(r#"(?:^|[\t\n])"(?:[^"]|"")*""#));
    let text = String::from_utf8_lossy(sample);
    QUOTED.find_iter(&text).any(|cell| text[cell.end()..].starts_with(|c| !"\t\r\n\"".contains(c)))
}

fn reader<R: Read>(source: R, delimiter: u8, sample: &[u8]) -> csv::Reader<R> {
    let quoting = delimiter != b'\t' || !has_bare_quotes(sample);
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).quoting(quoting).has_headers(false).flexible(true).from_reader(source)
}

/// A row's cells, without the empty ones at its end.
fn filled(record: &ByteRecord) -> Vec<String> {
    let mut cells: Vec<String> =
        record.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
    while cells.last().is_some_and(String::is_empty) {
        cells.pop();
    }
    cells
}

/// The number of cells that are known field names. It is 0 unless one of them names a question, a prompt, a
/// conversation or an id.
fn header_score(cells: &[String], flags: &[FieldFlag]) -> usize {
    let keys: Vec<String> = cells.iter().map(|cell| key(cell)).collect();
    let flagged = |name: &str| {
        name.parse::<usize>().is_err() && flags.iter().any(|flag| !name.is_empty() && key(&flag.path) == name)
    };
    let among = |roles: &[Role], name: &str| flagged(name) || roles.iter().any(|role| role.is_alias(name));
    let subject = [Role::Question, Role::Prompt, Role::Messages, Role::Id, Role::QuestionId];
    let other = [Role::Gold, Role::Response, Role::Correct, Role::Steps];
    let subjects = keys.iter().filter(|name| among(&subject, name) || *name == "trace_id").count();
    if subjects == 0 { 0 } else { subjects + keys.iter().filter(|name| among(&other, name)).count() }
}

/// The names of the columns of a file without a header, if its first row has a known shape.
fn implied_names(cells: &[String], flags: &[FieldFlag]) -> Option<Vec<String>> {
    if flags.iter().any(|flag| flag.path.parse::<usize>().is_ok()) {
        return Some((0..cells.len()).map(|column| column.to_string()).collect());
    }
    let names = |names: &[&str]| Some(names.iter().map(|&name| name.to_owned()).collect());
    match cells {
        // A column heading has no digits and is no question, so either sign marks a row of data.
        [question, answer] if answer.contains(char::is_numeric) || question.ends_with(['?', '？']) => {
            names(&["question", "answer"])
        }
        [_, options @ .., answer] if (2..=10).contains(&options.len()) && answer.len() == 1 => {
            let letters = (0..options.len()).map(cotlake_core::text::choices::letter);
            let is_heading =
                options.iter().zip(letters.clone()).all(|(cell, letter)| *cell == letter.to_string());
            (letters.clone().any(|letter| answer.starts_with(letter)) && !is_heading).then_some(())?;
            let options = letters.map(|letter| format!("option {letter}"));
            Some(["question".to_owned()].into_iter().chain(options).chain(["answer".to_owned()]).collect())
        }
        _ => None,
    }
}

fn layout(sample: &[u8], tabs_first: bool, flags: &[FieldFlag]) -> Result<Layout> {
    let delimiters = if tabs_first { *b"\t,;|" } else { *b",;\t|" };
    let rows = |delimiter| -> Vec<Vec<String>> {
        let records = reader(sample, delimiter, sample).into_byte_records();
        records.take(HEADER_SEARCH).flatten().map(|row| filled(&row)).collect()
    };
    let samples = delimiters.map(|delimiter| (delimiter, rows(delimiter)));
    let mut best: Option<(usize, Layout)> = None;
    for (delimiter, rows) in &samples {
        for (at, cells) in rows.iter().enumerate() {
            // A title or a note may contain a field's name too, so prefer a row that is as wide as the next
            // one.
            let next = rows[at + 1..].iter().find(|row| !row.is_empty());
            let score = match header_score(cells, flags) {
                0 => 0,
                names => 2 * names + usize::from(next.is_none_or(|next| next.len() <= cells.len())),
            };
            if score > best.as_ref().map_or(0, |(best, _)| *best) {
                best = Some((score, Layout { delimiter: *delimiter, skip: at + 1, names: cells.clone() }));
            }
        }
    }
    let headerless = samples.iter().find_map(|(delimiter, rows)| {
        let skip = rows.iter().position(|cells| cells.len() > 1)?;
        let names = implied_names(&rows[skip], flags)?;
        // The sample may end in the middle of its last row.
        let is_cut = sample.len() as u64 >= SAMPLE_BYTES;
        let whole = if is_cut { (rows.len() - 1).max(skip) } else { rows.len() };
        let even = rows[skip..whole].iter().all(|cells| cells.is_empty() || cells.len() == names.len());
        even.then_some(Layout { delimiter: *delimiter, skip, names })
    });
    match (best, headerless) {
        // A row of data is not a header merely because one cell, such as the option "input", is a field name.
        (Some((_, header)), Some(plain))
            if header_score(&header.names, flags) < 2
                && (plain.skip + 1 < header.skip
                    || header_score(&header.names[..1], flags) == 0
                        && plain.names.len() > 2
                        && plain.names[0] == "question") =>
        {
            Ok(plain)
        }
        (Some((_, layout)), _) | (None, Some(layout)) => Ok(layout),
        (None, None) => {
            let first_rows = samples.iter().filter_map(|(_, rows)| rows.iter().find(|row| !row.is_empty()));
            let widest = first_rows.max_by_key(|row| row.len());
            bail!(
                "no column looks like the question (the first row has: {}); name it with --field question=NAME, \
                 or by its number from 0 if there is no header",
                shorten(&widest.cloned().unwrap_or_default().join(", "), 120)
            )
        }
    }
}

/// A reader that fails once a row exceeds [`MAX_ROW_BYTES`], so that an endless row cannot fill memory.
struct Limited<'a, R> {
    source: R,
    row_bytes: &'a Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let read = self.source.read(buffer)?;
        self.row_bytes.set(self.row_bytes.get() + read as u64);
        if self.row_bytes.get() > MAX_ROW_BYTES { Err(std::io::Error::other(too_long())) } else { Ok(read) }
    }
}

pub fn read(
    sample: &[u8],
    source: impl Read,
    tabs_first: bool,
    flags: &[FieldFlag],
    file: &Place,
    accept: Accept,
) -> Result<()> {
    let Layout { delimiter, skip, names } =
        layout(sample, tabs_first, flags).with_context(|| file.to_string())?;
    let repeated =
        names.iter().enumerate().find(|(at, name)| !name.is_empty() && names[..*at].contains(name));
    if let Some((_, name)) = repeated {
        bail!("{file}: two columns are named '{name}'; rename one");
    }
    let row_bytes = Cell::new(0);
    let ending = format!("\n{END}\n");
    let mut reader =
        reader(Limited { source: source.chain(ending.as_bytes()), row_bytes: &row_bytes }, delimiter, sample);
    let (mut record, mut spaced) = (ByteRecord::new(), false);
    for number in 0.. {
        row_bytes.set(0);
        let before = file.at("line", reader.position().line());
        let has_row = reader.read_byte_record(&mut record).with_context(|| before.to_string())?;
        if !has_row || &record[0] == END.as_bytes() {
            break;
        }
        // Work back to the row's first line: the reader stands after the row, which may span lines. In a file
        // with \r\n the reader has not yet passed the last \n.
        let inner_lines = record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
        let ended_line = u64::from(!sample.contains(&b'\r'));
        let place = file
            .at("line", reader.position().line().saturating_sub(inner_lines + ended_line).max(number + 1));
        ensure!(
            !record.as_slice().ends_with(ending.as_bytes()),
            "{place}: a quote opens here and never closes; close it, or double it"
        );
        let cells = filled(&record);
        if number as usize + 1 == skip {
            // If the header is written "a, b, c", the space after a separator is no part of a cell.
            spaced = record.len() > 1 && record.iter().skip(1).all(|cell| cell.starts_with(b" "));
        }
        if (number as usize) < skip || cells.is_empty() || (cells == names && skip > 0) {
            continue;
        }
        ensure!(
            cells.len() <= names.len() && record.len() >= names.len(),
            "{place}: the row has {} cells, not {}; quote a cell that holds the separator, or remove the row",
            record.len(),
            names.len(),
        );
        let mut row = Map::new();
        for (name, cell) in names.iter().zip(&record).filter(|(name, _)| !name.is_empty()) {
            let Ok(cell) = std::str::from_utf8(cell) else {
                bail!("{place}: the text is not UTF-8; save the file as UTF-8")
            };
            let cell = cell.strip_prefix(' ').filter(|_| spaced).unwrap_or(cell);
            ensure!(
                delimiter != b';' || !Role::Gold.is_alias(&key(name)) || !TWO_READINGS.is_match(cell.trim()),
                "{place}: in a file with semicolons, the answer {cell} may have a decimal or a thousands mark; \
                 drop a thousands mark, or add a 0 to the decimals"
            );
            row.insert(name.clone(), cell.replace("\r\n", "\n").into());
        }
        accept(row, place)?;
    }
    Ok(())
}
