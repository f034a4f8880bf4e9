//! Hidden states as a matrix, with a row of facts for each of its rows.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use cotlake_core::{Events, count, hash};
use cotlake_store::{Commit, Shard, Store, Table};
use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::{Int32Type, Int64Type};
use serde::Deserialize;

use crate::Features;
use crate::engine::{Engine, Parameters, Query, Session, Vector, Vectors};

/// Up to this many traces are named in a query, so that no others' states are read.
const MOST_NAMED: usize = 256;
/// The columns of `traces` that a filter of steps or tokens may use.
const OF_TRACE: &str = "t.id, t.dataset, t.question_id, t.sample, t.generator, t.question, t.gold, t.answer, t.correct, \
    t.truncated, t.at_budget, t.fields";

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
enum Unit {
    #[default]
    Traces,
    Steps,
    Tokens,
}

/// Which states to read.
#[derive(Clone, Debug, clap::Args)]
pub struct StateSelection {
    /// A layer; a negative one counts from the end
    #[arg(long, required = true, allow_negative_numbers = true)]
    layer: Vec<i64>,
    /// What a row is
    #[arg(long, value_enum, default_value_t)]
    unit: Unit,
    /// The part of a trace [default: the reasoning of a trace, and all tokens of the response]
    #[arg(long, value_parser = ["prompt", "reasoning", "answer"])]
    segment: Option<String>,
    /// The state of a trace or a step: its tokens' mean, or its last token's [default: mean]
    #[arg(long, value_parser = ["mean", "last"])]
    pooling: Option<String>,
    /// A SQL condition on the rows
    #[arg(long = "where")]
    condition: Option<String>,
}

impl StateSelection {
    fn segment(&self) -> &str {
        self.segment.as_deref().unwrap_or("reasoning")
    }

    /// The query of the rows. Its first two columns are the trace's id and the row's number within the trace.
    fn rows_query(&self) -> Result<String> {
        let joined = "JOIN traces t ON t.trace_id = x.trace_id JOIN folds f ON f.trace_id = x.trace_id";
        let (columns, rows) = match self.unit {
            Unit::Traces => {
                let tokens = match self.segment() {
                    "prompt" => "prompt_tokens",
                    "reasoning" => "reasoning_tokens",
                    _ => "response_tokens - reasoning_tokens",
                };
                let rows = format!(
                    "SELECT t.*, fold FROM traces t JOIN folds f ON f.trace_id = t.trace_id WHERE skipped IS NULL AND {tokens} > 0"
                );
                ("CAST(0 AS INT) AS number", rows)
            }
            Unit::Steps => {
                ensure!(self.segment() == "reasoning", "steps lie in the reasoning; leave out the segment");
                (
                    "step, faulty, category",
                    format!(
                        "SELECT x.* EXCEPT (fields), x.fields AS step_fields, {OF_TRACE}, fold FROM steps x {joined} WHERE x.tokens > 0"
                    ),
                )
            }
            Unit::Tokens => {
                ensure!(self.pooling.is_none(), "a token has only its own state; leave out the pooling");
                let segment = self.segment.as_ref().map_or("<> 'prompt'".into(), |own| format!("= '{own}'"));
                let rows =
                    format!("SELECT x.*, {OF_TRACE}, fold FROM tokens x {joined} WHERE segment {segment}");
                ("position, segment, step, token_id, text", rows)
            }
        };
        // The line break ends any comment at the end of the user's condition.
        let condition = self.condition.as_deref().unwrap_or("true");
        Ok(format!(
            "SELECT trace_id, {columns}, id, dataset, question_id, correct, fold FROM ({rows}) AS items WHERE ({condition}\n)"
        ))
    }

    /// The table of the states, and the query of their keys, layers and values up to its last condition.
    fn states_query(&self) -> (Table, String) {
        let state = self.pooling.as_deref().unwrap_or("mean");
        match self.unit {
            Unit::Traces => {
                let rows = format!("segment = '{}' AND step IS NULL", self.segment());
                (
                    Table::Pooled,
                    format!("SELECT trace_id, CAST(0 AS INT), layer, {state} FROM pooled WHERE {rows} AND"),
                )
            }
            Unit::Steps => (
                Table::Pooled,
                format!("SELECT trace_id, step, layer, {state} FROM pooled WHERE step IS NOT NULL AND"),
            ),
            Unit::Tokens => {
                (Table::Hidden, "SELECT trace_id, position, layer, state FROM hidden WHERE".into())
            }
        }
    }

    fn layers(&self, store: &Store) -> Result<Vec<usize>> {
        let (model, present) = (store.model(), store.model().present_layers());
        ensure!(!present.is_empty(), "{} holds no hidden states", store.root().display());
        let resolve = |&layer: &i64| {
            let own = usize::try_from(if layer < 0 { layer + model.layers as i64 } else { layer }).ok();
            own.filter(|own| present.contains(own)).with_context(|| match &model.captured_layers {
                Some(some) => format!("the store has no layer {layer}; it has {some:?}"),
                None => format!("the store has no layer {layer}; it has 0 to {}", model.layers - 1),
            })
        };
        self.layer.iter().map(resolve).collect()
    }
}

