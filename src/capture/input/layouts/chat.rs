//! Conversations, and the replies of chat APIs.

use anyhow::{Context, Result, bail};
use cotlake_core::text::Message;
use serde_json::Value;

use crate::input::Response;
use crate::input::finish_reasons::was_cut_off;
use crate::input::literal::unpacked;
use crate::input::roles::Role;
use crate::input::row::{Row, quoted};

/// The values of `type` that mark an object as one part of a message's content.
const PARTS: [&str; 7] =
    ["text", "output_text", "thinking", "redacted_thinking", "reasoning", "reasoning_text", "refusal"];

fn speaker(message: &Value) -> Option<&str> {
    Some(match message["role"].as_str().or(message["from"].as_str())? {
        "human" | "HUMAN" => "user",
        "gpt" | "model" | "bot" | "BOT" => "assistant",
        "developer" | "SYSTEM" => "system",
        other => other,
    })
}

/// A message's text and thinking, from plain content or a list of parts.
fn said(message: &Value) -> Result<Response> {
    let thinking =
        ["reasoning_content", "reasoning", "thinking"].into_iter().find_map(|key| message[key].as_str());
    let thinking = thinking.filter(|text| !text.is_empty()).map(str::to_owned);
    let mut reply = Response { thinking, ..Response::default() };
    let content = ["content", "value", "prompt"].into_iter().find_map(|key| message.get(key));
    match content.unwrap_or(&message["text"]) {
        Value::Null => reply.text = message["refusal"].as_str().map(str::to_owned),
        Value::String(text) => reply.text = Some(text.clone()),
        Value::Array(parts) => {
            for part in parts {
                let (into, text) = match part["type"].as_str() {
                    // Redacted thinking is encrypted, so it has no text to read.
                    Some("redacted_thinking") => continue,
                    _ if part["redacted"] == true => continue,
                    Some("thinking" | "reasoning" | "reasoning_text") => (
                        &mut reply.thinking,
                        part.get("thinking").or(part.get("reasoning")).unwrap_or(&part["text"]),
                    ),
                    Some("refusal") => {
                        reply.label = Some(false);
                        (&mut reply.text, &part["refusal"])
                    }
                    _ => (&mut reply.text, part.get("text").unwrap_or(part)),
                };
                let text = text
                    .as_str()
                    .with_context(|| format!("a message has a part that is not text: {}", quoted(part)))?;
                into.get_or_insert_default().push_str(text);
            }
        }
        other => bail!("a message's content is {}, not text", quoted(other)),
    }
    Ok(reply)
}

/// The responses in a message or in an API's reply; `None` if the value is neither.
pub fn replies(value: &Value) -> Result<Option<Vec<Response>>> {
    let reply = |choice: &Value| -> Result<Response> {
        let reason =
            ["finish_reason", "stop_reason", "done_reason"].into_iter().find_map(|key| choice[key].as_str());
        let message = choice.get("message").unwrap_or(choice);
        let said = said(message)?;
        // A refusal is labelled as a wrong answer, whatever its text says.
        let refuses =
            reason == Some("refusal") || message["refusal"].as_str().is_some_and(|text| !text.is_empty());
        Ok(Response {
            generator: value["model"].as_str().map(str::to_owned),
            cut_off: reason.and_then(was_cut_off),
            logprobs: Some(choice["logprobs"].clone()).filter(|all| !all.is_null()),
            label: said.label.or(refuses.then_some(false)),
            ..said
        })
    };
    if let Some(items) = value.as_array().filter(|items| !items.is_empty()) {
        // A list is either the parts of one message, or a whole conversation as `transformers` pipelines
        // return it.
        let is_part = |item: &Value| item["type"].as_str().is_some_and(|kind| PARTS.contains(&kind));
        if items.iter().all(is_part) {
            return Ok(Some(vec![reply(&serde_json::json!({"content": items}))?]));
        } else if items.iter().any(|item| speaker(item) == Some("user")) {
            let last = items.last().filter(|last| speaker(last) == Some("assistant"));
            let last =
                last.context("the response is a conversation that does not end with the assistant's turn")?;
            return Ok(Some(vec![reply(last)?]));
        }
    }
    if let Some(choices) = value["choices"].as_array() {
        // A request that failed has no choices.
        if choices.is_empty() {
            let generator = value["model"].as_str().map(str::to_owned);
            let text = Some(String::new());
            return Ok(Some(vec![Response { text, generator, is_missing: true, ..Response::default() }]));
        }
        return choices.iter().map(reply).collect::<Result<_>>().map(Some);
    }
    if let Some(items) = value["output"].as_array().filter(|_| value["object"] == "response") {
        let parts: Vec<&Value> =
            items.iter().filter_map(|item| item["content"].as_array()).flatten().collect();
        let reason = &value["incomplete_details"]["reason"];
        let reason = if reason.is_string() { reason } else { &value["status"] };
        let logprobs = Vec::from_iter(parts.iter().filter_map(|part| part["logprobs"].as_array()).flatten());
        let logprobs = Some(logprobs).filter(|all| !all.is_empty());
        let choice = serde_json::json!({"content": parts, "finish_reason": reason, "logprobs": logprobs});
        return Ok(Some(vec![reply(&choice)?]));
    }
    let is_message = speaker(value).is_some() || speaker(&value["message"]).is_some();
    is_message.then(|| reply(value).map(|reply| vec![reply])).transpose()
}

/// Removes the row's conversation and returns its turns. A final assistant turn is not returned: it becomes
/// the row's response, unless the row has one.
pub fn take_conversation(row: &mut Row) -> Result<Vec<Message>> {
    let is_conversation = |value: Value| speaker(&unpacked(value)[0]).is_some();
    for key in ["prompt", "input"] {
        if row.at(key).is_some_and(is_conversation) {
            // Inspect logs both the initial `input` and the full `messages`; the full conversation wins.
            if row.peek(Role::Messages).is_some() {
                drop(row.remove(key))
            } else {
                row.assign(Role::Messages, key)
            }
        }
    }
    // A row may be an API's reply itself, with the question added.
    if row.get("choices").is_some_and(|choices| choices[0].get("message").is_some()) {
        let reply = serde_json::json!({"choices": row.remove("choices")});
        row.settle(Role::Response, "choices", reply);
    } else if row.get("message").is_some_and(|message| speaker(message).is_some()) {
        row.assign(Role::Response, "message");
    }
    let mut turns = row.take_list(Role::Messages)?.unwrap_or_default();
    if let Some(reply) = turns.pop_if(|last| speaker(last) == Some("assistant"))
        && !row.has(Role::Response)
    {
        row.settle(Role::Response, "the last message", reply);
    }
    let message = |turn: &Value| {
        let role = speaker(turn).with_context(|| format!("the message {} has no role", quoted(turn)))?;
        Ok(Message::new(role, said(turn)?.text.unwrap_or_default()))
    };
    turns.iter().map(message).collect()
}
