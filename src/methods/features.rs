//! Keeping a store's derived tables current, and reading scores from them.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use serde::de::DeserializeOwned;

use super::catalogue::{self, Added};
use super::{Choice, Method};
use crate::engine::{Engine, Parameters, Query};
use crate::math::hash;
use crate::store::{Commit, Derived, Staging, Store, StoredFile, Table, TableWriter, identity, rows};

/// Raised whenever a SQL function's result changes, so that all features are computed again.
const FUNCTIONS_VERSION: u32 = 1;
/// Shards are scored in groups whose reasoning means stay under this, since joins do not spill.
const GROUP_BYTES: usize = 128 << 20;
/// How many times a group's means must fit a memory limit: aggregates copy and widen them.
const WORKING_COPIES: usize = 32;
const GROUP_TRACES: usize = 1 << 15;
/// The `run` of a method with the parameters that its file declares.
const RUN: &str = "default";

/// Each trace's score, where it has one. Higher means more likely right.
pub type Scores = HashMap<i64, f64>;

/// Shards that are scored together, and what has been derived from them.
struct Group {
    name: String,
    files: Vec<StoredFile>,
}

/// A store whose derived tables are current.
pub struct Features<'a> {
    engine: &'a Engine,
    store: &'a Store,
    /// The methods whose scores it holds.
    pub methods: Vec<Method>,
    /// The number of files that had to be computed.
    pub computed: Cell<usize>,
    /// With `kinetics` and the core methods' scores: what other methods may read.
    groups: Vec<Group>,
    /// Each method's files in `scores`.
    scores: HashMap<String, Vec<StoredFile>>,
    stored: HashMap<String, Commit<Derived>>,
    staging: OnceCell<Staging>,
    verified: RefCell<HashSet<String>>,
}

fn groups(store: &Store, memory_limit: Option<usize>) -> Result<Vec<Group>> {
    let model = store.model();
    let bytes = memory_limit.map_or(GROUP_BYTES, |limit| GROUP_BYTES.min(limit / WORKING_COPIES));
    let most = (bytes / (model.layers * model.width * size_of::<f32>())).min(GROUP_TRACES);
    let mut groups: Vec<Group> = Vec::new();
    let (mut dataset, mut traces) = (None, 0);
    for shard in store.shards()? {
        traces += shard.rows(Table::Traces);
        match groups.last_mut() {
            Some(group) if dataset.as_ref() == Some(&shard.content.dataset) && traces <= most => {
                group.files.extend(shard.files)
            }
            _ => {
                traces = shard.rows(Table::Traces);
                groups.push(Group { name: shard.name, files: shard.files });
            }
        }
        dataset = Some(shard.content.dataset);
    }
    Ok(groups)
}

fn commit_name(group: &Group, method: &Method, table: Table) -> String {
    match table {
        Table::Scores => format!("{}-{}", group.name, identity::file_stem(&method.name)),
        _ => format!("{}-{}", group.name, table.name()),
    }
}

impl<'a> Features<'a> {
    /// Brings the table `kinetics` up to date, and nothing else.
    pub fn terms(engine: &'a Engine, store: &'a Store) -> Result<Self> {
        let mut features = Self {
            engine,
            store,
            methods: Vec::new(),
            computed: Cell::new(0),
            groups: Vec::new(),
            scores: HashMap::new(),
            stored: store.derived()?.into_iter().map(|commit| (commit.name.clone(), commit)).collect(),
            staging: OnceCell::new(),
            verified: RefCell::default(),
        };
        let (method, mut groups) = (catalogue::kinetics_table()?, groups(store, engine.memory_limit)?);
        features.remove_others(
            Table::Kinetics,
            groups.iter().map(|group| commit_name(group, &method, Table::Kinetics)),
        )?;
        for group in &mut groups {
            let files = features.current(group, &method, Table::Kinetics)?;
            group.files.extend(files);
        }
        Ok(Self { groups, ..features })
    }

