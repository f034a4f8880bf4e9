//! A table of known evaluation and training tools, with the path at which each keeps the question, the
//! response and the other roles.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::input::literal::unpacked;
use crate::input::roles::Role::{self, *};
use crate::input::row::{Row, text};

/// The layout of one tool's rows.
struct Tool {
    /// A row is recognised as this tool's if it has all of these paths.
    has: &'static [&'static str],
    /// Each role's path. An empty path means that no field has the role, even one with a matching name.
    roles: &'static [(Role, &'static str)],
    /// Fields that are not kept, because they are large or repeat other fields.
    dropped: &'static [&'static str],
    /// If the tool gives the gold answer as an index into a list: the path of the list, and that of the
    /// index.
    indexed_gold: Option<[&'static str; 2]>,
}

const PLAIN: Tool = Tool { has: &[], roles: &[], dropped: &[], indexed_gold: None };
const INSPECT: Tool =
    Tool { dropped: &["events", "attachments", "store", "model_usage", "transcript"], ..PLAIN };

/// The known tools. A tool's own score comes from string matching, so it is kept as a plain field and never
/// used as a correctness label.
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
    // lighteval's details: first the layout since version 0.11, then the earlier one.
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
    // Inspect's samples. In a multiple-choice sample, a list of targets is one answer made of several
    // options. In any other sample, the targets are alternative answers.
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
    // Qwen2.5-Math's evaluation. `gt` is the gold answer; `answer` is the benchmark's raw text for it.
    Tool { has: &["gt", "pred", "code"], roles: &[(Gold, "gt"), (Response, "code")], ..PLAIN },
    Tool { has: &["gt", "pred"], roles: &[(Gold, "gt")], ..PLAIN },
];

/// Whether the row has the layout of one of [`TOOLS`].
pub fn knows(row: &Row) -> bool {
    TOOLS.iter().any(|tool| tool.has.iter().all(|path| row.at(path).is_some()))
}

/// The items of `list` at `index`, which is one number or a list of numbers.
fn indexed(list: Value, index: Value) -> Value {
    let (list, index) = (unpacked(list), unpacked(index));
    let indices = index.as_array().map_or(std::slice::from_ref(&index), Vec::as_slice);
    let items = indices.iter().filter_map(|index| list.get(text(index).parse::<usize>().ok()?));
    items.flat_map(|item| item.as_array().cloned().unwrap_or(vec![item.clone()])).collect()
}

/// Replaces each `attachment://` reference by its text. Inspect stores long texts apart from the sample.
fn resolve_attachments(value: &mut Value, attachments: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| resolve_attachments(item, attachments)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| resolve_attachments(field, attachments))
        }
        _ => {
            let name = value.as_str().and_then(|text| text.strip_prefix("attachment://"));
            if let Some(attached) = name.and_then(|name| attachments.get(name)) {
                *value = attached.clone();
            }
        }
    }
}

/// Assigns the row's roles by the paths of the tool that wrote it. A row of no known tool is left unchanged.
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
        let must_be_text = role == Response && tool.indexed_gold.is_some() && !row.is_settled(Response);
        ensure!(
            !must_be_text || value[0].is_string(),
            "this log holds log-likelihoods, not generated text; log a generative task"
        );
        row.remove(path);
        // A prompt that is a list is a conversation. A list that is empty or all null counts as no value.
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
