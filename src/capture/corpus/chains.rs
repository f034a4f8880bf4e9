//! Reading an input as chains of steps, to train a model on.

use std::collections::BTreeMap;

use anyhow::Result;
use cotlake_core::Events;
use cotlake_core::text::{Pattern, grading, pattern};
use cotlake_store::TraceRow;

use super::load::Responses;
use super::options::InputOptions;
use super::rows::Corpus;
use super::segmentation::{self, Ends};
use crate::input::{Record, Response};

/// Matches GSM8K's calculator annotations, such as `<<2+2=4>>`. They are removed, as no model's response has
/// them.
static CALCULATOR: Pattern = Pattern::new(|| pattern(r"<<[^<>\n]*>>"));

/// A response to a question, cut into steps.
pub struct Chain {
    /// The hash of the question's id. Questions are taken in the order of this hash.
    pub order: u64,
    /// The question's text.
    pub question: String,
    /// The text of each step.
    pub steps: Vec<String>,
    /// The gold answer.
    pub gold: Option<String>,
    /// Whether the chain's final answer is right.
    pub correct: Option<bool>,
}

/// The row's reference solution as a response that is labelled correct, if the row has such a solution.
fn solution(record: &Record) -> Option<Response> {
    // A gold field that only states its answer, as in `The answer is 4.`, has no reasoning.
    let is_worked = |gold: &&String| {
        grading::gold_answer(gold).split_whitespace().count() + 3 < gold.split_whitespace().count()
    };
    let worked = record.gold.as_ref().filter(|gold| gold.contains("\n####") || is_worked(gold));
    let text = CALCULATOR.replace_all(record.solution().or(worked)?, "");
    let reasoning = text.rsplit_once("\n####").map_or(&*text, |(reasoning, _)| reasoning);
    Some(Response { text: Some(reasoning.to_owned()), label: Some(true), ..Response::default() })
}

/// Returns every chain in the sources, sorted by [`Chain::order`], and counts by reason the rows that gave
/// none.
pub fn chains(
    sources: &[String],
    reading: &InputOptions,
    events: &Events,
) -> Result<(Vec<Chain>, BTreeMap<String, usize>)> {
    let (mut chains, mut left_out) = (Vec::new(), BTreeMap::new());
    let reading = InputOptions { generate_missing: true, ..reading.clone() };
    for corpus in Corpus::load(sources, &reading, Responses::Given, events)? {
        for entry in &corpus.entries {
            let mut record = corpus.record(entry)?;
            if record.responses.is_empty() {
                match solution(&record) {
                    Some(solution) => record.responses.push(solution),
                    None => *left_out.entry("no response or worked solution".to_owned()).or_default() += 1,
                }
            }
            for (sample, given) in (0..).zip(&record.responses).filter(|(_, given)| !given.is_missing) {
                let mut row = segmentation::base_row(&corpus, entry, &record, sample);
                let ends = Ends::of(given, &record, &corpus);
                let segments = segmentation::segment(&mut row, &given.steps, ends, &corpus.reading)?;
                let correct = given.label.or_else(|| segmentation::grade(&mut row, &corpus.reading));
                let steps = segments.steps.into_iter().map(|step| row.response[step].to_owned()).collect();
                let TraceRow { question, gold, .. } = row;
                chains.push(Chain { order: entry.order, question, steps, gold, correct });
            }
        }
    }
    chains.sort_by_key(|chain| chain.order);
    Ok((chains, left_out))
}

/// The text of every question in a source. `--dataset` and `--field` in `reading` describe another input, so
/// they are ignored.
pub fn questions(source: &str, reading: &InputOptions, events: &Events) -> Result<Vec<String>> {
    let reading = InputOptions { dataset: None, fields: Default::default(), ..reading.clone() };
    let mut questions = Vec::new();
    for corpus in Corpus::load(&[source.to_owned()], &reading, Responses::Dropped, events)? {
        for entry in &corpus.entries {
            questions.push(corpus.record(entry)?.question);
        }
    }
    Ok(questions)
}
