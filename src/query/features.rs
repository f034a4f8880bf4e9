//! Keeping a store's derived tables current, and reading scores from them.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use cotlake_store::{Store, StoredFile, Table, TableWriter};
use datafusion::arrow::compute::{concat_batches, sort_to_indices, take_arrays};

use crate::derived::advantages::{self, TALLIES};
use crate::derived::cache::{DerivedCache, Group};
use crate::derived::{commitment, energies, folds, step_statistics};
use crate::engine::{Catalog, Engine, Parameters};
use crate::fit::trace_scores;
use crate::methods::score::Score;
use crate::methods::values;
use crate::methods::{Method, MethodSelection, added, catalogue, given, of_runs};
use crate::{Classified, Cut};

/// Each trace's score, where it has one. Higher means more likely right.
pub type Scores = HashMap<i64, f64>;
/// Each step's score, keyed by trace id and step index.
pub type StepScores = HashMap<(i64, i32), f64>;

#[derive(PartialEq, Eq, Hash, serde::Deserialize)]
struct Step {
    trace_id: i64,
    step: i32,
}

/// A store whose derived tables are current.
pub struct Features<'a> {
    cache: DerivedCache<'a>,
    /// The methods whose scores the store holds.
    pub methods: Vec<Method>,
    /// The groups of shards. Each lists the files that an added method may read: everything but the scores of
    /// added methods.
    groups: Vec<Group>,
    /// Each method's files in `scores` or `step_scores`.
    scores: HashMap<(Table, String), Vec<StoredFile>>,
    folds: Vec<StoredFile>,
}

impl<'a> Features<'a> {
    /// Brings the table `kinetics` up to date, and nothing else.
    pub fn terms(engine: &'a Engine, store: &'a Store) -> Result<Self> {
        let cache = DerivedCache::open(engine, store)?;
        let mut features = Self {
            groups: cache.groups()?,
            cache,
            methods: Vec::new(),
            scores: HashMap::new(),
            folds: Vec::new(),
        };
        let Method { sql, parameters, tables, .. } = &catalogue::kinetics_table()?;
        let write = |cache: &DerivedCache, group: &Group, writer: &mut TableWriter| {
            let mut batches = Vec::new();
            cache.run_by_shards(group, sql, parameters, false, |batch| {
                batches.push(batch);
                Ok(())
            })?;
            // Sorting by trace id makes the file identical however the query was partitioned.
            let rows = concat_batches(&batches[0].schema(), &batches)?;
            let order = sort_to_indices(rows.column(0), None, None)?;
            writer.write_columns(0, take_arrays(rows.columns(), &order, None)?)
        };
        features.derive(Table::Kinetics, sql, tables, |group| group.has_all_layers, write)?;
        Ok(features)
    }

