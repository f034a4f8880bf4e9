//! From a row to a record: taking each role from the field that has it.

use anyhow::{Result, bail};
use cotlake_core::text::{Pattern, pattern};
use serde_json::Value;

use super::layouts::chat;
use super::roles::Role;
use super::row::{Row, is_blank, text};
use super::{Record, choices, doubts, gold, responses};

/// The relative tolerance with which TheoremQA itself grades answers of type float.
const FLOAT_TOLERANCE: f64 = 0.04;

/// A prompt is stripped from the start of its response only if it has at least this many bytes. A shorter
/// prompt could match by chance.
const SHORTEST_ECHO: usize = 16;

/// An option's letter, or a list of them.
static LETTERS: Pattern =
    Pattern::new(|| pattern(r#"^\[?["']?\(?[A-Ja-e]\)?["']?(?:, ?["'][A-J]["'])*\]?$"#));

fn ambiguous_label(gold: &str) -> String {
    format!(
        "'label' could be {gold}, or say whether the response is right; choose with --field gold=label or --field correct=label"
    )
}

/// Assigns roles to fields such as `solution`, `answer` and `label`, whose meaning depends on the other
/// fields.
pub(super) fn settle_clashes(row: &mut Row) -> Result<()> {
    let labelled = row.has(Role::Correct) || row.get("label").is_some_and(Value::is_boolean);
    if row.get("solution").is_some() && !row.has(Role::Response) && !row.is_settled(Role::Response) {
        if labelled {
            row.assign(Role::Response, "solution");
        } else {
            row.mapping().note(
                "'solution' is the makers' reference; --field response=solution reads it as the response",
            );
        }
    }
    if row.has(Role::Reasoning) && !row.has(Role::Response) {
        row.assign(Role::Response, "content");
    }
    let answered =
        [Role::Response, Role::Steps, Role::Reasoning, Role::Messages].into_iter().any(|role| row.has(role));
    if answered && (row.get("target").is_some() || row.get("gt_answer").is_some()) {
        row.assign(Role::Answer, "answer");
    }
    let has_gold =
        row.peek(Role::Gold).is_some() || row.peek(Role::Aliases).is_some() || row.is_settled(Role::Gold);
    // AGIEval's `label` and AQuA's `correct` hold the right option.
    for key in ["label", "correct"] {
        let is_letter =
            row.get(key).is_some_and(|value| LETTERS.is_match(text(value).trim()) && *value != "F");
        if is_letter && !has_gold && row.has(Role::Choices) {
            row.assign(Role::Gold, key);
        }
    }
    match row.get("label").map(|label| text(label).trim().parse::<f64>().is_ok() || is_blank(label)) {
        Some(true) if row.has(Role::Steps) && !row.has(Role::FirstError) => {
            row.assign(Role::FirstError, "label")
        }
        Some(_) if !answered && !has_gold => row.assign(Role::Gold, "label"),
        Some(_) if !labelled && row.has(Role::Choices) && !has_gold => {
            bail!(ambiguous_label("the right option"))
        }
        Some(_) if answered && !row.has(Role::Correct) => row.assign(Role::Correct, "label"),
        _ => {}
    }
    Ok(())
}

/// Takes the question, with any passage before it and any Alpaca-style `input` after it.
pub(super) fn question(row: &mut Row) -> Result<Option<String>> {
    let (instruction, body) = (row.get("instruction").is_some(), row.get("body").is_some());
    let Some(mut question) = row.take_text(Role::Question)? else { return Ok(None) };
    if instruction && row.get("instruction").is_none() && row.get("input").is_some_and(Value::is_string) {
        question = format!("{question}\n\n{}", text(&row.remove("input")));
    }
    let question = question.trim();
    Ok(Some(match row.take_text(Role::Passage)? {
        Some(passage) => format!("{}{}{question}", passage.trim(), if body { " " } else { "\n\n" }),
        None => question.to_owned(),
    }))
}

/// Converts a row to a record, taking each role from its field.
pub fn record(mut row: Row) -> Result<Record> {
    let names = row.names();
    let had_response = row.has(Role::Response);
    let messages = chat::take_conversation(&mut row)?;
    let last_message = row.peek(Role::Response).filter(|_| !had_response).map(|(_, message)| message);
    let rival_response =
        doubts::rival_response(&row, last_message.as_ref().filter(|message| message["content"].is_string()));
    let label =
        row.at("label").filter(|label| !is_blank(label) && !row.has(Role::Correct) && !row.has(Role::Steps));
    settle_clashes(&mut row)?;
    let label = label.filter(|_| row.is_settled(Role::Correct));
    let has_question = row.has(Role::Question) || !messages.is_empty();
    let prompt = row.take_text(Role::Prompt)?;
    let asked =
        messages.iter().rfind(|message| message.role == "user").map(|message| message.content.clone());
    let question = question(&mut row)?.or(asked).or_else(|| prompt.clone());
    if prompt.is_some() {
        row.mapping().note(
            "The prompt is used as it stands, with no chat template; --field question=prompt applies one",
        );
    }
    let mut record = Record {
        id: row.take_text(Role::Id)?.map(|id| id.trim().to_owned()),
        question_id: row.take_text(Role::QuestionId)?.map(|id| id.trim().to_owned()),
        question: match question.filter(|question| !question.trim().is_empty()) {
            Some(question) => question,
            None if has_question => bail!("the question is missing or empty; fill it in or remove the row"),
            None => bail!(
                "no field looks like the question (there are: {names}); name it with --field question=NAME"
            ),
        },
        messages,
        prompt,
        rival_response,
        ..Record::default()
    };
    let gold = gold::take(&mut row, &mut record)?;
    choices::add(&mut row, &mut record, gold.as_ref())?;
    if let Some(kind) = row.take_text(Role::AnswerType)? {
        record.tolerance = kind.contains("float").then_some(FLOAT_TOLERANCE);
        // Put the answer type back among the plain fields, so that results can be grouped by it.
        row.set_default("answer_type", kind.into());
    }
    if row.take(Role::Picture)?.is_some_and(|picture| !text(&picture).eq_ignore_ascii_case("none")) {
        record.left_out = Some("it needs a picture".into());
    }
    let had_response_field = row.has(Role::Response);
    record.responses = responses::take(&mut row)?;
    // `transformers` pipelines return the prompt followed by the response, so strip the prompt.
    if let Some(prompt) = record.prompt.as_deref().filter(|prompt| prompt.len() >= SHORTEST_ECHO) {
        for response in record.responses.iter_mut().filter(|response| response.steps.is_empty()) {
            if let Some(text) = response.text.as_mut().filter(|text| text.starts_with(prompt)) {
                text.drain(..prompt.len());
                row.mapping().note("A response that begins with its own prompt is read without it");
            }
        }
    }
    if record.responses.is_empty() {
        record.doubt = doubts::without_response(&row, had_response_field);
    }
    if record.gold.is_none() && !row.ignores(Role::Gold) {
        if label.is_some_and(|label| doubts::label_may_be_gold(&label, &record.responses)) {
            bail!(ambiguous_label("the gold answer"));
        }
        record.possible_golds = doubts::possible_golds(&row);
    }
    record.fields = row.into_rest();
    Ok(record)
}
