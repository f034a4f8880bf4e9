//! A row's responses, with their steps and labels.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::finish_reasons::was_cut_off;
use super::layouts::chat;
use super::literal::unpacked;
use super::roles::{Role, key};
use super::row::{Row, is_blank, quoted, text};
use super::{Response, Step};

/// MR-GSM8K's own release counts this field's steps from 1. Every other step index counts from 0.
const FIRST_ERROR_FROM_ONE: &str = "model_output_solution_first_error_step";

/// An object whose name has one of these words holds the benchmark's reference `solution`, not a model's
/// response. AGIEval's `other` is an example.
const NO_MODEL: &str = "other meta metadata extra extras info details annotation annotations reference ref gold truth \
    target doc source original";

/// Parses a correctness label; `true` means that the response is right.
pub fn label(value: &Value) -> Result<bool> {
    match text(value).trim().to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "1" | "1.0" | "1,0" | "correct" | "right" | "wahr" | "vrai" => Ok(true),
        "false" | "f" | "no" | "n" | "0" | "0.0" | "0,0" | "incorrect" | "wrong" | "falsch" | "faux" => {
            Ok(false)
        }
        _ => bail!(
            "the label {} is neither true nor false; correct it, or name the right field with --field correct=NAME, and a gold answer with --field gold=NAME",
            quoted(value)
        ),
    }
}

/// Whether a finish reason, or a `truncated` flag if `is_flag`, says that the response was cut off. A number
/// in a finish reason is a stop token's id and not a boolean. SGLang gives the reason as `{"type": ...}`.
fn cut_off(value: &Value, is_flag: bool) -> Option<bool> {
    was_cut_off(&text(value.get("type").unwrap_or(value))).or(label(value).ok().filter(|_| is_flag))
}

/// Parses a cell that holds a list of responses as text. If the field's name is singular and no item is a
/// sentence, the cell stays one response, whose answer is a list.
fn unpacked_responses(value: Value, is_plural: bool) -> Value {
    let is_sentence =
        |item: &Value| item.as_str().is_some_and(|text| text.split_whitespace().nth(2).is_some());
    let list = Some(unpacked(value.clone())).filter(Value::is_array);
    list.filter(|list| is_plural || list.as_array().is_some_and(|items| items.iter().any(is_sentence)))
        .unwrap_or(value)
}

/// Parses a step from a text, a list of lines, or an object with the text and its labels.
fn step(row: &Row, value: Value) -> Result<Step> {
    if let Some(lines) = value.as_array().filter(|lines| lines.iter().all(Value::is_string)) {
        return Ok(Step { text: lines.iter().map(text).collect::<Vec<_>>().join("\n"), ..Step::default() });
    }
    if !value.is_object() {
        ensure!(value.is_string() || value.is_number(), "a step is {}, not text", quoted(&value));
        return Ok(Step { text: text(&value), ..Step::default() });
    }
    let mut row = row.nested(value);
    let mut first = |keys: &[&str]| {
        let key = keys.iter().find(|key| row.get(key).is_some())?;
        Some(row.remove(key)).filter(|value| !value.is_null())
    };
    let content = first(&["text", "chunk", "content", "step", "sentence"]).filter(Value::is_string);
    let content = content.context("a step has no text; give it a field 'text'")?;
    let faulty = match (first(&["faulty"]), first(&["correct", "is_correct"])) {
        (Some(faulty), _) => Some(label(&faulty)?),
        (None, correct) => correct.as_ref().map(label).transpose()?.map(|correct| !correct),
    };
    let category = first(&["category", "function_tags"]).map(|category| match category {
        Value::Array(tags) => tags.iter().map(text).collect::<Vec<_>>().join(","),
        one => text(&one),
    });
    Ok(Step { text: text(&content), faulty, category, fields: row.into_rest() })
}

