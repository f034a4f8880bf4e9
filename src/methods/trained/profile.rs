//! All that the trained scores know of a trace, but for its pooled states.

use std::collections::HashMap;

use anyhow::Result;
use serde::Deserialize;

use crate::math::hash;
use crate::methods::depot::{Depot, Group};
use crate::stats::dynamics;
use crate::stats::folds::Names;
use crate::store::identity;
use crate::store::rows::SpectrumRow;

/// The scores that need no gold answer. A user's own methods might, and are left out.
const SCORES: [&str; 11] = [
    "kinetics",
    "coe_r",
    "coe_c",
    "max_prob",
    "logprob",
    "entropy",
    "temp_scaled",
    "logit_energy",
    "self_certainty",
    "self_consistency",
    "length",
];

#[derive(Deserialize)]
pub struct Profile {
    pub trace_id: i64,
    question_id: String,
    question: String,
    /// The label: what is predicted, and never a feature.
    pub correct: Option<bool>,
    truncated: bool,
    prompt_tokens: f64,
    reasoning_tokens: f64,
    /// By the names of their methods.
    #[serde(skip)]
    scores: HashMap<String, f64>,
    /// Each step's, where it is defined.
    #[serde(skip)]
    energies: Vec<f64>,
    #[serde(skip)]
    pub spectra: Vec<SpectrumRow>,
}

#[derive(Deserialize)]
struct Valued {
    trace_id: i64,
    method: String,
    value: f64,
}

impl Profile {
    /// A group's traces that have reasoning, in the order in which `--limit` takes their questions.
    pub fn load(depot: &Depot, group: &Group) -> Result<Vec<Self>> {
        let mut traces: Vec<Self> = depot.rows(
            group,
            "SELECT trace_id, question_id, question, correct, truncated, prompt_tokens, reasoning_tokens
             FROM traces WHERE skipped IS NULL AND reasoning_tokens > 0",
        )?;
        traces.sort_by_cached_key(|trace| (hash::of_text(&trace.question_id), trace.trace_id));
        let at: HashMap<i64, usize> = traces.iter().map(|trace| trace.trace_id).zip(0..).collect();
        let scores = "SELECT trace_id, method, value FROM scores WHERE value IS NOT NULL";
        for Valued { trace_id, method, value } in depot.rows(group, scores)? {
            at.get(&trace_id).inspect(|&&at| traces[at].scores.extend([(method, value)]));
        }
        let energies = "SELECT trace_id, method, value FROM step_scores WHERE method = 'sare' AND value IS NOT NULL ORDER BY step";
        for Valued { trace_id, value, .. } in depot.rows(group, energies)? {
            at.get(&trace_id).inspect(|&&at| traces[at].energies.push(value));
        }
        for row in depot.rows::<SpectrumRow>(group, "SELECT * FROM spectra ORDER BY step")? {
            at.get(&row.trace_id).inspect(|&&at| traces[at].spectra.push(row));
        }
        Ok(traces)
    }

    pub fn names(&self) -> Names {
        identity::names(&self.question_id, &self.question)
    }

    /// SARE's features, if its steps have these states.
    pub fn sare(&self, states: &[usize]) -> Vec<f64> {
        [&dynamics::of_energies(&self.energies)[..], &dynamics::of_states(states), &[self.reasoning_tokens]]
            .concat()
    }

    /// Every feature that needs no label.
    pub fn all(&self, states: &[usize]) -> Vec<f64> {
        let scores = SCORES.map(|name| self.scores.get(name).copied().unwrap_or(f64::NAN));
        let sizes =
            [self.reasoning_tokens.ln(), self.prompt_tokens.ln(), f64::from(u8::from(self.truncated))];
        [&scores[..], &sizes, &self.sare(states)].concat()
    }
}