    /// Brings every derived table up to date, after changing the store's methods as chosen.
    pub fn all(engine: &'a Engine, store: &'a Store, choice: &Choice) -> Result<Self> {
        let before = Added::load(store)?;
        let after = before.with(choice)?;
        let (core, added) = (catalogue::core()?, after.methods()?);
        let mut features = Self::terms(engine, store)?;
        let mut groups = std::mem::take(&mut features.groups);
        let names = |method: &Method| -> Vec<String> {
            let name = |group: &Group| commit_name(group, method, Table::Scores);
            if method.per_trace { groups.iter().map(name).collect() } else { vec![name(&whole(&[]))] }
        };
        features.remove_others(Table::Scores, core.iter().chain(&added).flat_map(names))?;
        for group in &mut groups {
            let mut made = Vec::new();
            for method in &core {
                let files = features.current(group, method, Table::Scores)?;
                features.scores.entry(method.name.clone()).or_default().extend(files.clone());
                made.extend(files);
            }
            group.files.extend(made);
        }
        features.groups = groups;
        for method in &added {
            let mut files = Vec::new();
            features.in_scope(method, |group| {
                features.current(group, method, Table::Scores).map(|made| files.extend(made))
            })?;
            features.scores.insert(method.name.clone(), files);
        }
        // Only now: a method that fails must not stay in the store and fail every later command.
        if after != before {
            after.save(store)?;
        }
        features.methods = core.into_iter().chain(added).collect();
        Ok(features)
    }

    fn in_scope(&self, method: &Method, mut visit: impl FnMut(&Group) -> Result<()>) -> Result<()> {
        if method.per_trace { self.groups.iter().try_for_each(visit) } else { visit(&whole(&self.groups)) }
    }

    /// Removes the results in a table that no group and method account for.
    fn remove_others(&mut self, table: Table, names: impl Iterator<Item = String>) -> Result<()> {
        let names: HashSet<String> = names.collect();
        let other = |name: &String, commit: &mut Commit<Derived>| {
            !names.contains(name) && commit.files.iter().all(|file| file.table == table)
        };
        self.stored.extract_if(other).try_for_each(|(_, commit)| self.store.remove(&commit))
    }

    /// A method's files for a group, computed unless those in the store have the same fingerprint.
    fn current(&self, group: &Group, method: &Method, table: Table) -> Result<Vec<StoredFile>> {
        let name = commit_name(group, method, table);
        let inputs: Vec<&str> = group
            .files
            .iter()
            .filter(|file| method.tables.contains(&file.table))
            .map(|file| file.checksum.as_str())
            .collect();
        let fingerprint = hash::fingerprint(serde_json::to_vec(&(
            FUNCTIONS_VERSION,
            &method.sql,
            &method.parameters,
            inputs,
        ))?);
        let whole =
            |commit: &&Commit<Derived>| commit.files.iter().all(|file| self.store.verify_size(file).is_ok());
        if let Some(commit) =
            self.stored.get(&name).filter(|commit| commit.content.fingerprint == fingerprint).filter(whole)
        {
            return Ok(commit.files.clone());
        }
        let staging = match self.staging.get() {
            Some(staging) => staging,
            None => self.store.staging().map(|staging| self.staging.get_or_init(|| staging))?,
        };
        let mut writer = TableWriter::new(self.store, staging, table)?;
        if table == Table::Scores {
            let (ids, values): (Vec<i64>, Vec<Option<f64>>) =
                self.evaluate(group, method)?.into_iter().unzip();
            let constant =
                |text: &str| Arc::new(StringArray::from_iter_values(std::iter::repeat_n(text, ids.len())));
            let (method, run) = (constant(&method.name), constant(RUN));
            writer.write_columns(
                0,
                vec![Arc::new(Int64Array::from(ids)), method, run, Arc::new(Float64Array::from(values))],
            )?;
        } else {
            self.run(&group.files, &method.sql, &method.parameters, |batch| {
                writer.write_columns(0, batch.columns().to_vec())
            })?;
        }
        self.computed.set(self.computed.get() + 1);
        let commit = Commit { name, content: Derived { fingerprint }, files: Vec::new() };
        Ok(self.store.replace(commit, vec![writer.finish()?])?.files)
    }

