//! Running statements over stores, and printing their rows.

use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};

use super::listings;
use crate::engine::{Engine, Parameters, Query, Session};
use crate::methods::{Choice, Features, Method};
use crate::report::{BatchPrinter, Format, ResultFile};
use crate::store::Store;

pub struct Shell<'a> {
    engine: &'a Engine,
    pub session: Session<'a>,
    /// The stores whose derived tables no statement has asked for yet, by their attached names.
    unscored: Vec<(Option<String>, Store)>,
    parameters: Parameters,
    format: Format,
}

impl<'a> Shell<'a> {
    pub fn new(engine: &'a Engine, parameters: Parameters, format: Format) -> Self {
        Self { engine, session: engine.session(), unscored: Vec::new(), parameters, format }
    }

    pub fn add_store(&mut self, name: Option<String>, store: Store) -> Result<()> {
        self.session.add_store(name.as_deref(), &store, &store.captured_files()?)?;
        self.unscored.extend(store.has_model().then_some((name, store)));
        Ok(())
    }

    /// Brings the derived tables that a statement names up to date.
    fn prepare(&mut self, query: &Query) -> Result<()> {
        let tables = query.tables()?;
        let wanted = |(name, _): &(Option<String>, Store)| {
            tables.iter().any(|(store, table)| store == name && table.is_derived())
        };
        while let Some(at) = self.unscored.iter().position(wanted) {
            let (name, store) = &self.unscored[at];
            Features::all(self.engine, store, &Choice::default())?;
            self.session.add_store(name.as_deref(), store, &store.files()?)?;
            self.unscored.remove(at);
        }
        Ok(())
    }

    /// Runs a listing, or the statements in a text. The last one's rows go to `file`, if there is one.
    pub fn run(&mut self, text: &str, file: Option<ResultFile>) -> Result<()> {
        let mut out = BufWriter::new(std::io::stdout().lock());
        if listings::is_listing(text) {
            ensure!(file.is_none(), "--out takes a query, and no listing");
            return listings::print(&self.session, text, self.format, &mut out);
        }
        // A method's file declares its parameters' values.
        let mut parameters = Method::parse("", text).map(|method| method.parameters).unwrap_or_default();
        parameters.extend(self.parameters.clone());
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
            file.write(|each| self.session.run(query, &parameters, each))?;
        }
        Ok(out.flush()?)
    }
}
