//! lm-evaluation-harness sample logs, which repeat a response once for each filter.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::input::formats::Place;
use crate::input::roles::Role;
use crate::input::row::{Row, unpacked};

struct Sample {
    row: Row,
    place: Place,
    /// The harness's verdict under each filter.
    verdicts: Vec<Value>,
}

/// The samples so far, each once.
#[derive(Default)]
pub struct Logs {
    samples: Vec<Sample>,
    seen: HashMap<String, usize>,
}

pub fn is_sample(row: &Row) -> bool {
    row.get("resps").is_some() && row.get("doc").is_some()
}

/// The file of scores that the harness writes beside its samples.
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
        // With several responses the verdict is on their vote, and on none of them.
        let verdict = ["exact_match", "math_verify"]
            .map(|metric| row.remove(metric))
            .into_iter()
            .filter(|verdict| !verdict.is_null() && responses.get(1).is_none());
        let identity = format!("{} {:?} {responses}", place.file(), row.get("doc_id"));
        let at = *self.seen.entry(identity).or_insert(self.samples.len());
        if at == self.samples.len() {
            flatten(&mut row, responses.clone());
            self.samples.push(Sample { row, place: place.clone(), verdicts: Vec::new() });
        }
        self.samples[at].verdicts.extend(verdict);
        Ok(())
    }

    pub fn finish(self) -> impl Iterator<Item = (Row, Place)> {
        self.samples.into_iter().map(|Sample { mut row, place, verdicts }| {
            if verdicts.iter().any(|verdict| verdict.as_f64() != verdicts[0].as_f64()) {
                row.mapping().note("Where the harness's filters disagree on a response, it is graded here");
            } else if let Some(verdict) = verdicts.into_iter().next() {
                row.settle(Role::Correct, "exact_match", verdict);
            }
            (row, place)
        })
    }
}

fn flatten(row: &mut Row, responses: Value) {
    row.settle(Role::Response, "resps", responses);
    row.assign(Role::Id, "doc_id");
    row.assign(Role::Gold, "target");
    let arguments = row.remove("arguments");
    let mut prompt = arguments.pointer("/gen_args_0/arg_0").unwrap_or(&arguments[0][0]);
    // Models behind an API are logged with their messages, as JSON in a list of one.
    if prompt[0].is_string() {
        prompt = &prompt[0];
    }
    match unpacked(prompt.clone()) {
        messages if messages[0]["role"].is_string() => row.settle(Role::Messages, "arguments", messages),
        _ => row.settle(Role::Prompt, "arguments", prompt.clone()),
    }
    row.extract(|key, _| key.ends_with("_hash") || matches!(key, "filter" | "filtered_resps" | "metrics"));
    let document = row.remove("doc");
    row.merge(document);
    // The document's own `answer` is the benchmark's, though `target` is beside it.
    row.settle(Role::Answer, "", Value::Null);
}
