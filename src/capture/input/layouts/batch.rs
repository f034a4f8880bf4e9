//! The files of a batch API: requests and results lie in two files, in any order, and are joined by
//! `custom_id`.

use std::collections::HashMap;
use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::chat;
use crate::input::Mapping;
use crate::input::place::Place;
use crate::input::roles::Role;
use crate::input::row::{Row, text};

/// The requests and results that have been read so far, and wait to be joined.
#[derive(Default)]
pub struct Batches {
    requests: Vec<(String, Row, Place)>,
    results: HashMap<String, (Value, Place)>,
}

fn request_body(row: &Row) -> Option<&'static str> {
    ["body", "params"].into_iter().find(|key| row.get(key).is_some_and(Value::is_object))
}

pub fn is_batch_row(row: &Row) -> bool {
    let is_result =
        ["response", "result", "error"].iter().any(|key| row.get(key).is_some_and(Value::is_object));
    let stands_alone = row.has(Role::Question) || row.has(Role::Messages);
    row.get("custom_id").is_some() && (request_body(row).is_some() || is_result && !stands_alone)
}

/// Finds the file of requests beside a file of results, by its name: `x_input.jsonl` for `x_output.jsonl`.
pub fn requests_beside(results: &Path) -> Option<PathBuf> {
    let name = results.file_name()?.to_str()?;
    let pairs = [("output", "input"), ("result", "request"), ("response", "request")];
    let renamed =
        pairs.iter().filter(|(ours, _)| name.contains(ours)).map(|(ours, theirs)| name.replace(ours, theirs));
    let requests = renamed.map(|name| results.with_file_name(name)).find(|path| path.is_file())?;
    let has_ids = |path: &Path| {
        let first =
            std::io::BufReader::new(std::fs::File::open(path).ok()?.take(1 << 20)).lines().next()?.ok()?;
        first.contains("\"custom_id\"").then_some(())
    };
    has_ids(results).and(has_ids(&requests)).map(|()| requests)
}

impl Batches {
    pub fn hold(&mut self, mut row: Row, place: &Place) -> Result<()> {
        let id = row.get("custom_id").map(text).unwrap_or_default();
        if let Some(key) = request_body(&row) {
            let mut body = row.remove(key);
            let system = ["system", "instructions"].iter().find_map(|key| Some(body.get_mut(key)?.take()));
            let system = system.filter(|system| !system.is_null());
            if body["input"].is_array() {
                body["messages"] = body["input"].take();
            } else if body["input"].is_string() && system.is_some() {
                body["messages"] = json!([{"role": "user", "content": body["input"].take()}]);
            }
            let messages = body.get_mut("messages").and_then(Value::as_array_mut);
            if let Some((system, messages)) = system.zip(messages) {
                messages.insert(0, json!({"role": "system", "content": system}));
            }
            row.extract(|key, _| matches!(key, "method" | "url" | "file"));
            row.merge(body);
            // In a request, `reasoning` and `thinking` are API settings, and must not be read as a response's
            // text.
            row.extract(|key, _| matches!(key, "reasoning" | "thinking"));
            self.requests.push((id, row, place.clone()));
            return Ok(());
        }
        let (response, result) = (row.remove("response"), row.remove("result"));
        let reply = response.get("body").or(result.get("message")).unwrap_or(&response).clone();
        if let Some((_, other)) = self.results.insert(id.clone(), (reply, place.clone())) {
            bail!(
                "the custom_id '{id}' already has a result at {other}; read each batch as a data set of its own"
            );
        }
        Ok(())
    }

    /// Joins each request with its result, and returns the rows in the order of the requests.
    pub fn finish(mut self, mapping: &Mapping) -> Result<Vec<(Row, Place)>> {
        let answered = !self.results.is_empty();
        let (mut rows, mut failed) = (Vec::new(), 0);
        let mut seen = std::collections::HashSet::new();
        for (id, mut row, place) in self.requests {
            ensure!(
                seen.insert(id.clone()),
                "{place}: the custom_id '{id}' is used twice; read each batch as a data set of its own"
            );
            match self.results.remove(&id) {
                Some((reply, place))
                    if chat::replies(&reply).with_context(|| place.to_string())?.is_some() =>
                {
                    row.settle(Role::Response, "the batch's results", reply)
                }
                _ if answered => {
                    failed += 1;
                    row.settle(Role::Response, "the batch's results", json!({"choices": []}));
                }
                // No results were read, so the request's `model` wrote no response and is not the generator.
                _ => row.settle(Role::Generator, "", Value::Null),
            }
            rows.push((row, place));
        }
        if let Some((id, (_, place))) = self.results.iter().min_by_key(|(id, _)| id.as_str()) {
            bail!("{place}: the result '{id}' has no request; name the batch's input file too");
        }
        if failed > 0 {
            mapping.note(format!("Requests that failed or have no result, and count as missing: {failed}"));
        }
        Ok(rows)
    }
}