    /// Adds and removes the methods that `selection` names, and brings every derived table up to date.
    pub fn all(engine: &'a Engine, store: &'a Store, selection: &MethodSelection) -> Result<Self> {
        // The derived files are listed before the methods are loaded. In the other order, the scores of a
        // method that another job is just adding would look like strays and be deleted.
        let mut features = Self::terms(engine, store)?;
        let before = added::load(store)?;
        let after = selection.applied_to(&before, engine.events())?;
        let has_all_layers = store.model().captured_layers.is_none();
        ensure!(
            has_all_layers || after.iter().all(|(name, sql)| sql.is_some() || !catalogue::is_ablation(name)),
            "the variants of kinetics go through all layers, and {} has only some; import all of them",
            store.root().display()
        );
        // The methods of runs count as added, so that no fitted score reads what was fitted on its own folds.
        let mut added = of_runs::all(store)?;
        if let Some(Method { name, .. }) = added.iter().find(|method| after.contains_key(&method.name)) {
            bail!(
                "a run of `measure` gives the method '{name}', and so does a file of your own; remove yours with --forget {name}, and add it under another name"
            );
        }
        added.extend(catalogue::parse_added(&after)?);
        // The built-in methods that read states are defined on all layers.
        added.retain(|method| {
            has_all_layers
                || after.get(&method.name) != Some(&None)
                || !method.tables.contains(&Table::Pooled)
        });
        let core = catalogue::core()?;
        features.folds = folds::current(&features.cache, &features.groups)?;
        features.derive(Table::Energies, "", &[Table::Hidden], energies::is_due, energies::write)?;
        features.derive(Table::Advantages, TALLIES, &advantages::INPUTS, |_| true, advantages::write)?;
        features.derive_commitment()?;
        let is_read = added.iter().any(|method| method.tables.contains(&Table::StepStatistics));
        let is_due = if is_read { step_statistics::is_due } else { |_: &Group| false };
        features.derive(Table::StepStatistics, "", &[Table::Hidden], is_due, step_statistics::write)?;
        features.methods = core.iter().cloned().chain(trace_scores::methods()).chain(added.clone()).collect();
        features.remove_strays(&added)?;
        features.add_core(&core)?;
        features.add_trained()?;
        // A new method is run before it is saved, because a saved method that fails would break every later
        // command. It is saved before its scores are, or another job would delete those scores as strays.
        let mut tried = HashMap::new();
        for method in added.iter().filter(|method| before.get(&method.name) != after.get(&method.name)) {
            features.for_each_group(method, |group| {
                tried.insert(method.commit(group), features.evaluate(group, method)?);
                Ok(())
            })?;
        }
        added::save(store, &before, &after)?;
        if !selection.forget.is_empty() && features.groups.iter().any(|group| group.has(Table::GivenScores)) {
            selection.forget.iter().try_for_each(|name| store.remove_run(&given::run_of(name)))?;
            // The groups may list files that are now gone.
            return Self::all(engine, store, &MethodSelection::default());
        }
        for method in &added {
            let mut files = Vec::new();
            features.for_each_group(method, |group| {
                files.extend(features.current(group, method, tried.remove(&method.commit(group)))?);
                Ok(())
            })?;
            features.scores.insert((method.table(), method.name.clone()), files);
        }
        Ok(features)
    }

    /// Brings the table `folds` up to date, and nothing else. Returns its files.
    pub(crate) fn folds(engine: &Engine, store: &Store) -> Result<Vec<StoredFile>> {
        let cache = DerivedCache::open(engine, store)?;
        folds::current(&cache, &cache.groups()?)
    }

    /// Brings `kinetics`, `statements` and `commitment` up to date, and nothing else.
    pub fn of_commitment(engine: &'a Engine, store: &'a Store) -> Result<Self> {
        let mut features = Self::terms(engine, store)?;
        features.derive_commitment()?;
        Ok(features)
    }

    fn derive_commitment(&mut self) -> Result<()> {
        let texts = [Table::Traces, Table::Steps];
        self.derive(Table::Statements, "", &texts, commitment::is_due, commitment::write_statements)?;
        let classifier @ Method { sql, tables, .. } = &commitment::classifier()?;
        self.derive(Table::Commitment, sql, tables, commitment::is_due, |cache, group, writer| {
            writer.write_rows(&commitment::classify(cache, group, classifier)?)
        })
    }

    /// The rows that `commitment` would have under `classifier`, whose thresholds may differ. Nothing is
    /// stored.
    pub fn classified(&self, classifier: &Method) -> Result<Vec<Classified>> {
        let mut steps = Vec::new();
        for group in self.groups.iter().filter(|group| commitment::is_due(group)) {
            steps.extend(commitment::classify(&self.cache, group, classifier)?);
        }
        Ok(steps)
    }

    /// Brings `table` up to date for each group that `is_due` selects. `recipe` and the files of `inputs`
    /// make up the fingerprint, and `write` is called only where the stored file is missing or stale.
    fn derive(
        &mut self,
        table: Table,
        recipe: &str,
        inputs: &[Table],
        is_due: fn(&Group) -> bool,
        write: impl Fn(&DerivedCache, &Group, &mut TableWriter) -> Result<()>,
    ) -> Result<()> {
        let Self { cache, groups, .. } = self;
        cache
            .keep_only(table, groups.iter().filter(|group| is_due(group)).map(|group| group.commit(table)))?;
        for group in groups.iter_mut().filter(|group| is_due(group)) {
            let fingerprint = group.fingerprint(recipe, inputs)?;
            let files = cache
                .current(group.commit(table), table, fingerprint, |writer| write(cache, group, writer))?;
            group.files.extend(files.into_iter().filter(|file| file.rows > 0 || table.is_basic()));
        }
        Ok(())
    }

