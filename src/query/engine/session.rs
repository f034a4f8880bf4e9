//! Running SQL.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use cotlake_core::{events, panics};
use cotlake_store::{Store, StoredFile};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::{TryStreamExt, future};
use rayon::prelude::*;

use super::runtime::Engine;
use super::statement::{Query, plain};
use super::{copy, functions};

/// The target size of a batch of the widest rows, at which pooling is fastest. Smaller batches add overhead
/// per batch, and larger ones do not fit the CPU cache.
const BATCH_BYTES: usize = 2 << 20;
const MOST_BATCH_ROWS: usize = 8192;
/// The least memory for each partition. Smaller shares of the pool leave no room to spill.
const PARTITION_BYTES: usize = 128 << 20;

/// The values of `$name` parameters.
pub type Parameters = BTreeMap<String, f64>;

/// The committed files behind a table.
pub(super) struct StoreTable {
    pub provider: Arc<dyn TableProvider>,
    pub store: Store,
    pub files: Vec<StoredFile>,
}

/// A set of tables to query.
pub struct Session<'a> {
    pub(super) engine: &'a Engine,
    pub(super) context: SessionContext,
    /// The length of the longest list of floats in any table.
    pub(super) list_length: usize,
    /// The fingerprints of the stores' tokenizers.
    pub(super) tokenizers: BTreeSet<String>,
    /// The tables that cotlake registered, as opposed to those that a user's statement created.
    pub(super) given: HashMap<TableReference, Arc<dyn TableProvider>>,
    /// Every store table that was ever registered. Replaced tables stay here because a view may still read
    /// them.
    pub(super) listed: Vec<StoreTable>,
    /// The external files that are registered as tables. Unlike a store's files, they have no checksum.
    pub(super) attached: Vec<(Arc<dyn TableProvider>, PathBuf)>,
}

/// The tables that a plan scans.
fn scanned(plan: &LogicalPlan) -> Result<Vec<Arc<dyn TableProvider>>> {
    let mut tables = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.extend(source_as_provider(&scan.source));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(tables)
}

impl<'a> Session<'a> {
    /// A session with no tables yet.
    pub fn new(engine: &'a Engine) -> Self {
        let config = SessionConfig::new().with_information_schema(true);
        let partitions = engine.memory_limit.map_or(usize::MAX, |limit| limit / PARTITION_BYTES);
        let partitions = partitions.clamp(1, config.target_partitions());
        // What each sort sets aside for spilling would by itself be more than a small pool.
        let reserve = config.options().execution.sort_spill_reservation_bytes;
        let reserve = engine.memory_limit.map_or(reserve, |limit| reserve.min(limit / 16));
        let mut config = config.with_target_partitions(partitions).with_sort_spill_reservation_bytes(reserve);
        if let Some(cluster) = &engine.cluster {
            config = cluster.adapt(config);
        }
        let context = SessionContext::new_with_config_rt(config, engine.environment.clone());
        functions::register(&context);
        Self {
            engine,
            context,
            list_length: 1,
            tokenizers: BTreeSet::new(),
            given: HashMap::new(),
            listed: vec![],
            attached: vec![],
        }
    }

    /// The stores' tables that a plan reads, also through views.
    fn read_by(&self, plan: &LogicalPlan) -> Result<Vec<&StoreTable>> {
        let scanned = scanned(plan)?;
        let is_read = |listed: &&StoreTable| scanned.iter().any(|own| Arc::ptr_eq(&listed.provider, own));
        Ok(self.listed.iter().filter(is_read).collect())
    }

