//! What an intervention takes from other questions' traces: the commitment direction, and a donor trace whose
//! steps are spliced in.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use cotlake_core::hash;
use cotlake_core::math::vector;
use cotlake_model::{Network, Sequence};
use cotlake_store::{Commit, Shard, Store, TraceRow};

use super::answer_query::{AnswerProbability, AnswerQuery, AnswerQueryBuilder};
use crate::job::workers;
use crate::measure::driver::Plan;
use crate::measure::stored::StoredTrace;

/// The number of questions in a data set's pool. Each gives its first trace that is not skipped.
const SAMPLE: usize = 48;

/// The sum of some hidden states, and their count.
#[derive(Clone, Default)]
struct StateSum(Vec<f64>, usize);

pub struct Donor {
    pub row: TraceRow,
    pub query: AnswerQuery,
    /// The trace's summed states after its uncommitted steps, and after its committed ones. A step is
    /// committed if the answer's probability after it exceeds the threshold.
    tallies: OnceLock<[StateSum; 2]>,
}

/// The commitment direction: from the mean uncommitted state (`origin`) towards the mean committed state.
pub struct Direction {
    origin: Vec<f64>,
    pub unit: Vec<f64>,
}

impl Direction {
    /// The signed distance of a state from `origin`, along the direction.
    pub fn distance(&self, state: &[f32]) -> f64 {
        vector::wide_dot(&self.unit, state) - vector::dot(&self.unit, &self.origin)
    }
}

/// One trace from each of a data set's first questions, which are in hash order and so a random sample.
#[derive(Default)]
pub struct DonorPool(Vec<Donor>);

impl DonorPool {
    pub fn load(store: &Store, shards: &[Commit<Shard>], builder: &AnswerQueryBuilder) -> Result<Self> {
        let mut all = Vec::<Donor>::new();
        StoredTrace::visit_until(store, shards, |trace, source| {
            let is_new = all.last().is_none_or(|last| last.row.question_id != trace.row.question_id);
            if is_new && let Plan::Replace(query, _) = builder.plan(&trace, source)? {
                all.push(Donor { row: trace.row, query, tallies: OnceLock::new() });
            }
            Ok(all.len() == SAMPLE)
        })?;
        Ok(Self(all))
    }

    /// A hash of the pool's traces and answers. Rows that were measured with another pool are stale.
    pub fn fingerprint(&self) -> String {
        let members: Vec<_> = self.0.iter().map(|other| (other.row.trace_id, &other.query.answer)).collect();
        hash::fingerprint(serde_json::json!(members).to_string())
    }

    /// The pool's traces whose question has neither the id nor the text of this trace's question.
    fn unrelated<'a>(&'a self, trace: &TraceRow) -> impl Iterator<Item = &'a Donor> + use<'a> {
        let own = trace.question_keys();
        self.0.iter().filter(move |other| other.row.question_keys().iter().zip(own).all(|(a, b)| *a != b))
    }

    /// Runs the model on the pool, and sums each trace's states at `layer` over its uncommitted and its
    /// committed steps. The state used is the one that predicts the first token of the answer proper.
    pub fn tally(
        &self,
        builder: &AnswerQueryBuilder,
        networks: &mut [Network],
        layer: usize,
        threshold: f64,
    ) -> Result<()> {
        let workers = networks.len();
        workers::run_workers(networks, |worker, network, _| {
            let mut sequence = Sequence::new(network, builder.supervisor.scope.job.chunk)?;
            for Donor { row, query, tallies } in self.0.iter().skip(worker).step_by(workers) {
                let query = builder.formatted(query, network, &mut sequence).with_context(|| row.name())?;
                let mut sums = [(); 2].map(|()| StateSum(vec![0.0; network.architecture().hidden_size], 0));
                for prefix in 1..=query.steps() {
                    let AnswerProbability { probability, predictors, likeliest } =
                        query.ask(network, &mut sequence, prefix).with_context(|| row.name())?;
                    let StateSum(sum, count) = &mut sums[usize::from(probability > threshold)];
                    let token = query.replies[likeliest].first_answer_token;
                    vector::accumulate(sum, predictors[likeliest].state(token, layer), 1.0);
                    *count += 1;
                }
                tallies.get_or_init(|| sums);
            }
            Ok(())
        })
    }

    /// The commitment direction for a trace, estimated from the other questions only. `None` unless those
    /// have both committed and uncommitted steps.
    pub fn direction(&self, trace: &TraceRow) -> Option<Direction> {
        let [origin, committed] = [0, 1].map(|class| {
            let tallies: Vec<&StateSum> =
                self.unrelated(trace).filter_map(|other| Some(&other.tallies.get()?[class])).collect();
            let count = tallies.iter().map(|tally| tally.1).sum::<usize>() as f64;
            let mean = |at: usize| tallies.iter().map(|tally| tally.0[at]).sum::<f64>() / count;
            (count > 0.0).then(|| Vec::from_iter((0..tallies[0].0.len()).map(mean)))
        });
        let (origin, committed) = origin.zip(committed)?;
        let length = Some(vector::distance(&origin, &committed)).filter(|&length| length > 0.0)?;
        let unit = committed.iter().zip(&origin).map(|(to, from)| (to - from) / length).collect();
        Some(Direction { origin, unit })
    }

    /// Picks, by the seed, a trace that has another question and another answer than `trace`.
    pub fn donor(&self, trace: &TraceRow, seed: u64) -> Option<&Donor> {
        let differs =
            |other: &&Donor| other.row.answer_key.is_some() && other.row.answer_key != trace.answer_key;
        let rank = |other: &&Donor| hash::mix(trace.seed(seed), other.row.trace_id as u64);
        self.unrelated(trace).filter(differs).min_by_key(rank)
    }
}
