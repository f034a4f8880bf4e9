//! What a probe or a critic reads: steps, traces or prefixes, each with its label.

use std::collections::HashMap;

use anyhow::{Result, bail};
use serde::Deserialize;

use crate::methods::{Features, Labels, Span};
use crate::stats::folds::Names;
use crate::store::identity;

/// A step, a trace or a prefix.
#[derive(Deserialize)]
pub struct Item {
    pub trace_id: i64,
    /// The step, or the number of steps in the prefix; 0 for a trace.
    pub number: usize,
    /// What a prefix adds to the one before.
    pub text: String,
    pub tokens: usize,
    /// From 0 to 1.
    #[serde(skip)]
    pub label: Option<f64>,
    #[serde(skip)]
    pub names: Names,
}

impl Item {
    pub fn key(&self) -> (i64, usize) {
        (self.trace_id, self.number)
    }
}

#[derive(Deserialize)]
struct Trace {
    trace_id: i64,
    dataset: String,
    question_id: String,
    question: String,
}

/// All items of some data sets, or of all, in order and with no labels.
pub fn load(features: &Features, span: Span, datasets: &[String]) -> Result<Vec<Item>> {
    let traces: Vec<Trace> =
        features.rows("SELECT trace_id, dataset, question_id, question FROM traces WHERE skipped IS NULL")?;
    if let Some(name) = datasets.iter().find(|name| traces.iter().all(|trace| trace.dataset != **name)) {
        bail!("the store has no data set '{name}'; check --dataset");
    }
    let chosen = traces.iter().filter(|trace| datasets.is_empty() || datasets.contains(&trace.dataset));
    let names: HashMap<i64, Names> =
        chosen.map(|trace| (trace.trace_id, identity::names(&trace.question_id, &trace.question))).collect();
    let mut items: Vec<Item> = features.rows(match span {
        Span::Trace => {
            "SELECT trace_id, 0 AS number, response AS text, reasoning_tokens AS tokens FROM traces"
        }
        Span::Step => "SELECT trace_id, step AS number, text, tokens FROM steps",
        Span::Prefix => {
            "SELECT trace_id, step + 1 AS number, text, tokens FROM steps
             UNION ALL SELECT trace_id, 0, question, prompt_tokens FROM traces"
        }
    })?;
    items.retain_mut(|item| names.get(&item.trace_id).map(|&names| item.names = names).is_some());
    items.sort_by_key(Item::key);
    Ok(items)
}

pub fn label(items: &mut [Item], labels: &Labels) {
    items.iter_mut().for_each(|item| item.label = labels.get(&item.key()).copied());
}
