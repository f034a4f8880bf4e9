//! Where evaluation and training tools keep each role, as a table of paths.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::input::literal::unpacked;
use crate::input::roles::Role::{self, *};
use crate::input::row::{Row, text};

/// The rows of one tool.
struct Tool {
    /// The paths by which its rows are known.
    has: &'static [&'static str],
    /// Each role's path. An empty one says that no field has the role, whatever its name.
    roles: &'static [(Role, &'static str)],
    /// Fields that repeat others or are large, and are not kept.
    dropped: &'static [&'static str],
    /// The paths of a list and of the index of the gold answer in it, for a tool that gives it so.
    indexed_gold: Option<[&'static str; 2]>,
}

const PLAIN: Tool = Tool { has: &[], roles: &[], dropped: &[], indexed_gold: None };
const INSPECT: Tool =
    Tool { dropped: &["events", "attachments", "store", "model_usage", "transcript"], ..PLAIN };

/// A tool's own score comes from matching strings, so none has the role of a label. It stays among the fields.
const TOOLS: [Tool; 10] = [
    // verl.
    Tool { has: &["reward_model.ground_truth"], roles: &[(Gold, "reward_model.ground_truth")], ..PLAIN },
    // OpenCompass's predictions, and the details of its results.
    Tool { has: &["origin_prompt"], roles: &[(Prompt, "origin_prompt"), (Correct, "")], ..PLAIN },
    Tool {
        has: &["origin_prediction"],
        roles: &[
            (Response, "origin_prediction"),
            (Answer, "predictions"),
            (Gold, "references"),
            (Correct, ""),
        ],
        ..PLAIN
    },
    // lighteval's details, now and before version 0.11.
    Tool {
        has: &["doc.query", "model_response.text"],
        roles: &[
            (Question, "doc.query"),
            (Prompt, "model_response.input"),
            (Response, "model_response.text"),
            (Reasoning, "model_response.reasonings"),
            (Choices, ""),
        ],
        dropped: &["model_response"],
        indexed_gold: Some(["doc.choices", "doc.gold_index"]),
    },
    Tool {
        has: &["example", "full_prompt", "predictions"],
        roles: &[
            (Question, "example"),
            (Prompt, "full_prompt"),
            (Response, "predictions"),
            (Aliases, "gold"),
            (Choices, ""),
            (Truncated, ""),
        ],
        dropped: &["input_tokens", "cont_tokens", "pred_logits", "prediction_logits"],
        indexed_gold: Some(["choices", "gold_index"]),
    },
    // Inspect's samples. A list of targets holds the options that are all right beside choices, and else alternatives.
    Tool {
        has: &["epoch", "input", "target", "output.choices", "choices.0"],
        roles: &[(Gold, "target"), (Response, "output")],
        ..INSPECT
    },
    Tool {
        has: &["epoch", "input", "target", "output.choices"],
        roles: &[(Aliases, "target"), (Response, "output")],
        ..INSPECT
    },
    // SGLang's replies.
    Tool {
        has: &["text", "meta_info.finish_reason"],
        roles: &[(Response, "text"), (Truncated, "meta_info.finish_reason")],
        ..PLAIN
    },
    // Qwen2.5-Math's evaluation, whose `answer` is the benchmark's text of `gt`.
    Tool { has: &["gt", "pred", "code"], roles: &[(Gold, "gt"), (Response, "code")], ..PLAIN },
    Tool { has: &["gt", "pred"], roles: &[(Gold, "gt")], ..PLAIN },
];

/// Whether an object is a row of one of the tools.
pub fn knows(row: &Row) -> bool {
    TOOLS.iter().any(|tool| tool.has.iter().all(|path| row.at(path).is_some()))
}

/// The items of a list that one index, or each of several, names.
fn indexed(list: Value, index: Value) -> Value {
    let (list, index) = (unpacked(list), unpacked(index));
    let indices = index.as_array().map_or(std::slice::from_ref(&index), Vec::as_slice);
    let items = indices.iter().filter_map(|index| list.get(text(index).parse::<usize>().ok()?));
    items.flat_map(|item| item.as_array().cloned().unwrap_or(vec![item.clone()])).collect()
}

/// Inspect keeps long texts apart, and refers to them.
fn resolve_attachments(value: &mut Value, attachments: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| resolve_attachments(item, attachments)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| resolve_attachments(field, attachments))
        }
        _ => {
            if let Some(attached) =
                value.as_str().and_then(|text| attachments.get(text.strip_prefix("attachment://")?))
            {
                *value = attached.clone();
            }
        }
    }
}

/// Gives the roles of the tool that wrote a row, if it is one of them.
pub fn flatten(row: &mut Row) -> Result<()> {
    let Some(tool) = TOOLS.iter().find(|tool| tool.has.iter().all(|path| row.at(path).is_some())) else {
        return Ok(());
    };
    if let Some(attachments) = row.at("attachments").filter(Value::is_object) {
        row.values_mut().for_each(|value| resolve_attachments(value, &attachments));
    }
    if let Some([list, index]) = tool.indexed_gold {
        let golds = indexed(row.at(list).unwrap_or_default(), row.at(index).unwrap_or_default());
        if golds[0].is_string() {
            row.settle(Aliases, list, golds);
        }
    }
    for &(role, path) in tool.roles {
        let mut value = row.at(path).unwrap_or_default();
        if role == Response && path.ends_with('s') {
            value = unpacked(value);
        }
        ensure!(
            role != Response
                || tool.indexed_gold.is_none()
                || value[0].is_string()
                || row.is_settled(Response),
            "this log holds log-likelihoods, not generated text; log a generative task"
        );
        row.remove(path);
        // A prompt may be a conversation, and an empty list says nothing.
        let role = if role == Prompt && value.is_array() { Messages } else { role };
        let is_empty = value.as_array().is_some_and(|items| items.iter().all(Value::is_null));
        row.settle(role, path, if is_empty { Value::Null } else { value });
    }
    row.extract(|key, _| tool.dropped.contains(&key));
    for scores in ["metric", "metrics"] {
        if row.get(scores).is_some_and(Value::is_object) {
            let scores = row.remove(scores);
            row.merge(scores);
        }
    }
    Ok(())
}
