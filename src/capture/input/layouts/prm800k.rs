//! PRM800K: ratings of −1, 0 or 1 for each step's candidate completions.

use serde_json::{Value, json};

use crate::input::roles::Role;
use crate::input::row::Row;

pub fn is_record(row: &Row) -> bool {
    row.get("label").is_some_and(|label| label["steps"].is_array())
}

fn step(text: &Value, rating: &Value) -> Value {
    json!({"text": text, "faulty": rating.as_i64().map(|rating| rating < 0), "rating": rating})
}

/// The step from which the labeller continued: the completion they chose, or else the one they wrote.
fn taken(rated: &Value) -> Option<Value> {
    let chosen =
        rated["chosen_completion"].as_u64().and_then(|index| rated["completions"].get(index as usize));
    let own = &rated["human_completion"];
    match chosen {
        Some(chosen) => Some(step(&chosen["text"], &chosen["rating"])),
        None if own.is_null() => None,
        // The data set's authors count a step that the labeller wrote as right.
        None => Some(step(own.get("text").unwrap_or(own), &json!(1))),
    }
}

pub fn flatten(row: &mut Row) {
    let label = row.remove("label");
    let rated = label["steps"].as_array().map_or(&[][..], Vec::as_slice);
    let (source, mut steps): (_, Vec<Value>) = match row.remove("pre_generated_steps") {
        Value::Array(texts) => {
            let rating = |at: usize, text: &Value| {
                let candidates = rated.get(at)?["completions"].as_array()?;
                Some(candidates.iter().find(|candidate| candidate["text"] == *text)?["rating"].clone())
            };
            let steps =
                texts.iter().enumerate().map(|(at, text)| step(text, &rating(at, text).unwrap_or_default()));
            ("question.pre_generated_steps", steps.collect())
        }
        _ => ("label.steps", rated.iter().map_while(taken).collect()),
    };
    let first_error = steps.iter().position(|step| step["faulty"] == true);
    for step in steps.iter_mut().skip(first_error.map_or(usize::MAX, |first| first + 1)) {
        step["faulty"] = Value::Null;
    }
    row.settle(Role::Steps, source, steps.into());
    // In PRM800K, `generation` is the round of data collection and not a response, and `finish_reason` says
    // why the labeller stopped, not the model.
    row.settle(Role::Response, "", Value::Null);
    row.set_default("label_finish_reason", label["finish_reason"].clone());
    if label["finish_reason"] == "give_up" && source == "label.steps" {
        row.settle(Role::Truncated, "label.finish_reason", true.into());
    }
}
