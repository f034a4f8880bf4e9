//! The rows of the files of gold answers or labels that `cotlake grade` takes.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::roles::Role;
use super::row::{Row, is_blank, text};
use super::to_record::{question, settle_clashes};
use super::{ChoiceGold, Record, Response, choices, gold, responses};

/// A new gold answer or label, with the fields that identify the traces to which it applies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    /// The id of one trace.
    pub trace_id: Option<i64>,
    /// The name of the traces' data set.
    pub dataset: Option<String>,
    /// The id of the input row that the traces came from.
    pub id: Option<String>,
    /// The id of a question.
    pub question_id: Option<String>,
    /// The question's text.
    pub question: Option<String>,
    /// The index of the response among its row's responses.
    pub sample: Option<u32>,
    /// The model that wrote the response.
    pub generator: Option<String>,
    /// The response's text.
    pub response: Option<String>,
    /// The gold field as it was written.
    pub gold: Option<String>,
    /// Other spellings of the gold answer, each of which is right.
    pub aliases: Vec<String>,
    /// Whether the row lists multiple-choice options in a field of their own.
    pub has_choices: bool,
    /// How this kind of file usually numbers its options, if known.
    pub usual_choice_gold: Option<ChoiceGold>,
    /// Whether the response is right.
    pub label: Option<bool>,
}

/// Parses a row of a file for `cotlake grade`: as correctness labels if `labels`, else as a gold answer.
pub fn corrections(mut row: Row, labels: bool) -> Result<Vec<Correction>> {
    let names = row.names();
    if labels && !row.has(Role::Correct) && !row.has(Role::Steps) {
        // The user passed this file as labels, so a harness's `exact_match` score does count as a label here.
        row.assign(Role::Correct, "label");
        row.assign(Role::Correct, "exact_match");
    }
    settle_clashes(&mut row)?;
    let mut number = |name: &str| -> Result<Option<i64>> {
        let Some(value) = Some(row.remove(name)).filter(|value| !is_blank(value)) else { return Ok(None) };
        let parsed = text(&value).trim().parse::<i64>();
        parsed.map(Some).with_context(|| format!("{name} is {value}, not a whole number"))
    };
    let trace_id = number("trace_id")?;
    let sample =
        number("sample")?.map(u32::try_from).transpose().context("sample is negative or too large")?;
    let mut record = Record { question: question(&mut row)?.unwrap_or_default(), ..Record::default() };
    let has_gold = row.has(Role::Gold) || row.has(Role::Aliases);
    let gold = if labels { None } else { gold::take(&mut row, &mut record)? };
    choices::add(&mut row, &mut record, gold.as_ref())?;
    let correction = Correction {
        trace_id,
        sample,
        dataset: row.get("dataset").filter(|name| !is_blank(name)).map(text),
        id: row.take_text(Role::Id)?.map(|id| id.trim().to_owned()),
        question_id: row.take_text(Role::QuestionId)?.map(|id| id.trim().to_owned()),
        question: Some(record.question).filter(|question| !question.is_empty()),
        gold: record.gold,
        aliases: record.aliases,
        has_choices: record.has_choices,
        usual_choice_gold: record.usual_choice_gold,
        ..Correction::default()
    };
    if !labels {
        if !has_gold && gold.is_none() {
            bail!("no field looks like the gold answer (there are: {names}); name it with --field gold=NAME");
        }
        return Ok(gold.map(|_| correction).into_iter().collect());
    }
    let has_label = row.has(Role::Correct);
    let mut responses = responses::take(&mut row)?;
    if responses.is_empty() {
        let label = row.take(Role::Correct)?.as_ref().map(responses::label).transpose()?;
        let generator = row.take_text(Role::Generator)?;
        responses.push(Response { label, generator, ..Response::default() });
    }
    if !has_label && responses.iter().all(|response| response.label.is_none()) {
        bail!("no field looks like a label (there are: {names}); name it with --field correct=NAME");
    }
    let labelled = responses.into_iter().filter(|response| response.label.is_some());
    let one = |response: Response| Correction {
        label: response.label,
        generator: response.generator,
        response: response.text.filter(|_| response.thinking.is_none()),
        ..correction.clone()
    };
    Ok(labelled.map(one).collect())
}