fn steps(row: &mut Row) -> Result<Option<Vec<Step>>> {
    let indexed = row.has(Role::FirstError);
    let Some(items) = row.take_list(Role::Steps)? else { return Ok(None) };
    let mut steps = items.into_iter().map(|item| step(row, item)).collect::<Result<Vec<_>>>()?;
    let from_one = row.get(FIRST_ERROR_FROM_ONE).is_some();
    if indexed || from_one {
        let index =
            if from_one { Some(row.remove(FIRST_ERROR_FROM_ONE)) } else { row.take(Role::FirstError)? };
        let first = first_error(index.as_ref(), usize::from(from_one), steps.len())?;
        for (at, step) in steps.iter_mut().enumerate() {
            // The steps after the first error were not judged, so they get no label.
            step.faulty = first.is_none_or(|first| at <= first).then_some(first == Some(at));
        }
    }
    if let Some(labels) = row.take(Role::StepLabels)?.map(unpacked) {
        let labels = labels.as_array().filter(|labels| labels.len() == steps.len());
        let labels = labels.context("the step labels must be a list with one for each step")?;
        for (step, right) in steps.iter_mut().zip(labels) {
            step.faulty = if right.is_null() { None } else { Some(!label(right)?) };
        }
    }
    Ok(Some(steps))
}

fn first_error(index: Option<&Value>, base: usize, steps: usize) -> Result<Option<usize>> {
    let Some(index) = index.filter(|index| !is_blank(index) && **index != "N/A") else { return Ok(None) };
    match text(index).trim().parse::<f64>() {
        Ok(-1.0) => Ok(None),
        Ok(at) if at.fract() == 0.0 && (base as f64..(base + steps) as f64).contains(&at) => {
            Ok(Some(at as usize - base))
        }
        _ => bail!(
            "the first wrong step is given as {}, but the {steps} steps count from {base}, with -1 for none",
            quoted(index)
        ),
    }
}

/// Whether a field is an object that holds a model's solution. The field's name is then the model's name.
fn is_solution(name: &str, value: &Value) -> bool {
    let is_reference = key(name).split('_').any(|word| NO_MODEL.split(' ').any(|known| known == word));
    let names_text = |(name, value): (&String, &Value)| {
        let key = key(name);
        (key == "solution" && !is_reference || Role::Response.is_alias(&key)) && value.is_string()
            || key == "steps" && value.is_array() && !is_reference
    };
    value.as_object().is_some_and(|object| object.iter().any(names_text))
}

/// Parses the responses in a field's value: a text, a chat reply, an object with fields of its own, or a
/// list.
fn from_value(row: &Row, value: Value, depth: usize) -> Result<Vec<Response>> {
    if let Some(replies) = chat::replies(&value)? {
        return Ok(replies);
    }
    match value {
        Value::Array(items) if depth < 3 => {
            let nested = items.into_iter().map(|item| from_value(row, item, depth + 1));
            Ok(nested.collect::<Result<Vec<_>>>()?.concat())
        }
        Value::Object(_) if depth < 3 => {
            let mut inner = row.nested(value);
            let names = inner.names();
            if !inner.has(Role::Response) {
                // Only the first of these that exists is assigned, since that settles the role.
                ["solution", "text", "content"].into_iter().for_each(|key| inner.assign(Role::Response, key));
            }
            if !inner.has(Role::Correct) {
                inner.assign(Role::Correct, "label");
            }
            let responses = take_at(&mut inner, depth + 1)?;
            ensure!(
                !responses.is_empty(),
                "the response has no text (it has: {names}); name that with --field response=PATH"
            );
            Ok(responses)
        }
        Value::Array(_) | Value::Object(_) => {
            bail!("the response is nested too deeply; name its text with --field response=PATH")
        }
        Value::Null => Ok(vec![Response { is_missing: true, ..Response::default() }]),
        other => Ok(vec![Response { text: Some(text(&other)), ..Response::default() }]),
    }
}