    /// Runs a query over those of the files that it names, once their checksums have been checked.
    fn run(
        &self,
        files: &[StoredFile],
        sql: &str,
        parameters: &Parameters,
        each: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let query = Query::select(sql)?;
        let tables = query.tables()?;
        let files: Vec<StoredFile> =
            files.iter().filter(|file| tables.contains(&(None, file.table))).cloned().collect();
        for file in files
            .iter()
            .filter(|file| self.verified.borrow_mut().insert(format!("{}/{}", file.table.name(), file.name)))
        {
            self.store.verify(file)?;
        }
        let mut session = self.engine.session();
        session.add_store(None, self.store, &files)?;
        session.run(query, parameters, each)
    }

    /// A method's values for a group, by trace, turned so that higher is better.
    fn evaluate(&self, group: &Group, method: &Method) -> Result<Vec<(i64, Option<f64>)>> {
        let mut values = Vec::new();
        let sign = if method.lower_is_better == Some(true) { -1.0 } else { 1.0 };
        let outcome = self.run(&group.files, &method.sql, &method.parameters, |batch| {
            for (id, value) in pairs(&batch)? {
                if method.is_probability && value.is_some_and(|value| sign < 0.0 || !(0.0..=1.0).contains(&value)) {
                    bail!("it is declared a probability of being right, so it needs direction higher and values from 0 to 1");
                }
                values.push((id, value.filter(|value| value.is_finite()).map(|value| sign * value)));
            }
            Ok(())
        });
        let checked = outcome.and_then(|()| {
            values.sort_unstable_by_key(|&(id, _)| id);
            match values.windows(2).find(|pair| pair[0].0 == pair[1].0) {
                Some(pair) => bail!("it gives trace {} more than one row; group by trace_id", pair[0].0),
                None => Ok(values),
            }
        });
        checked.with_context(|| format!("the method '{}'", method.name))
    }

    /// A method's scores. With other parameters than its file's, they are computed and not stored.
    pub fn scores(&self, method: &Method, parameters: &Parameters) -> Result<Scores> {
        let mut scores = Scores::new();
        let mut add = |pairs: Vec<(i64, Option<f64>)>| {
            scores.extend(pairs.into_iter().filter_map(|(id, value)| Some((id, value?))));
        };
        let changed = method.with(parameters);
        if changed.parameters == method.parameters {
            let (files, query) = (
                self.scores.get(&method.name).map_or(&[][..], Vec::as_slice),
                "SELECT trace_id, value FROM scores",
            );
            self.run(files, query, &Parameters::new(), |batch| pairs(&batch).map(&mut add))?;
        } else {
            self.in_scope(method, |group| self.evaluate(group, &changed).map(&mut add))?;
        }
        Ok(scores)
    }

    /// The rows of a query over the dumped tables and `kinetics`.
    pub fn rows<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.run(&whole(&self.groups).files, sql, &Parameters::new(), |batch| {
            rows::from_batch(&batch).map(|rows| all.extend(rows))
        })?;
        Ok(all)
    }
}

/// All groups as one.
fn whole(groups: &[Group]) -> Group {
    Group { name: "all".into(), files: groups.iter().flat_map(|group| group.files.iter().cloned()).collect() }
}

/// The columns `trace_id` and `value`; beside `trace_id`, a lone column is the value by any name.
fn pairs(batch: &RecordBatch) -> Result<Vec<(i64, Option<f64>)>> {
    let ids = batch.column_by_name("trace_id").filter(|ids| ids.data_type().is_integer());
    let other = || {
        let at = batch.schema().index_of("trace_id").ok()?;
        (batch.num_columns() == 2).then(|| batch.column(1 - at))
    };
    let is_number = |values: &&ArrayRef| {
        values.data_type().is_numeric() || matches!(values.data_type(), DataType::Boolean | DataType::Null)
    };
    let values = batch.column_by_name("value").or_else(other).filter(is_number);
    let (ids, values) = ids.zip(values).context("it must return trace_id, and a number named value")?;
    let (ids, values) = (cast(ids, &DataType::Int64)?, cast(values, &DataType::Float64)?);
    ensure!(ids.null_count() == 0, "it returns a row whose trace_id is NULL");
    Ok(ids
        .as_primitive::<Int64Type>()
        .values()
        .iter()
        .copied()
        .zip(values.as_primitive::<Float64Type>())
        .collect())
}