    /// Removes the files of `scores`, `step_scores` and `states` whose group or method no longer exists.
    fn remove_strays(&mut self, added: &[Method]) -> Result<()> {
        let Self { cache, groups, methods, .. } = self;
        let names = |method: &Method| -> Vec<String> {
            let is_added = added.iter().any(|added| added.name == method.name);
            let due = groups.iter().filter(|group| is_added || applies(group, method));
            if method.per_trace {
                due.map(|group| method.commit(group)).collect()
            } else {
                vec![method.commit(&Group::whole(&[]))]
            }
        };
        for table in [Table::Scores, Table::StepScores] {
            cache
                .keep_only(table, methods.iter().filter(|method| method.table() == table).flat_map(names))?;
        }
        let with_states = groups.iter().filter(|group| group.has(Table::Spectra));
        cache.keep_only(Table::States, with_states.map(|group| group.commit(Table::States)))
    }

    /// Records new score files under their groups and methods. `made` has a list of (method, file) for each
    /// group.
    fn record_files(&mut self, made: Vec<Vec<(String, StoredFile)>>) {
        for (group, made) in self.groups.iter_mut().zip(made) {
            for (method, file) in made {
                self.scores.entry((file.table, method)).or_default().push(file.clone());
                group.files.push(file);
            }
        }
    }

    fn add_core(&mut self, core: &[Method]) -> Result<()> {
        let of_group = |group: &Group| {
            let mut made = Vec::new();
            for method in core.iter().filter(|method| applies(group, method)) {
                let files = self.current(group, method, None)?;
                made.extend(files.into_iter().map(|file| (method.name.clone(), file)));
            }
            Ok(made)
        };
        let made = self.groups.iter().map(of_group).collect::<Result<_>>()?;
        self.record_files(made);
        Ok(())
    }

    fn add_trained(&mut self) -> Result<()> {
        let mut made = Vec::new();
        for groups in self.groups.chunk_by(|a, b| a.dataset == b.dataset) {
            made.extend(trace_scores::update(&self.cache, groups)?);
        }
        self.record_files(made);
        Ok(())
    }

    /// The number of files that had to be computed.
    pub fn computed(&self) -> usize {
        self.cache.computed.get()
    }

    fn for_each_group(&self, method: &Method, mut visit: impl FnMut(&Group) -> Result<()>) -> Result<()> {
        let mut with_folds = |group: &Group| match method.tables.contains(&Table::Folds) {
            true => visit(&group.with(&self.folds)),
            false => visit(group),
        };
        if method.per_trace {
            self.groups.iter().try_for_each(with_folds)
        } else {
            with_folds(&Group::whole(&self.groups))
        }
    }

    /// A method's files for a group, rewritten if stale. `known` holds the scores if they were just computed.
    fn current(&self, group: &Group, method: &Method, known: Option<Vec<Score>>) -> Result<Vec<StoredFile>> {
        let fingerprint = group.fingerprint((&method.sql, &method.parameters), &method.tables)?;
        self.cache.current(method.commit(group), method.table(), fingerprint, |writer| {
            let scores = known.map_or_else(|| self.evaluate(group, method), Ok)?;
            writer.write_columns(0, values::columns(method, &scores))
        })
    }

    /// Runs a method's SQL on a group. The values are negated where needed so that higher is better.
    fn evaluate(&self, group: &Group, method: &Method) -> Result<Vec<Score>> {
        let mut scores = Vec::new();
        let outcome = match method.compute {
            Some(compute) => compute(&self.cache.catalog(group), &method.sql).map(|all| scores = all),
            None => {
                self.cache.run_by_shards(group, &method.sql, &method.parameters, method.by_shard, |batch| {
                    values::read(&batch, method.per_step).map(|more| scores.extend(more))
                })
            }
        };
        outcome
            .and_then(|()| values::validate(method, scores))
            .with_context(|| format!("the method '{}'", method.name))
    }

