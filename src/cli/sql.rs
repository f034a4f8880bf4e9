//! `cotlake sql`

use std::io::{BufWriter, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::Output;
use crate::engine::{Engine, Parameters, Query, Resources, Session};
use crate::methods::{self, Choice, Features};
use crate::report::{self, Format, Printer};
use crate::store::{Store, Table};
use crate::{cache, input, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    /// The store
    store: PathBuf,
    /// SQL, or a file of it [default: standard input, or a prompt]
    query: Option<String>,
    /// Adds a CSV, JSON or Parquet file as the table NAME, or a store as NAME.traces and so on
    #[arg(long, value_name = "NAME=PATH", value_parser = attachment)]
    attach: Vec<(String, PathBuf)>,
    /// A value for $NAME
    #[arg(long, value_name = "NAME=NUMBER", value_parser = methods::parameter)]
    param: Vec<(String, f64)>,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    output: Output,
}

fn attachment(text: &str) -> Result<(String, PathBuf), String> {
    let (name, path) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=PATH")?;
    let name = name.to_lowercase();
    if ["public", "information_schema"].contains(&name.as_str())
        || Table::ALL.iter().any(|table| table.name() == name)
    {
        return Err(format!("the name '{name}' is taken; choose another"));
    }
    Ok((name, path.into()))
}

struct Shell<'a> {
    engine: &'a Engine,
    session: Session<'a>,
    /// The stores whose derived tables no statement has asked for yet, by their attached names.
    unscored: Vec<(Option<String>, Store)>,
    parameters: Parameters,
    format: Format,
}

impl Shell<'_> {
    fn add_store(&mut self, name: Option<String>, store: Store) -> Result<()> {
        self.session.add_store(name.as_deref(), &store, &store.captured_files()?)?;
        self.unscored.extend(store.has_model().then_some((name, store)));
        Ok(())
    }

    /// Runs the statements in a text. One that names a derived table first brings that up to date.
    fn run(&mut self, sql: &str) -> Result<()> {
        // A method's file declares its parameters' values.
        let mut parameters =
            methods::Method::parse("", sql).map(|method| method.parameters).unwrap_or_default();
        parameters.extend(self.parameters.clone());
        for query in Query::parse_all(sql)? {
            let tables = query.tables()?;
            let wanted = |(name, _): &mut (Option<String>, Store)| {
                tables.iter().any(|(store, table)| store == name && table.is_derived())
            };
            while let Some(at) = self.unscored.iter_mut().position(wanted) {
                let (name, store) = &self.unscored[at];
                Features::all(self.engine, store, &Choice::default())?;
                self.session.add_store(name.as_deref(), store, &store.files()?)?;
                self.unscored.remove(at);
            }
            self.print(query, &parameters)?;
        }
        Ok(())
    }

    fn print(&self, query: Query, parameters: &Parameters) -> Result<()> {
        let mut out = BufWriter::new(std::io::stdout().lock());
        let (mut unused, mut printer) = (Some(&mut out), None);
        self.session.run(query, parameters, |batch| {
            let columns: Vec<String> =
                batch.schema().fields().iter().map(|field| field.name().clone()).collect();
            let is_plan = self.format == Format::Table && columns == ["plan_type", "plan"];
            if let Some(out) = unused.take().filter(|_| !columns.is_empty()) {
                printer = Some(Printer::new(self.format, columns, out)?);
            }
            let Some(printer) = &mut printer else { return Ok(()) };
            for row in report::rows_of(&batch)? {
                match row.get(1).and_then(|plan| plan.as_str()).filter(|_| is_plan) {
                    Some(plan) => {
                        plan.lines().try_for_each(|line| printer.row(vec![row[0].clone(), line.into()]))?
                    }
                    None => printer.row(row)?,
                }
            }
            Ok(())
        })?;
        printer.map_or(Ok(()), Printer::finish)
    }

    fn prompt(&mut self) -> Result<()> {
        let mut editor = DefaultEditor::new()?;
        // The prompt works without its history, as on a machine with no home folder.
        let history = cache::folder("sql").map(|folder| folder.join("history")).unwrap_or_default();
        let _ = editor.load_history(&history);
        terminal::note(
            "End a statement with ; and leave with Ctrl-D. SHOW TABLES; and DESCRIBE tokens; list what there is.",
        );
        let mut sql = String::new();
        loop {
            match editor.readline(if sql.is_empty() { "cotlake> " } else { "     ..> " }) {
                Ok(line)
                    if sql.is_empty()
                        && matches!(line.trim().trim_end_matches(';'), "exit" | "quit" | "\\q") =>
                {
                    return Ok(());
                }
                Ok(line) if sql.is_empty() && line.trim().is_empty() => {}
                Ok(line) => sql += &(line + "\n"),
                Err(ReadlineError::Interrupted) => sql.clear(),
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
            if sql.trim_end().ends_with(';') {
                editor.add_history_entry(sql.trim_end())?;
                let _ = editor.append_history(&history);
                self.run(&std::mem::take(&mut sql)).unwrap_or_else(|error| terminal::error(&error));
            }
        }
    }
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let engine = Engine::new(&self.resources)?;
        let parameters = self.param.into_iter().collect();
        let mut shell = Shell {
            engine: &engine,
            session: engine.session(),
            unscored: Vec::new(),
            parameters,
            format: self.output.format,
        };
        shell.add_store(None, Store::open_any(&self.store)?)?;
        for (at, (name, path)) in self.attach.iter().enumerate() {
            ensure!(
                self.attach[..at].iter().all(|(other, _)| other != name),
                "'{name}' is attached twice; choose another name"
            );
            if path.is_dir() {
                shell.add_store(Some(name.clone()), Store::open_any(path)?)?;
            } else {
                shell.session.add_file(name, path)?;
            }
        }
        match self.query.as_deref() {
            Some(file) if Path::new(file).is_file() || file.ends_with(".sql") && !file.contains(' ') => {
                shell.run(&input::read_text(Path::new(file))?)
            }
            None if std::io::stdin().is_terminal() => shell.prompt(),
            None | Some("-") => shell.run(&std::io::read_to_string(std::io::stdin())?),
            Some(sql) => shell.run(sql),
        }
    }
}
