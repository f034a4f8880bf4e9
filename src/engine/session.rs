//! Running SQL.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;

use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion::sql::sqlparser::{ast, dialect::GenericDialect};
use futures::{TryStreamExt, future};
use rayon::prelude::*;

use super::tables::Listed;
use super::{Engine, copy, functions};
use crate::store::{Replaced, Table};
use crate::{interrupt, panics};

/// The size that a batch of the widest rows should have. Smaller ones pay more for each batch, and larger
/// ones leave the processor's cache: pooling is fastest here.
const BATCH_BYTES: usize = 2 << 20;
const MOST_BATCH_ROWS: usize = 8192;
/// The least memory for each partition. Smaller shares of the pool leave no room to spill.
const PARTITION_BYTES: usize = 128 << 20;

/// The values of `$name` parameters.
pub type Parameters = BTreeMap<String, f64>;

/// One parsed statement.
pub struct Query(Statement);

impl Query {
    /// The statements in a text.
    pub fn parse_all(sql: &str) -> Result<Vec<Self>> {
        Ok(DFParser::parse_sql(sql).map_err(plain)?.into_iter().map(Self).collect())
    }

    /// Whether a text ends with a semicolon that is in no quote or comment.
    pub fn is_ended(sql: &str) -> bool {
        let tokens = Tokenizer::new(&GenericDialect {}, sql).tokenize().unwrap_or_default();
        tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_))) == Some(&Token::SemiColon)
    }

    /// The words and the quoted texts in a statement, in lower case, without its comments.
    pub fn words(sql: &str) -> Vec<String> {
        let word = |token| match token {
            Token::Word(word) => Some(word.value.to_lowercase()),
            Token::SingleQuotedString(text) => Some(text.to_lowercase()),
            _ => None,
        };
        Tokenizer::new(&GenericDialect {}, sql)
            .tokenize()
            .unwrap_or_default()
            .into_iter()
            .filter_map(word)
            .collect()
    }

    /// The one SELECT that a text must hold.
    pub fn select(sql: &str) -> Result<Self> {
        let mut all = Self::parse_all(sql)?;
        let is_select = |query: &Self| matches!(&query.0, Statement::Statement(inner) if matches!(**inner, ast::Statement::Query(_)));
        all.pop().filter(|only| all.is_empty() && is_select(only)).context("it must hold exactly one SELECT")
    }

    /// The store tables that it names, each with the name that its store is attached under.
    pub fn tables(&self) -> Result<Vec<(Option<String>, Table)>> {
        let known = |name: TableReference| {
            let table = Table::ALL.into_iter().find(|table| table.name() == name.table())?;
            Some((name.schema().filter(|schema| *schema != "public").map(str::to_owned), table))
        };
        Ok(resolve_table_references(&self.0, true).map_err(plain)?.0.into_iter().filter_map(known).collect())
    }
}

/// DataFusion's error without its wrappers and its advice to report a bug.
pub(super) fn plain(error: DataFusionError) -> anyhow::Error {
    let mut causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    if let Some(object_store::Error::NotFound { path, .. }) = causes.find_map(|cause| cause.downcast_ref()) {
        return Replaced(path.into()).into();
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => {
            anyhow::anyhow!("the query needs more memory; raise --memory-limit")
        }
        root => anyhow::anyhow!("{}", root.strip_backtrace()),
    }
}

/// A set of tables to query.
pub struct Session<'a> {
    pub(super) engine: &'a Engine,
    pub(super) context: SessionContext,
    /// The length of the longest list of floats in any table.
    pub(super) list_length: usize,
    /// The tables that were not made by a statement.
    pub(super) given: HashMap<TableReference, Arc<dyn TableProvider>>,
    /// Those of earlier additions too, which a view may still read.
    pub(super) listed: Vec<Listed>,
    /// The files that are tables but have no checksum.
    pub(super) attached: Vec<PathBuf>,
}

impl Engine {
    /// A session with no tables yet.
    pub fn session(&self) -> Session<'_> {
        let config = SessionConfig::new().with_information_schema(true);
        let partitions = self.memory_limit.map_or(usize::MAX, |limit| limit / PARTITION_BYTES);
        let partitions = partitions.clamp(1, config.target_partitions());
        // What each sort sets aside for spilling would by itself be more than a small pool.
        let reserve = config.options().execution.sort_spill_reservation_bytes;
        let reserve = self.memory_limit.map_or(reserve, |limit| reserve.min(limit / 16));
        let mut config = config.with_target_partitions(partitions).with_sort_spill_reservation_bytes(reserve);
        if let Some(cluster) = &self.cluster {
            config = cluster.adapt(config);
        }
        let context = SessionContext::new_with_config_rt(config, self.environment.clone());
        functions::register(&context);
        Session {
            engine: self,
            context,
            list_length: 1,
            given: HashMap::new(),
            listed: Vec::new(),
            attached: Vec::new(),
        }
    }
}

impl Session<'_> {
    /// The rows in a batch. DataFusion's default would make one of logits 5 GB.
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
        let work = async {
            let mut plan = self.context.state().statement_to_plan(query.0).await.map_err(plain)?;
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
            self.context
                .state_ref()
                .write()
                .config_mut()
                .options_mut()
                .set("datafusion.execution.batch_size", &rows)?;
            let mut read = self.read_by(&plan)?;
            for Listed { store, files, .. } in &read {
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
            // The planner takes a file that has just gone for one with no rows, so this must come after it.
            for Listed { store, files, .. } in read {
                files.par_iter().try_for_each(|file| store.verify_size(file))?;
            }
            let mut batches = planned?;
            each(RecordBatch::new_empty(batches.schema()))?;
            while let Some(batch) = batches.try_next().await.map_err(plain)? {
                interrupt::check()?;
                each(batch)?;
            }
            Ok(())
        };
        let cancelled = async {
            loop {
                tokio::time::sleep(interrupt::POLL).await;
                interrupt::check()?;
            }
        };
        let first = async { future::select(pin!(work), pin!(cancelled)).await.factor_first().0 };
        panics::caught(|| self.engine.threads.block_on(first)).with_context(|| {
            let suspects = self.attached.iter().map(|path| format!("; is {} damaged?", path.display()));
            format!("the query broke off{}", String::from_iter(suspects))
        })?
    }
}
