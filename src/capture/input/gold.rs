//! A row's gold answer and its aliases.

use anyhow::{Result, bail};
use cotlake_core::text::grading;
use serde_json::Value;

use super::Record;
use super::literal::unpacked;
use super::roles::{Role, key};
use super::row::{Row, is_blank, text};

/// Whether a cell holds what pandas or a spreadsheet writes for no value.
fn is_filler(gold: &Value) -> bool {
    let gold = text(gold).trim().to_lowercase();
    matches!(gold.as_str(), "nan" | "n/a" | "#n/a" | "#name?")
        || gold.starts_with('#') && !gold.starts_with("##") && gold.ends_with('!')
}

/// The items of a list. Null has no items, and any other value is one item.
fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        one => vec![one],
    }
}

/// Parses a cell that holds a list of strings as text. Any other value is unchanged: `[0, 5]` may be an
/// interval.
fn with_texts_unpacked(value: Value) -> Value {
    Some(unpacked(value.clone())).filter(|list| list[0].is_string()).unwrap_or(value)
}

/// An answer as text, between `brackets` if it is a list. A list of one text is that text.
fn spelt(answer: &Value, brackets: [char; 2]) -> String {
    match answer.as_array().map(Vec::as_slice) {
        Some([Value::String(only)]) => only.clone(),
        Some(parts) => {
            let separator = if parts.iter().any(Value::is_string) { ", " } else { "," };
            let parts: Vec<String> = parts.iter().map(|part| spelt(part, brackets)).collect();
            format!("{}{}{}", brackets[0], parts.join(separator), brackets[1])
        }
        None => text(answer),
    }
}

/// Moves a row's gold answer and its aliases into the record, and returns the answer as the row had it.
pub fn take(row: &mut Row, record: &mut Record) -> Result<Option<Value>> {
    let reference = row.get("solution").map(text).filter(|solution| solution.contains("\\boxed"));
    if reference.is_some() && !row.has(Role::Gold) && !row.has(Role::Aliases) {
        row.assign(Role::Gold, "solution");
    }
    let source = row.peek(Role::Gold).map(|(name, _)| name);
    let mut aliases = items(with_texts_unpacked(row.take_any(Role::Aliases)?));
    let mut gold = with_texts_unpacked(row.take_any(Role::Gold)?);
    if gold.is_object() {
        // TriviaQA gives the answer as an object, and so does verl for a question with several answers.
        let known = ["value", "aliases", "target"].into_iter().flat_map(|name| items(gold[name].clone()));
        aliases.splice(..0, known);
        if aliases.is_empty() {
            bail!("the gold answer is an object; name the part to use with --field gold=PATH");
        }
        gold = Value::Null;
    }
    aliases.retain(|alias| !is_blank(alias));
    if is_blank(&gold) || gold.as_array().is_some_and(|parts| parts.iter().all(is_blank)) {
        gold = if aliases.is_empty() { return Ok(None) } else { aliases.remove(0) };
    }
    if is_filler(&gold) {
        row.mapping().note("A gold answer of NaN, N/A or a spreadsheet's error counts as missing");
        return Ok(None);
    }
    let is_words = |item: &Value| {
        item.as_str().is_some_and(|item| item.chars().filter(|c| c.is_alphabetic()).count() > 2)
    };
    let may_be_aliases = gold.get(1).is_some() && items(gold.clone()).iter().all(is_words);
    if let Some(source) = source.as_ref().filter(|_| may_be_aliases && !row.is_settled(Role::Gold)) {
        row.mapping().warn(format!("a list in '{source}' is read as one answer of several parts, in order; if its items are alternatives, add --field aliases={source}"));
    }
    record.gold = Some(spelt(&gold, ['[', ']']));
    record.aliases = aliases.iter().map(|alias| spelt(alias, ['[', ']'])).collect();
    // The grader could take `[1,2]` for an interval. A JSON list of two is a pair, so accept `(1,2)` too.
    if gold.as_array().is_some_and(|parts| parts.len() == 2) {
        record.aliases.push(spelt(&gold, ['(', ')']));
    }
    let is_contradicted =
        || reference.as_ref().is_some_and(|solution| !grading::are_equal(solution, &text(&gold)));
    let may_be_own =
        |name: &String| key(name) == "final_answer" || key(name) == "answer" && is_contradicted();
    record.doubtful_gold = source.filter(|name| !gold.is_array() && may_be_own(name));
    Ok(Some(gold))
}
