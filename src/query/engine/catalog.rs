//! Runs SELECT statements over a chosen set of one store's committed files, without updating derived tables.

use anyhow::Result;
use cotlake_store::{Store, StoredFile, rows};
use datafusion::arrow::array::RecordBatch;
use serde::de::DeserializeOwned;

use super::runtime::Engine;
use super::session::{Parameters, Session};
use super::statement::Query;

/// A store's tables, restricted to the rows that are in `files`.
#[derive(Clone)]
pub struct Catalog<'a> {
    /// The engine that runs the queries.
    pub engine: &'a Engine,
    /// The store that holds the files.
    pub store: &'a Store,
    /// The files that queries read.
    pub files: Vec<StoredFile>,
}

impl<'a> Catalog<'a> {
    /// Opens all of a store's files. The derived tables may be stale unless `Features` has just updated them.
    pub fn open(engine: &'a Engine, store: &'a Store) -> Result<Self> {
        Ok(Self { engine, store, files: store.files()? })
    }

    /// Runs a SELECT, once the files of the tables that it names have been checked against their checksums.
    pub fn run(
        &self,
        sql: &str,
        parameters: &Parameters,
        each: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let (session, query) = self.prepare(sql)?;
        session.run(query, parameters, each)
    }

    /// The parsed query, and a session with the tables that it names.
    fn prepare(&self, sql: &str) -> Result<(Session<'_>, Query)> {
        let query = Query::select(sql)?;
        let tables = query.tables()?;
        let files =
            Vec::from_iter(self.files.iter().filter(|file| tables.contains(&(None, file.table))).cloned());
        self.engine.verify(self.store, files.iter())?;
        let mut session = Session::new(self.engine);
        session.add_store(None, self.store, &files)?;
        Ok((session, query))
    }

    /// Runs a SELECT and deserialises each row into a `T`, matching columns to fields by name.
    pub fn rows_with<T: DeserializeOwned>(&self, sql: &str, parameters: &Parameters) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.run(sql, parameters, |batch| rows::from_batch(&batch).map(|rows| all.extend(rows)))?;
        Ok(all)
    }

    /// Like [`Self::rows_with`], for a SELECT that has no parameters.
    pub fn rows<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        self.rows_with(sql, &Parameters::new())
    }

    /// A SELECT's rows as one batch.
    pub fn batch(&self, sql: &str) -> Result<RecordBatch> {
        self.prepare(sql)?.0.batch(sql)
    }
}
