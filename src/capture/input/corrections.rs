//! The rows of the files that `grade` takes.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::roles::Role;
use super::row::{Row, is_blank, text};
use super::to_record::{question, settle_clashes};
use super::{ChoiceGold, Record, choices, gold, responses};

/// A new gold answer or label, and what identifies the traces that it is for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    /// The id of one trace.
    pub trace_id: Option<i64>,
    /// The data set.
    pub dataset: Option<String>,
    /// The id of a row.
    pub id: Option<String>,
    /// The id of a question.
    pub question_id: Option<String>,
    /// The question.
    pub question: Option<String>,
    /// The number of a row's response.
    pub sample: Option<u32>,
    /// The model that wrote the response.
    pub generator: Option<String>,
    /// The response.
    pub response: Option<String>,
    /// The gold field as it was written.
    pub gold: Option<String>,
    /// Other spellings of it.
    pub aliases: Vec<String>,
    /// As in a [`Record`].
    pub has_choices: bool,
    /// As in a [`Record`].
    pub usual_choice_gold: Option<ChoiceGold>,
    /// The label.
    pub label: Option<bool>,
}

/// What a row of a file for `grade` says: labels, or else a gold answer.
pub fn corrections(mut row: Row, labels: bool) -> Result<Vec<Correction>> {
    let names = row.names();
    if labels && !row.has(Role::Correct) && !row.has(Role::Steps) {
        // A file that is given as labels may hold a harness's scores for them.
        row.assign(Role::Correct, "label");
        row.assign(Role::Correct, "exact_match");
    }
    settle_clashes(&mut row)?;
    let mut number = |name: &str| -> Result<Option<i64>> {
        let value = Some(row.remove(name)).filter(|value| !is_blank(value));
        value
            .map(|value| {
                text(&value).trim().parse().with_context(|| format!("{name} is {value}, not a whole number"))
            })
            .transpose()
    };
    let (trace_id, sample) = (number("trace_id")?, number("sample")?.map(|sample| sample as u32));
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
        responses.push(super::Response {
            label,
            generator: row.take_text(Role::Generator)?,
            ..Default::default()
        });
    }
    if !has_label && responses.iter().all(|response| response.label.is_none()) {
        bail!("no field looks like a label (there are: {names}); name it with --field correct=NAME");
    }
    let labelled = responses.into_iter().filter(|response| response.label.is_some());
    let one = |response: super::Response| Correction {
        label: response.label,
        generator: response.generator,
        response: response.text.filter(|_| response.thinking.is_none()),
        ..correction.clone()
    };
    Ok(labelled.map(one).collect())
}
