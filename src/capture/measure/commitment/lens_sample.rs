//! Sampling response tokens with their hidden states, as training data for a tuned lens.

use anyhow::Result;
use cotlake_core::stats::QuestionKeys;
use cotlake_model::{Sequence, Variant};
use cotlake_store::Store;

use crate::job::{Progress, Workload, workers};
use crate::measure::driver;
use crate::measure::scoring_model::ScoringModel;
use crate::measure::settings::Layout;
use crate::measure::stored::StoredTrace;

/// The most tokens that are sampled from one trace. They are evenly spaced over its response.
const TOKENS_OF_A_TRACE: usize = 96;

/// One trace's part of the sample.
pub struct Sampled {
    /// The hashes of the question's id and text, which decide its cross-validation fold.
    pub question: QuestionKeys,
    /// For each sampled token, the states of the requested layers, concatenated, with no final norm applied.
    pub states: Vec<f32>,
    tokens: Vec<u32>,
    /// How many of `tokens`, counted from the end, belong to the response.
    response: usize,
}

/// Computes the states at `layers` of about `tokens` response tokens, with an equal share from each data set.
pub fn sample_states(
    store: &Store,
    supervisor: &ScoringModel,
    tokens: usize,
    layers: &[usize],
) -> Result<Vec<Sampled>> {
    let (shards, model) = (driver::shards(store, supervisor.scope)?, &supervisor.checkpoint.architecture);
    let datasets: Vec<_> = shards.chunk_by(|a, b| a.content.dataset == b.content.dataset).collect();
    let mut all = Vec::new();
    for shards in &datasets {
        let mut taken = 0;
        StoredTrace::visit_until(store, shards, |trace, source| {
            let mut prefixes = supervisor.prefixes(&trace, source, Layout::Prompt)?;
            prefixes.tokens.truncate(model.context);
            if let response @ 1.. = prefixes.tokens.len().saturating_sub(prefixes.ends[0]) {
                taken += response.div_ceil(response.div_ceil(TOKENS_OF_A_TRACE));
                let question = trace.row.question_keys();
                all.push(Sampled { question, states: Vec::new(), tokens: prefixes.tokens, response });
            }
            Ok(taken * datasets.len() >= tokens)
        })?;
    }
    let longest = all.iter().map(|trace| trace.tokens.len()).max().unwrap_or(0);
    let workload = Workload { questions: all.len(), sequences: all.len(), longest, longest_generated: 0 };
    let (_, networks) = supervisor.load(Variant::Raw, &workload)?;
    let progress = Progress::new("states for the lens", all.len(), store.events());
    let share = all.len().div_ceil(networks.len()).max(1);
    let mut workers: Vec<_> = networks.into_iter().zip(all.chunks_mut(share)).collect();
    workers::run_workers(&mut workers, |_, (network, traces), _| {
        let mut sequence = Sequence::new(network, supervisor.scope.job.chunk)?;
        for Sampled { states, tokens, response, .. } in traces.iter_mut() {
            let mut turns = (0..response.div_ceil(TOKENS_OF_A_TRACE)).cycle();
            sequence.compute(network, tokens, *response, &[], |row| {
                if turns.next() == Some(0) {
                    layers.iter().for_each(|layer| {
                        states.extend_from_slice(&row[layer * model.hidden_size..][..model.hidden_size])
                    });
                }
            })?;
            progress.add_tokens(std::mem::take(&mut sequence.computed))?;
            progress.add_trace(None);
        }
        Ok(())
    })?;
    progress.report();
    Ok(all)
}
