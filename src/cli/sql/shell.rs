//! Running statements over stores, and printing their rows.

use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use arrow::array::RecordBatch;
use cotlake_capture::when_graded;
use cotlake_query::{Engine, Features, Method, MethodSelection, Parameters, Query, Session};
use cotlake_report::{BatchPrinter, Format, ResultFile};
use cotlake_store::{Store, StoredFile};

use super::listings;

/// A store that is registered in the SQL session, with the files that the session reads from it.
struct Added {
    /// The name given with `--attach`; `None` for the main store.
    name: Option<String>,
    store: Store,
    files: Vec<StoredFile>,
}

pub struct Shell<'a> {
    pub engine: &'a Engine,
    pub session: Session<'a>,
    stores: Vec<Added>,
    parameters: Parameters,
    format: Format,
}

impl<'a> Shell<'a> {
    pub fn new(engine: &'a Engine, parameters: Parameters, format: Format) -> Self {
        Self { engine, session: Session::new(engine), stores: Vec::new(), parameters, format }
    }

    pub fn add_store(&mut self, name: Option<String>, store: Store) -> Result<()> {
        store.warn_of_gaps()?;
        let files = when_graded(std::slice::from_ref(&store), || store.captured_files())?;
        self.session.add_store(name.as_deref(), &store, &files)?;
        self.stores.push(Added { name, store, files });
        Ok(())
    }

    /// Registers files that other jobs have committed since the last statement, and computes any derived
    /// tables that `query` reads and that are out of date.
    fn prepare(&mut self, query: &Query) -> Result<()> {
        let tables = query.tables()?;
        for Added { name, store, files } in &mut self.stores {
            let is_scored =
                store.has_model() && tables.iter().any(|(own, table)| own == name && table.is_derived());
            let now = when_graded(std::slice::from_ref(store), || {
                if is_scored {
                    Features::all(self.engine, store, &MethodSelection::default()).and_then(|_| store.files())
                } else {
                    store.captured_files()
                }
            })?;
            if now != *files {
                self.session.add_store(name.as_deref(), store, &now)?;
                *files = now;
            }
        }
        Ok(())
    }

    /// If the text is a scoring method's SQL file, its header gives defaults for the parameters.
    fn parameters_of(&self, text: &str) -> Parameters {
        let mut parameters = Method::parse("", text).map(|method| method.parameters).unwrap_or_default();
        parameters.extend(self.parameters.clone());
        parameters
    }

    /// Runs the SQL statements in `text`, and returns the batches of the last.
    pub fn rows(&mut self, text: &str) -> Result<Vec<RecordBatch>> {
        let (parameters, mut batches) = (self.parameters_of(text), Vec::new());
        for query in Query::parse_all(text)? {
            self.prepare(&query)?;
            batches.clear();
            self.session.run(query, &parameters, |batch| {
                batches.push(batch);
                Ok(())
            })?;
        }
        ensure!(!batches.is_empty(), "the query is empty");
        Ok(batches)
    }

    /// Runs a dot command, or the SQL statements in `text`. The last statement's rows go to `file`, if given.
    pub fn run(&mut self, text: &str, file: Option<ResultFile>) -> Result<()> {
        let mut out = BufWriter::new(std::io::stdout().lock());
        if listings::is_listing(text) {
            ensure!(file.is_none(), "--out takes a query, and no listing");
            return listings::print(&self.session, text, self.format, &mut out);
        }
        let parameters = self.parameters_of(text);
        let mut queries = Query::parse_all(text)?;
        let saved = file.map(|file| (queries.pop(), file));
        for query in queries {
            self.prepare(&query)?;
            let mut printer = BatchPrinter::new(self.format, &mut out);
            self.session.run(query, &parameters, |batch| printer.add(&batch))?;
            printer.finish()?;
        }
        if let Some((query, file)) = saved {
            let query = query.ok_or(anyhow::anyhow!("--out needs a query"))?;
            self.prepare(&query)?;
            self.engine.events().note(file.write(|each| self.session.run(query, &parameters, each))?);
        }
        Ok(out.flush()?)
    }
}
