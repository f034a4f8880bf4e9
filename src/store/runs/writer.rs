//! Writes one run's rows for one shard. The commit is rewritten each time that the rows are saved.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Commit, Measured, Staging, Store, Table, TableWriter, identity};

/// A row without the columns `trace_id` and `run`.
pub trait Row: Clone + PartialEq + Send + Serialize + DeserializeOwned {}

impl<R: Clone + PartialEq + Send + Serialize + DeserializeOwned> Row for R {}

#[derive(Serialize, Deserialize)]
struct Keyed<R> {
    trace_id: i64,
    run: String,
    #[serde(flatten)]
    rest: R,
}

#[derive(Serialize, Deserialize)]
struct Skip {
    measure: Table,
    reason: String,
}

/// A run's result for one trace.
#[derive(Clone, PartialEq)]
pub enum Entry<R> {
    /// The trace's rows.
    Rows(Vec<R>),
    /// The reason why the trace was skipped.
    Skipped(String),
}

/// The rows that one run has for one shard, which are saved as one commit.
pub struct RunWriter<R> {
    commit: Commit<Measured>,
    entries: BTreeMap<i64, Entry<R>>,
    /// Whether some entries have changed since they were last read or saved.
    pub changed: bool,
}

impl<R: Row> RunWriter<R> {
    /// A writer with no rows yet.
    pub fn new(content: Measured) -> Self {
        let name =
            format!("{}-{}-{}", content.shard, content.measure.name(), identity::file_stem(&content.run));
        Self { commit: Commit { name, content, files: Vec::new() }, entries: BTreeMap::new(), changed: false }
    }

    /// A writer that starts with the rows and skipped traces of an existing commit.
    pub fn read(store: &Store, commit: &Commit<Measured>) -> Result<Self> {
        let mut writer = Self { commit: commit.clone(), entries: BTreeMap::new(), changed: false };
        for skip in store.read_rows::<Keyed<Skip>, _>(commit, Table::Skips)? {
            writer.entries.insert(skip.trace_id, Entry::Skipped(skip.rest.reason));
        }
        for row in store.read_rows::<Keyed<R>, _>(commit, commit.content.measure)? {
            writer.add(row.trace_id, [row.rest]);
        }
        Ok(Self { changed: false, ..writer })
    }

    /// A trace's rows.
    pub fn rows(&self, trace_id: i64) -> &[R] {
        match self.entries.get(&trace_id) {
            Some(Entry::Rows(rows)) => rows,
            _ => &[],
        }
    }

    /// Replaces a trace's entry.
    pub fn set(&mut self, trace_id: i64, entry: Entry<R>) {
        if self.entries.get(&trace_id) != Some(&entry) {
            self.entries.insert(trace_id, entry);
            self.changed = true;
        }
    }

    /// Adds to a trace's rows.
    pub fn add(&mut self, trace_id: i64, rows: impl IntoIterator<Item = R>) {
        match self.entries.get_mut(&trace_id) {
            Some(Entry::Rows(held)) => held.extend(rows),
            _ => drop(self.entries.insert(trace_id, Entry::Rows(rows.into_iter().collect()))),
        }
        self.changed = true;
    }

    /// Commits the entries, if they have changed.
    pub fn save(&mut self, store: &Store, staging: &Staging) -> Result<()> {
        if !self.changed {
            return Ok(());
        }
        let Measured { measure, run, .. } = &self.commit.content;
        let mut rows = TableWriter::new(store, staging, *measure)?;
        let mut skips = TableWriter::new(store, staging, Table::Skips)?;
        for (&trace_id, entry) in &self.entries {
            match entry {
                Entry::Rows(held) => {
                    let keyed = held.iter().map(|rest| Keyed { trace_id, run: run.clone(), rest });
                    rows.write_rows(&keyed.collect::<Vec<_>>())?;
                }
                Entry::Skipped(reason) => {
                    let rest = Skip { measure: *measure, reason: reason.clone() };
                    skips.write_rows(&[Keyed { trace_id, run: run.clone(), rest }])?;
                }
            }
        }
        self.commit = store.replace(self.commit.clone(), vec![rows.finish()?, skips.finish()?])?;
        self.changed = false;
        Ok(())
    }
}