    /// Calls `visit` on each of a method's values. They are read from the stored files, unless `parameters`
    /// changes the method: then they are computed and not stored.
    fn each_value(
        &self,
        method: &Method,
        parameters: &Parameters,
        mut visit: impl FnMut(&Score, f64),
    ) -> Result<()> {
        let mut add = |scores: Vec<Score>| {
            let known = scores.iter().filter_map(|score| Some((score, score.value?)));
            known.for_each(|(score, value)| visit(score, value));
        };
        let changed = method.with(parameters);
        if changed.parameters != method.parameters {
            return self.for_each_group(method, |group| self.evaluate(group, &changed).map(&mut add));
        }
        let files = self.scores.get(&(method.table(), method.name.clone())).cloned().unwrap_or_default();
        let query = if method.per_step {
            "SELECT trace_id, step, run, value FROM step_scores"
        } else {
            "SELECT trace_id, value FROM scores"
        };
        let catalog = self.cache.catalog_of(files);
        catalog.run(query, &Parameters::new(), |batch| values::read(&batch, method.per_step).map(&mut add))
    }

    /// The scores of a method for traces.
    pub fn scores(&self, method: &Method, parameters: &Parameters) -> Result<Scores> {
        let mut scores = Scores::new();
        self.each_value(method, parameters, |score, value| scores.extend([(score.trace_id, value)]))?;
        Ok(scores)
    }

    /// The scores of a method for steps, by run. A method for traces has only the step 0.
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

    /// The scores of what comes before a cut, for the traces that go on after it. A method for steps gives their mean.
    pub fn prefix_scores(&self, method: &Method, parameters: &Parameters, cut: Cut) -> Result<Scores> {
        let (method, mut scores) = (method.with(parameters), Vec::new());
        let outcome = self.for_each_group(&method, |group| {
            self.cache.by_shards(
                group,
                method.by_shard,
                |catalog, each| cut.run(catalog, &method, each),
                |batch| values::read(&batch, method.per_step).map(|more| scores.extend(more)),
            )
        });
        let scores = outcome
            .and_then(|()| values::validate(&method, scores))
            .with_context(|| format!("the method '{}', on the beginnings of the traces", method.name))?;
        let mean = |own: &[Score]| {
            let known = Vec::from_iter(own.iter().filter_map(|score| score.value));
            (!known.is_empty()).then(|| (own[0].trace_id, known.iter().sum::<f64>() / known.len() as f64))
        };
        Ok(scores.chunk_by(|a, b| a.trace_id == b.trace_id).filter_map(mean).collect())
    }

    /// Runs a method, and stores nothing. A method for steps gives the value of each trace's last step.
    pub fn last_scores(&self, method: &Method) -> Result<Scores> {
        let scores = self.evaluate(&Group::whole(&self.groups), method)?;
        let query = "SELECT trace_id, max(step) AS step FROM steps WHERE tokens > 0 GROUP BY trace_id";
        let last = HashSet::<Step>::from_iter(self.catalog().rows(query)?);
        let is_last = |&&Score { trace_id, step, .. }: &&Score| {
            !method.per_step || last.contains(&Step { trace_id, step })
        };
        Ok(scores.iter().filter(is_last).filter_map(|score| Some((score.trace_id, score.value?))).collect())
    }

    /// A catalog of the store's tables, without the scores of added methods.
    pub fn catalog(&self) -> Catalog<'a> {
        self.cache.catalog(&Group::whole(&self.groups))
    }
}

/// Whether a built-in method gets a file for a group. It gets none if the group lacks an optional table that
/// the method reads, or if the method reads `pooled` and only some layers were captured.
fn applies(group: &Group, method: &Method) -> bool {
    if method.is_fitted_by_query() {
        trace_scores::applies(group, method)
    } else {
        (group.has_all_layers || !method.tables.contains(&Table::Pooled))
            && method.tables.iter().all(|&table| table.is_basic() || group.has(table))
    }
}