    /// Chooses the rows per batch from the plan's widest column. At DataFusion's default, a batch of logits
    /// would take 5 GB.
    fn batch_rows(&self, plan: &LogicalPlan) -> Result<usize> {
        let mut widest = 1;
        plan.apply_with_subqueries(|node| {
            for field in node.schema().fields() {
                widest = widest.max(match field.data_type() {
                    DataType::FixedSizeList(_, length) => *length as usize * size_of::<f32>(),
                    DataType::List(_) if matches!(field.name().as_str(), "mean" | "last") => {
                        self.list_length * size_of::<f32>()
                    }
                    _ => 1,
                });
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let bytes = self.engine.memory_limit.map_or(BATCH_BYTES, |limit| BATCH_BYTES.min(limit / 512));
        Ok((bytes / widest).clamp(1, MOST_BATCH_ROWS))
    }

    /// Runs a statement and hands its batches to `each`; the first is empty, and gives the columns.
    pub fn run(
        &self,
        query: Query,
        parameters: &Parameters,
        mut each: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.execute(query, parameters, &mut each)
    }

    /// A SELECT's rows as one batch.
    pub fn batch(&self, sql: &str) -> Result<RecordBatch> {
        let mut batches = Vec::new();
        self.run(Query::select(sql)?, &Parameters::new(), |batch| {
            batches.push(batch);
            Ok(())
        })?;
        Ok(concat_batches(batches[0].schema_ref(), &batches)?)
    }

    /// Makes a scan of one file give its rows in their order.
    pub(crate) fn in_order(self) -> Self {
        self.context.state_ref().write().config_mut().options_mut().execution.target_partitions = 1;
        self
    }

    /// This must not be generic. Each calling crate would then compile DataFusion's planner, which takes minutes.
    fn execute(
        &self,
        query: Query,
        parameters: &Parameters,
        each: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let mut tables = Vec::new();
        let work = async {
            let mut plan = self.context.state().statement_to_plan(query.0).await.map_err(plain)?;
            tables = scanned(&plan)?;
            copy::refuse_changes(&plan)?;
            plan = copy::with_guarded_csv(plan)?;
            let mut values = Vec::new();
            for name in plan.get_parameter_names().map_err(plain)? {
                let name = name.trim_start_matches('$');
                let Some(&value) = parameters.get(name) else { bail!("the parameter ${name} has no value") };
                values.push((name.to_owned(), ScalarValue::from(value)));
            }
            if !values.is_empty() {
                plan = plan.with_param_values(values).map_err(plain)?;
            }
            let rows = self.batch_rows(&plan)?.to_string();
            let state = self.context.state_ref();
            state.write().config_mut().options_mut().set("datafusion.execution.batch_size", &rows)?;
            let mut read = self.read_by(&plan)?;
            for StoreTable { store, files, .. } in &read {
                self.engine.verify(store, files.iter().filter(|file| !store.is_large_and_untouched(file)))?;
            }
            let planned = async {
                let frame = self.context.execute_logical_plan(plan).await.map_err(plain)?;
                read.extend(self.read_by(frame.logical_plan())?);
                let is_query = !matches!(
                    frame.logical_plan(),
                    LogicalPlan::Copy(_) | LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)
                );
                match &self.engine.cluster {
                    Some(cluster) if is_query && !self.read_by(frame.logical_plan())?.is_empty() => {
                        cluster.execute(frame).await
                    }
                    _ => frame.execute_stream().await.map_err(plain),
                }
            };
            let planned = planned.await;
            // The planner treats a file that has just been deleted as empty, so sizes are checked after
            // planning.
            for StoreTable { store, files, .. } in read {
                files.par_iter().try_for_each(|file| store.verify_size(file))?;
            }
            let mut batches = planned?;
            each(RecordBatch::new_empty(batches.schema()))?;
            while let Some(batch) = batches.try_next().await.map_err(plain)? {
                self.engine.events().check_cancelled()?;
                each(batch)?;
            }
            Ok(())
        };
        let cancelled = async {
            loop {
                tokio::time::sleep(events::POLL).await;
                self.engine.events().check_cancelled()?;
            }
        };
        let first = async { future::select(pin!(work), pin!(cancelled)).await.factor_first().0 };
        let outcome = panics::caught(|| self.engine.threads.block_on(first));
        outcome.with_context(|| {
            // Only attached files are read without a checksum, so they are the likely cause of a panic.
            let read =
                self.attached.iter().filter(|(table, _)| tables.iter().any(|own| Arc::ptr_eq(table, own)));
            let suspects = read.map(|(_, path)| format!("; is {} damaged?", path.display()));
            format!("the query broke off{}", String::from_iter(suspects))
        })?
    }
}