#[derive(Deserialize)]
struct Asked {
    trace_id: i64,
    question_id: String,
}

/// The rows of a selection, whose states can be read all at once or some at a time.
pub struct States {
    /// What each row is. Rows are in the store's order: by data set, by the hash of the question, and then by trace.
    pub rows: RecordBatch,
    /// The layers, each of which has `width` values in a row of the matrix.
    pub layers: Vec<usize>,
    /// The length of one state.
    pub width: usize,
    /// Each row's shard, trace id and number within its trace.
    keys: Vec<(usize, i64, i32)>,
    shards: Vec<Commit<Shard>>,
    selection: StateSelection,
    engine: Engine,
    store: Store,
}

fn list(numbers: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(numbers.into_iter().map(|number| number.to_string())).join(", ")
}

impl States {
    /// Finds the rows. No state is read yet.
    pub fn select(engine: Engine, store: Store, selection: StateSelection) -> Result<Self> {
        let (layers, shards) = (selection.layers(&store)?, store.shards()?);
        let mut session = Session::new(&engine);
        session.add_store(
            None,
            &store,
            &[store.captured_files()?, Features::folds(&engine, &store)?].concat(),
        )?;
        let rows = session.batch(&selection.rows_query()?).context("cannot select the rows")?;
        drop(session);

        let mut places = HashMap::new();
        for (index, shard) in shards.iter().enumerate() {
            let traces: Vec<Asked> =
                store.read_columns(shard, Table::Traces, Some(&["trace_id", "question_id"]))?;
            places.extend(traces.iter().map(|own| (own.trace_id, (index, hash::of_text(&own.question_id)))));
        }
        let (ids, numbers) =
            (rows.column(0).as_primitive::<Int64Type>(), rows.column(1).as_primitive::<Int32Type>());
        // A shard that another job has added since the listing has no place, so its rows are left out.
        let keyed = (0..ids.len()).filter_map(|row| {
            Some((*places.get(&ids.value(row))?, ids.value(row), numbers.value(row), row as u32))
        });
        let mut keyed = Vec::from_iter(keyed);
        keyed.sort_unstable();
        let keys = keyed.iter().map(|&((shard, _), id, number, _)| (shard, id, number)).collect();
        let mut rows =
            take_record_batch(&rows, &UInt32Array::from_iter_values(keyed.iter().map(|key| key.3)))?;
        if selection.unit == Unit::Traces {
            rows.remove_column(1);
        }
        Ok(Self { rows, layers, width: store.model().width, keys, shards, selection, engine, store })
    }

    /// Fills `matrix` with the states of the rows from `first` on, unless `events` cancels that.
    pub fn read(&self, first: usize, matrix: &mut [f32], events: &Events) -> Result<()> {
        let keys = self.keys.get(first..first + matrix.len() / (self.layers.len() * self.width));
        let keys = keys.context("there are not that many rows")?;
        let (Some(&(first_shard, ..)), Some(&(last_shard, ..))) = (keys.first(), keys.last()) else {
            return Ok(());
        };
        let (table, query) = self.selection.states_query();
        let files = self.shards[first_shard..=last_shard].iter().flat_map(|shard| &shard.files);
        let mut session = Session::new(&self.engine);
        session.add_store(
            None,
            &self.store,
            &Vec::from_iter(files.filter(|file| file.table == table).cloned()),
        )?;
        let mut query = format!("{query} layer IN ({})", list(&self.layers));
        let traces = BTreeSet::from_iter(keys.iter().map(|key| key.1));
        if traces.len() <= MOST_NAMED {
            query += &format!(" AND trace_id IN ({})", list(traces));
        }

        let rows: HashMap<(i64, i32), usize> = keys.iter().map(|key| (key.1, key.2)).zip(0..).collect();
        let mut filled = 0;
        session.run(Query::select(&query)?, &Parameters::new(), |batch| {
            events.check_cancelled()?;
            let [numbers, layers] = [1, 2].map(|at| batch.column(at).as_primitive::<Int32Type>().values());
            let states = Vectors::new(batch.column(3))?;
            for (at, &id) in batch.column(0).as_primitive::<Int64Type>().values().iter().enumerate() {
                let (Some(row), Some(Vector::Single(state @ [_, ..]))) =
                    (rows.get(&(id, numbers[at])), states.get(at))
                else {
                    continue;
                };
                for place in (0..self.layers.len()).filter(|&place| self.layers[place] == layers[at] as usize)
                {
                    matrix[(row * self.layers.len() + place) * self.width..][..self.width]
                        .copy_from_slice(state);
                    filled += 1;
                }
            }
            Ok(())
        })?;
        let needs = match self.selection.unit {
            _ if filled == keys.len() * self.layers.len() => return Ok(()),
            Unit::Traces => "an import has only the states that its files had",
            Unit::Steps => "steps need a dump with --keep steps",
            Unit::Tokens => {
                "tokens need a dump with --keep tokens and that layer, and a prompt's need --prompt-states"
            }
        };
        let missing = count(keys.len() * self.layers.len() - filled, "state");
        bail!("{} lacks {missing} of this selection; {needs}", self.store.root().display())
    }
}
