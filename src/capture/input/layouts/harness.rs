//! lm-evaluation-harness sample logs, which repeat a response once for each filter.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::input::literal::unpacked;
use crate::input::place::Place;
use crate::input::roles::Role;
use crate::input::row::{Row, text};

/// The metrics that are recognised even if a log does not list them under `metrics`.
const METRICS: [&str; 2] = ["exact_match", "math_verify"];

struct Sample {
    row: Row,
    place: Place,
    /// The harness's scores, each with the name of its metric and its filter.
    scores: Vec<(String, String, Value)>,
}

/// The samples read so far. The rows that a log has for one sample, one for each filter, are merged.
#[derive(Default)]
pub struct Logs {
    samples: Vec<Sample>,
    seen: HashMap<String, usize>,
}

pub fn is_sample(row: &Row) -> bool {
    row.get("resps").is_some() && row.get("doc").is_some()
}

/// Whether the row is the summary of scores that the harness writes beside its samples.
pub fn is_summary(row: &Row) -> bool {
    row.get("results").is_some() && row.get("configs").is_some()
}

impl Logs {
    pub fn hold(&mut self, mut row: Row, place: &Place) -> Result<()> {
        let responses = row.remove("resps")[0].clone();
        ensure!(
            responses.as_array().is_some_and(|all| all.iter().all(Value::is_string))
                && !responses[1].as_str().is_some_and(|second| matches!(second, "True" | "False")),
            "this log holds log-likelihoods, not generated text; log a generate_until task"
        );
        let (filter, metrics) = (text(&row.remove("filter")), row.remove("metrics"));
        let is_metric = |key: &str| {
            METRICS.contains(&key) || metrics.as_array().is_some_and(|all| all.contains(&key.into()))
        };
        let scores = row.extract(|key, _| is_metric(key)).into_iter();
        let scores = scores.map(|(metric, score)| (metric, filter.clone(), score));
        let identity = format!("{} {:?} {responses}", place.file(), row.get("doc_id"));
        let at = *self.seen.entry(identity).or_insert(self.samples.len());
        if at == self.samples.len() {
            flatten(&mut row, responses.clone());
            self.samples.push(Sample { row, place: place.clone(), scores: Vec::new() });
        }
        self.samples[at].scores.extend(scores);
        Ok(())
    }

    /// Returns the samples as rows. The harness's scores come from string matching, so they become plain
    /// fields and not labels. A metric with several filters gets a field `METRIC,FILTER` for each.
    pub fn finish(self) -> impl Iterator<Item = (Row, Place)> {
        self.samples.into_iter().map(|Sample { mut row, place, scores }| {
            for (metric, filter, score) in &scores {
                let mut same_metric = scores.iter().filter(|other| other.0 == *metric);
                if same_metric.clone().count() > 1 {
                    row.set_default(&format!("{metric},{filter}"), score.clone());
                }
                if same_metric.all(|other| other.2 == *score) {
                    row.set_default(metric, score.clone());
                }
            }
            (row, place)
        })
    }
}

fn flatten(row: &mut Row, responses: Value) {
    row.settle(Role::Response, "resps", responses);
    row.assign(Role::Id, "doc_id");
    // A list of targets holds alternative answers, each of which is right.
    let targets = row.get("target").cloned().map(unpacked).filter(|targets| targets[0].is_string());
    row.assign(if targets.is_some() { Role::Aliases } else { Role::Gold }, "target");
    row.settle(Role::Gold, "", Value::Null);
    let arguments = row.remove("arguments");
    let mut prompt = arguments.pointer("/gen_args_0/arg_0").unwrap_or(&arguments[0][0]);
    // For a model behind an API, the logged prompt is a list of one string, which holds the messages as JSON.
    if prompt[0].is_string() {
        prompt = &prompt[0];
    }
    match unpacked(prompt.clone()) {
        messages if messages[0]["role"].is_string() => row.settle(Role::Messages, "arguments", messages),
        _ => row.settle(Role::Prompt, "arguments", prompt.clone()),
    }
    row.extract(|key, _| key.ends_with("_hash") || key == "filtered_resps");
    let document = row.remove("doc");
    row.merge(document);
    // The document's `answer` is the benchmark's. Beside `target` it would be taken for the model's own
    // answer.
    row.settle(Role::Answer, "", Value::Null);
}
