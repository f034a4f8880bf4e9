//! Queries over all of a store's committed files, as they are.

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::printer::Sheet;
use super::rows_of;
use crate::engine::{Engine, Parameters};
use crate::methods::Depot;
use crate::store::{Store, StoredFile};

pub struct Source<'a> {
    depot: Depot<'a>,
    files: Vec<StoredFile>,
}

impl<'a> Source<'a> {
    /// Derived tables must be brought up to date first.
    pub fn open(engine: &'a Engine, store: &'a Store) -> Result<Self> {
        Ok(Self { depot: Depot::open(engine, store)?, files: store.files()? })
    }

    /// A query's rows, with each column in the field of its name.
    pub fn rows<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        self.depot.collect(&self.files, sql, &Parameters::new())
    }

    /// The same as cells.
    pub fn sheet(&self, sql: &str) -> Result<Sheet> {
        let mut sheet = Sheet::default();
        self.depot.run(&self.files, sql, &Parameters::new(), |batch| {
            sheet.columns = batch.schema().fields().iter().map(|field| field.name().clone()).collect();
            rows_of(&batch).map(|rows| sheet.rows.extend(rows))
        })?;
        Ok(sheet)
    }
}
