//! Running statements over stores, and printing their rows.

use std::collections::HashMap;
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};

use super::listings;
use crate::engine::{Engine, Parameters, Query, Session};
use crate::methods::{Choice, Features, Method};
use crate::report::{BatchPrinter, Format, ResultFile};
use crate::store::{Store, Table};

pub struct Shell<'a> {
    engine: &'a Engine,
    pub session: Session<'a>,
    /// By their attached names.
    stores: HashMap<Option<String>, Store>,
    /// The tables that statements have asked for so far.
    ready: Vec<(Option<String>, Table)>,
    parameters: Parameters,
    format: Format,
}

impl<'a> Shell<'a> {
    pub fn new(engine: &'a Engine, parameters: Parameters, format: Format) -> Self {
        Self {
            engine,
            session: engine.session(),
            stores: HashMap::new(),
            ready: Vec::new(),
            parameters,
            format,
        }
    }

    pub fn add_store(&mut self, name: Option<String>, store: Store) -> Result<()> {
        self.session.add_store(name.as_deref(), &store, &store.captured_files()?)?;
        self.stores.insert(name, store);
        Ok(())
    }

    /// Brings the derived tables that a statement names up to date, and checks the files of all that it names.
    fn prepare(&mut self, query: &Query) -> Result<()> {
        for (name, table) in query.tables()? {
            let Some(store) = self.stores.get(&name) else { continue };
            let ready =
                Vec::from_iter(self.ready.iter().filter(|ready| ready.0 == name).map(|ready| ready.1));
            if table.is_derived() && store.has_model() && !ready.iter().any(|table| table.is_derived()) {
                Features::all(self.engine, store, &Choice::default())?;
                self.session.add_store(name.as_deref(), store, &store.files()?)?;
            }
            if !ready.contains(&table) {
                store.verify_table(table)?;
                self.ready.push((name, table));
            }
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
