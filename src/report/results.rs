//! A query's batches, printed or saved as a file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arrow::array::RecordBatch;
use cotlake_core::{count, shorten};
use cotlake_eval::{Column, Layout, Row, Table, TableBuilder};
use cotlake_store::Store;
use parquet::arrow::ArrowWriter;

use crate::cells::{names_of, plain, rows_of};
use crate::format::Format;
use crate::printer::{Printer, shorten_list};

/// The most rows of a query, and characters of a cell, that a notebook shows.
const SHOWN_ROWS: usize = 40;
const SHOWN_CHARACTERS: usize = 200;
/// A Parquet row group is closed once it holds this many bytes.
const ROW_GROUP_BYTES: usize = 16 << 20;

/// Prints a query's batches; the first gives the columns. A statement that returns no columns prints nothing.
pub struct BatchPrinter<'a> {
    format: Format,
    unused: Option<&'a mut dyn Write>,
    printer: Option<Printer<'a>>,
}

impl<'a> BatchPrinter<'a> {
    /// Prints to `out`.
    pub fn new(format: Format, out: &'a mut dyn Write) -> Self {
        Self { format, unused: Some(out), printer: None }
    }

    /// Adds rows.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns = names_of(batch);
        let is_plan = self.format == Format::Table && columns == ["plan_type", "plan"];
        if let Some(out) = self.unused.take().filter(|_| !columns.is_empty()) {
            self.printer = Some(Printer::new(self.format, columns, out)?);
        }
        let Some(printer) = &mut self.printer else { return Ok(()) };
        for row in rows_of(batch)? {
            match row.get(1).and_then(|plan| plan.as_str()).filter(|_| is_plan) {
                Some(plan) => {
                    plan.lines().try_for_each(|line| printer.row(vec![row[0].clone(), line.into()]))?
                }
                None => printer.row(row)?,
            }
        }
        Ok(())
    }

    /// Ends the table.
    pub fn finish(self) -> Result<()> {
        self.printer.map_or(Ok(()), Printer::finish)
    }
}

/// The first rows of a query, with long texts and lists cut short, as a table for a notebook to show. There must be
/// a batch.
pub fn abridged(batches: &[RecordBatch]) -> Result<Table> {
    let (names, total) = (names_of(&batches[0]), batches.iter().map(RecordBatch::num_rows).sum::<usize>());
    let columns = names.iter().enumerate().map(|(at, name)| Column::plain(&format!("column {at}"), name));
    let mut table = TableBuilder::new("row", [Layout::new(&[], columns)]);
    for batch in batches {
        for cells in rows_of(&batch.slice(0, batch.num_rows().min(SHOWN_ROWS - table.rows.len())))? {
            let mut row = Row::default();
            for (at, mut cell) in cells.into_iter().enumerate() {
                shorten_list(&mut cell);
                row.set(&format!("column {at}"), shorten(&plain(&cell), SHOWN_CHARACTERS));
            }
            table.rows.push(row);
        }
    }
    table.notes.extend((total > SHOWN_ROWS).then(|| format!("The first {SHOWN_ROWS} of {total} rows.")));
    table.finish()
}

/// A file that a query's rows are saved to. It is written atomically.
pub struct ResultFile {
    path: PathBuf,
    folder: PathBuf,
    /// `None` is Parquet.
    format: Option<Format>,
}

/// A callback that receives each batch.
type Each<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

impl ResultFile {
    /// The file's extension decides the format. `asked`, from `--format`, must be the default or agree with
    /// the extension; for a .csv file it may also be `Spreadsheet`.
    pub fn new(path: &Path, asked: Format) -> Result<Self> {
        let format = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "parquet" => None,
            "csv" => Some(if asked == Format::Spreadsheet { asked } else { Format::SavedCsv }),
            "jsonl" | "ndjson" | "json" => Some(Format::Json),
            "md" => Some(Format::Markdown),
            "tex" => Some(Format::Latex),
            _ => bail!("{} must end in .parquet, .csv, .jsonl, .md or .tex", path.display()),
        };
        ensure!(
            asked == Format::Table
                || Some(asked) == format
                || (asked, format) == (Format::Csv, Some(Format::SavedCsv)),
            "--format differs from the ending of {}; leave it out",
            path.display()
        );
        let folder = std::path::absolute(path)?.parent().unwrap_or(path).to_owned();
        Store::refuse_inside(path)?;
        Ok(Self { path: path.to_owned(), folder, format })
    }

    /// Saves the batches that `run` produces; the first gives the columns. Returns a message that says what
    /// was saved.
    pub fn write(&self, run: impl FnOnce(Each) -> Result<()>) -> Result<String> {
        let cannot = || format!("cannot write {}", self.path.display());
        std::fs::create_dir_all(&self.folder).with_context(cannot)?;
        let sibling = tempfile::Builder::new()
            .make_in(&self.folder, |path| File::create_new(path))
            .with_context(cannot)?;
        let mut rows = 0;
        let counted = |add: &mut dyn FnMut(&RecordBatch) -> Result<()>| {
            run(&mut |batch| {
                ensure!(batch.num_columns() > 0, "the last statement gives no rows for --out");
                rows += batch.num_rows();
                add(&batch).with_context(cannot)
            })
        };
        if let Some(format) = self.format {
            let mut out = BufWriter::new(sibling.as_file());
            let mut printer = BatchPrinter::new(format, &mut out);
            counted(&mut |batch| printer.add(batch))?;
            printer.finish().with_context(cannot)?;
        } else {
            let mut slot = None;
            counted(&mut |batch| {
                let writer = match &mut slot {
                    Some(writer) => writer,
                    None => {
                        let properties = Some(cotlake_store::properties(batch.schema_ref()));
                        slot.insert(ArrowWriter::try_new(sibling.as_file(), batch.schema(), properties)?)
                    }
                };
                writer.write(batch)?;
                if writer.memory_size() > ROW_GROUP_BYTES {
                    writer.flush()?;
                }
                Ok(())
            })?;
            slot.map(ArrowWriter::close).transpose().with_context(cannot)?;
        }
        sibling.as_file().sync_all().with_context(cannot)?;
        sibling.persist(&self.path).map_err(|failure| failure.error).with_context(cannot)?;
        Ok(format!("{} written to {}", count(rows, "row"), self.path.display()))
    }
}
