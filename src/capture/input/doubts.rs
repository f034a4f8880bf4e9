//! Heuristics that detect when a row's fields may have been given the wrong roles.

use cotlake_core::text::{Pattern, Tags, pattern};
use serde_json::Value;

use super::record::Doubt;
use super::roles::{Role, key};
use super::row::{Row, is_blank, text};
use super::{Response, responses};

/// A text may be a response if it has at least this many words, or this many non-ASCII letters (for scripts
/// that have no spaces).
const LONG: (usize, usize) = (7, 25);

/// Matches the names of fields that a benchmark's authors wrote: reference solutions, explanations, gold
/// answers.
static REFERENCE: Pattern = Pattern::new(|| {
    let word = "reference|ref|gold|golden|gt|ground|truth|true|correct|target|worked|full|official|original|orig|raw|\
        human|expert|long|short|detailed|canonical|label|text|[0-9]+";
    let core = "solutions?|explanations?|rationales?|answers?|proof|equation|formula|hints?";
    pattern(&format!(
        "^(?:(?:{word})_)*(?:{core})(?:_(?:{word}))*$|^(?:reference|ref|gold|gt|ground_truth)_|^cot_content$"
    ))
});
/// Matches the names of fields that are part of the question, or metadata about the row.
static DESCRIPTION: Pattern = Pattern::new(|| {
    pattern(concat!(
        r"(?:^|_)(?:questions?|problems?|prompts?|instructions?|query|input|system|context|passage|support|facts?|lecture|story|",
        r"choices?|options?|source|title|topic|subject|category|theorem|canary|licen[sc]e|citation|url|link|path|file|history)(?:_|$)",
        r"|_(?:type|kind)$|^[a-z]{2}$",
    ))
});
static RESPONSE_NAME: Pattern = Pattern::new(|| {
    pattern(r"response|output|completion|generat|predict|rollout|reply|cot|reasoning|answer|solution|trace")
});
static MARKS_ANSWER: Pattern =
    Pattern::new(|| pattern(r"(?i)\banswer is [^.]|\\boxed\{[^}.]|\n####|</answer>"));
static LETTER_OR_NUMBER: Pattern = Pattern::new(|| pattern(r"^(?:\(?[A-Ja-j][.)]?|[-$]*[0-9][0-9,./]*%?)$"));
/// Matches the names of numeric fields that are clearly not answers.
static BOOKKEEPING: Pattern = Pattern::new(|| {
    pattern(
        r"(?:^|_)(?:id|uid|seed|sample|epoch|level|difficulty|tokens?|length|time|timestamp|temperature|top_[pk]|year|version|file|unnamed:)(?:_|$)|^(?:index|idx|n)$",
    )
});
static TRUTH_AS_ANSWER: Pattern = Pattern::new(|| {
    pattern(
        r"(?i)(?:^\W*|answer(?: is|:)\W*|boxed\{(?:\\text\{)?)(?:yes|no|true|false)\s*(?:[.,!}*]|$)|\b(?:yes|no|true|false)\W*$",
    )
});

/// Looks for a text like a response at or below a field. Returns whether that text marks a final answer (as
/// with `\boxed`), and its path.
fn response_like(path: &str, name: &str, value: &Value) -> Option<(bool, String)> {
    let name = key(name);
    if REFERENCE.is_match(&name) || Role::Gold.is_alias(&name) {
        return None;
    }
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter_map(|(name, value)| response_like(&format!("{path}.{name}"), name, value))
            .max_by_key(|found| found.0),
        Value::Array(items) => items.iter().find_map(|item| response_like(path, &name, item)),
        Value::String(text) => {
            let is_described = DESCRIPTION.is_match(&name);
            let words = text.split_whitespace().filter(|word| word.contains(char::is_alphanumeric)).count();
            let unspaced = text.chars().filter(|c| c.is_alphabetic() && !c.is_ascii()).count();
            let is_long = words >= LONG.0 || unspaced >= LONG.1 || RESPONSE_NAME.is_match(&name) && words > 2;
            let marks_answer = !is_described && MARKS_ANSWER.is_match(text) || Tags::default().closes(text);
            (marks_answer || is_long && !is_described).then(|| (marks_answer, path.to_owned()))
        }
        _ => None,
    }
}

/// Looks for a reason not to generate a response for a row that has none. Call it after all other roles are
/// taken. `had_field` says that the row has a response field, which is blank.
pub fn without_response(row: &Row, had_field: bool) -> Option<Doubt> {
    if row.ignores(Role::Response) {
        return None;
    }
    let unread = row.fields().filter_map(|(name, value)| response_like(name, name, value));
    let unread =
        unread.reduce(|best, next| if next.0 && !best.0 { next } else { best }).map(|(_, path)| path);
    let [label, generator] = [Role::Correct, Role::Generator].map(|role| row.peek(role));
    let response = Response {
        label: label.as_ref().and_then(|(_, label)| responses::label(label).ok()),
        generator: generator.as_ref().map(|(_, generator)| text(generator)),
        is_missing: true,
        ..Response::default()
    };
    let error = row.at("error").filter(|error| had_field && !is_blank(error) && *error != false);
    let error = error.map(|error| ("error".to_owned(), error));
    match (unread, label.or(generator).or(error)) {
        (Some(field), _) if !had_field => Some(Doubt::Unread(field)),
        (_, Some((field, _))) | (Some(field), None) => Some(Doubt::Missing(field, Box::new(response))),
        (None, None) => None,
    }
}

/// Data sets also keep reference solutions in `output` or in the last message. If the response comes from
/// there while another field looks like a model's response, returns the names of both.
pub fn rival_response(row: &Row, last_message: Option<&Value>) -> Option<[String; 2]> {
    let output = row.get("output").filter(|output| output.is_string() && !row.is_settled(Role::Response));
    let (source, own) = output
        .map(|output| ("'output'", output))
        .or(last_message.map(|message| ("the last message", &message["content"])))?;
    let is_rival = |(name, value): &(&str, &Value)| {
        value.is_string()
            && text(value).trim() != text(own).trim()
            && RESPONSE_NAME.is_match(&key(name))
            && !Role::Reasoning.is_alias(&key(name))
            && response_like(name, name, value).is_some_and(|(marks_answer, _)| marks_answer)
    };
    row.fields().find(is_rival).map(|(name, _)| [source.to_owned(), name.to_owned()])
}

/// The fields with no role that hold an option's letter or a number, as a gold answer would.
pub fn possible_golds(row: &Row) -> Vec<String> {
    fn below(path: &str, name: &str, value: &Value, found: &mut Vec<String>) {
        match value {
            _ if BOOKKEEPING.is_match(&key(name)) || is_blank(value) => {}
            Value::Object(fields) if !path.contains('.') => {
                fields.iter().for_each(|(name, value)| below(&format!("{path}.{name}"), name, value, found))
            }
            value if LETTER_OR_NUMBER.is_match(text(value).trim()) => found.push(path.to_owned()),
            _ => {}
        }
    }
    let mut found = Vec::new();
    row.fields().for_each(|(name, value)| below(name, name, value, &mut found));
    found
}

/// Whether the field `label` could be the gold answer to a yes-or-no question, instead of a correctness
/// label.
pub fn label_may_be_gold(label: &Value, responses: &[Response]) -> bool {
    let answers_with_truth = |response: &Response| {
        response.text.as_deref().is_some_and(|text| TRUTH_AS_ANSWER.is_match(text.trim()))
    };
    matches!(text(label).trim().to_lowercase().as_str(), "yes" | "no")
        || responses.iter().any(answers_with_truth)
}
