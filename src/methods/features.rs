//! Keeping a store's derived tables current, and reading scores from them.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result};
use datafusion::arrow::array::RecordBatch;
use serde::de::DeserializeOwned;

use super::catalogue::{self, Added};
use super::values::{self, Score};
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

/// Each trace's score, where it has one. Higher means more likely right.
pub type Scores = HashMap<i64, f64>;
/// The same for each trace and step. Higher means more likely sound.
pub type StepScores = HashMap<(i64, i32), f64>;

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
    /// Each method's files in `scores` or `step_scores`.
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
    let mut measured = HashMap::<String, Vec<StoredFile>>::new();
    for commit in store.measured()? {
        measured.entry(commit.content.shard).or_default().extend(commit.files);
    }
    for mut shard in store.shards()? {
        shard.files.extend(measured.remove(&shard.name).unwrap_or_default());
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
        Table::Kinetics => format!("{}-{}", group.name, table.name()),
        _ => format!("{}-{}", group.name, identity::file_stem(&method.name)),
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
        // A built-in method has no file where nothing was measured for it.
        let applies = |group: &Group, method: &Method| {
            let mut measured = method.tables.iter().filter(|table| table.is_measured());
            added.iter().any(|added| added.name == method.name)
                || measured.all(|table| group.files.iter().any(|file| file.table == *table))
        };
        let names = |method: &Method| -> Vec<String> {
            let name = |group: &Group| commit_name(group, method, method.table());
            if method.per_trace {
                groups.iter().filter(|group| applies(group, method)).map(name).collect()
            } else {
                vec![name(&whole(&[]))]
            }
        };
        for table in [Table::Scores, Table::StepScores] {
            let methods = core.iter().chain(&added).filter(|method| method.table() == table);
            features.remove_others(table, methods.flat_map(names))?;
        }
        for group in &mut groups {
            let mut made = Vec::new();
            for method in core.iter().filter(|method| applies(group, method)) {
                let files = features.current(group, method, method.table())?;
                features.scores.entry(method.name.clone()).or_default().extend(files.clone());
                made.extend(files);
            }
            group.files.extend(made);
        }
        features.groups = groups;
        for method in &added {
            let mut files = Vec::new();
            features.in_scope(method, |group| {
                features.current(group, method, method.table()).map(|made| files.extend(made))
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
        if table == Table::Kinetics {
            self.run(&group.files, &method.sql, &method.parameters, |batch| {
                writer.write_columns(0, batch.columns().to_vec())
            })?;
        } else {
            writer.write_columns(0, values::columns(method, &self.evaluate(group, method)?))?;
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

    /// A method's values for a group, turned so that higher is better.
    fn evaluate(&self, group: &Group, method: &Method) -> Result<Vec<Score>> {
        let mut scores = Vec::new();
        let outcome = self.run(&group.files, &method.sql, &method.parameters, |batch| {
            values::read(&batch, method.per_step).map(|more| scores.extend(more))
        });
        outcome
            .and_then(|()| values::settle(method, scores))
            .with_context(|| format!("the method '{}'", method.name))
    }

    /// Visits a method's values. With other parameters than its file's, they are computed and not stored.
    fn each_value(
        &self,
        method: &Method,
        parameters: &Parameters,
        mut visit: impl FnMut(&Score, f64),
    ) -> Result<()> {
        let mut add = |scores: Vec<Score>| {
            scores
                .iter()
                .filter_map(|score| Some((score, score.value?)))
                .for_each(|(score, value)| visit(score, value));
        };
        let changed = method.with(parameters);
        if changed.parameters != method.parameters {
            return self.in_scope(method, |group| self.evaluate(group, &changed).map(&mut add));
        }
        let files = self.scores.get(&method.name).map_or(&[][..], Vec::as_slice);
        let query = if method.per_step {
            "SELECT trace_id, step, run, value FROM step_scores"
        } else {
            "SELECT trace_id, value FROM scores"
        };
        self.run(files, query, &Parameters::new(), |batch| {
            values::read(&batch, method.per_step).map(&mut add)
        })
    }

    /// The scores of a method for traces.
    pub fn scores(&self, method: &Method, parameters: &Parameters) -> Result<Scores> {
        let mut scores = Scores::new();
        self.each_value(method, parameters, |score, value| scores.extend([(score.trace_id, value)]))?;
        Ok(scores)
    }

    /// The scores of a method for steps, by run.
    pub fn step_scores(
        &self,
        method: &Method,
        parameters: &Parameters,
    ) -> Result<BTreeMap<String, StepScores>> {
        let mut runs = BTreeMap::<String, StepScores>::new();
        self.each_value(method, parameters, |score, value| {
            runs.entry(score.run().to_owned()).or_default().insert((score.trace_id, score.step), value);
        })?;
        Ok(runs)
    }

    /// The rows of a query over the store's tables.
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
