//! `cotlake preview`

use cotlake_capture::{self, InputOptions, Previewed};
use cotlake_core::{Events, shorten};
use cotlake_report::{Format, Printer};
use serde_json::{Value, json};

use super::output::Output;

const COLUMNS: [&str; 15] = [
    "id",
    "question",
    "response",
    "reasoning",
    "gold",
    "answer",
    "correct",
    "truncated",
    "steps",
    "faulty",
    "graded",
    "generator",
    "question_id",
    "dataset",
    "fields",
];
/// For the terminal's table: the number of leading columns shown, and the most characters in a cell.
const NARROW: (usize, usize) = (9, 28);

#[derive(clap::Args)]
pub struct Arguments {
    /// A file, folder, glob, store or URL, or builtin:word-problems
    #[arg(required = true, value_name = "SOURCE")]
    input: Vec<String>,
    /// Prints only the first N traces; the counts still cover all
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    reading: InputOptions,
    #[command(flatten)]
    output: Output,
}

fn cells(Previewed { row, given, reasoning, steps, graded }: Previewed, narrow: bool) -> Vec<Value> {
    let (steps, faulty): (Vec<String>, Vec<Option<bool>>) = steps.into_iter().unzip();
    let mut cells = vec![
        json!(row.id),
        json!(row.question),
        json!(given.then_some(row.response)),
        json!(given.then_some(reasoning)),
        json!(row.gold),
        json!(row.answer),
        json!(row.correct),
        json!(row.truncated),
        if narrow { json!(steps.len()) } else { json!(steps) },
        json!(faulty),
        json!(graded),
        json!(row.generator),
        json!(row.question_id),
        json!(row.dataset),
        json!(row.fields),
    ];
    if narrow {
        cells.truncate(NARROW.0);
        for cell in &mut cells {
            if let Value::String(text) = cell {
                *text = shorten(text, NARROW.1);
            }
        }
    }
    cells
}

impl Arguments {
    pub fn run(self, events: &Events) -> anyhow::Result<()> {
        let narrow = self.output.format == Format::Table;
        let columns =
            COLUMNS.iter().take(if narrow { NARROW.0 } else { COLUMNS.len() }).map(|name| (*name).to_owned());
        let preview = cotlake_capture::Preview::load(&self.input, &self.reading, events)?;
        let mut out = std::io::BufWriter::new(std::io::stdout().lock());
        let mut printer = Printer::new(self.output.format, columns.collect(), &mut out)?;
        let mut left = 0..self.limit.unwrap_or(usize::MAX);
        let counts =
            preview.each(|trace| left.next().map_or(Ok(()), |_| printer.row(cells(trace, narrow))))?;
        printer.finish()?;
        counts.iter().for_each(|line| events.note(line));
        Ok(())
    }
}