/// Takes a role's value for each of `count` responses. A list gives one item to each. A single value will do
/// only for one response, or for the generator.
fn spread(row: &mut Row, role: Role, count: usize) -> Result<Vec<Option<Value>>> {
    let value =
        row.take(role)?.map(|value| if role == Role::Correct || count > 1 { unpacked(value) } else { value });
    match value {
        Some(Value::Array(items)) if items.len() == count => {
            Ok(items.into_iter().map(|item| Some(item).filter(|item| !is_blank(item))).collect())
        }
        Some(value) if count > 1 && (role != Role::Generator || value.is_array()) => bail!(
            "the row has {count} responses, so '{role}' must be a list of {count}; or ignore it with --field {role}=",
            role = role.name()
        ),
        value => Ok(vec![value; count]),
    }
}

/// Removes and returns a row's responses; none if they are still to be generated.
pub fn take(row: &mut Row) -> Result<Vec<Response>> {
    take_at(row, 0)
}

fn take_at(row: &mut Row, depth: usize) -> Result<Vec<Response>> {
    let has_response_field = row.has(Role::Response);
    let ignored = row.ignores(Role::Response);
    let steps = steps(row)?;
    let plural = row.peek(Role::Response).is_some_and(|(name, _)| name.to_lowercase().ends_with('s'));
    let mut responses = match row.take_any(Role::Response)? {
        Value::Null => Vec::new(),
        value => from_value(row, unpacked_responses(value, plural), depth)?,
    };
    if responses.is_empty() && steps.is_none() && !ignored {
        if row.has(Role::Reasoning) && !has_response_field {
            // The row has no response field, so its reasoning field is the whole response.
            if let Some(all) = row.take(Role::Reasoning)? {
                responses = from_value(row, all, depth)?;
            }
        } else if let Some(thinking) = row.take_text(Role::Reasoning)? {
            responses.push(Response { thinking: Some(thinking), ..Response::default() });
        }
        for (name, solution) in row.extract(|name, value| depth < 3 && is_solution(name, value)) {
            for response in from_value(row, solution, depth)? {
                responses.push(Response { generator: response.generator.or(Some(name.clone())), ..response });
            }
        }
    }
    if let Some(steps) = steps {
        ensure!(
            responses.len() <= 1,
            "the row has steps and several responses; give each response a row of its own"
        );
        let response = responses.pop().unwrap_or_default();
        responses.push(Response { steps, text: response.text.filter(|text| !text.is_empty()), ..response });
    }
    let is_flag = row.is_settled(Role::Truncated) || row.get("truncated").is_some_and(|flag| !is_blank(flag));
    if responses.is_empty() {
        // A model can spend all its tokens on thinking that the API hides. That counts as an empty, truncated
        // response, and not as one that is still to be generated.
        let is_cut_off =
            row.peek(Role::Truncated).is_some_and(|(_, reason)| cut_off(&reason, is_flag) == Some(true));
        if !(is_cut_off && has_response_field) {
            return Ok(responses);
        }
        responses.push(Response::default());
    }
    if let [only] = &mut responses[..] {
        only.logprobs =
            only.logprobs.take().or_else(|| row.at("logprobs").filter(|all| !is_blank(all)).map(unpacked));
    }
    for role in [Role::Reasoning, Role::Correct, Role::Answer, Role::Generator, Role::Truncated] {
        for (value, response) in spread(row, role, responses.len())?.into_iter().zip(&mut responses) {
            let Some(value) = value else { continue };
            match role {
                Role::Reasoning => response.thinking = Some(text(&value)),
                Role::Correct => response.label = Some(label(&value)?),
                Role::Answer => response.answer = Some(text(&value)),
                Role::Generator => drop(response.generator.get_or_insert(text(&value))),
                _ => response.cut_off = cut_off(&value, is_flag).or(response.cut_off),
            }
        }
    }
    Ok(responses)
}
