//! Previewing how an input is parsed, split into steps and graded, without loading a model.

use anyhow::Result;
use cotlake_core::{Events, count};
use cotlake_store::TraceRow;

use super::load::Responses;
use super::rows::Corpus;
use super::segmentation::{self, Ends};
use super::survey::Disagreements;
use crate::InputOptions;

/// What is known of one trace from its text alone.
#[derive(Default)]
pub struct Previewed {
    /// The trace's row of `traces`, without the prompt and the token counts.
    pub row: TraceRow,
    /// Whether the input gives the response.
    pub given: bool,
    /// The text of the reasoning span.
    pub reasoning: String,
    /// Each step's text, and whether the input labels the step as faulty.
    pub steps: Vec<(String, Option<bool>)>,
    /// Our own verdict on the answer, regardless of any given label.
    pub graded: Option<bool>,
}

/// An input that has been read and checked, ready to be shown.
pub struct Preview(Vec<Corpus>);

impl Preview {
    /// Reads the sources.
    pub fn load(sources: &[String], reading: &InputOptions, events: &Events) -> Result<Self> {
        Corpus::load(sources, reading, Responses::Given, events).map(Self)
    }

    /// Hands every trace to `show` in the input's order, and returns the counts as lines of text.
    pub fn each(self, mut show: impl FnMut(Previewed) -> Result<()>) -> Result<Vec<String>> {
        let mut counts = Vec::new();
        for mut corpus in self.0 {
            let questions = corpus.questions();
            corpus.entries.sort_by_key(|entry| entry.row);
            let (mut given, mut right, mut unlabelled, mut truncated, mut empty, mut missing) =
                (0, 0, 0, 0, 0, 0);
            let mut disagreements = Disagreements::default();
            for entry in &corpus.entries {
                let record = corpus.record(entry)?;
                if record.responses.is_empty() {
                    let row = segmentation::base_row(&corpus, entry, &record, 0);
                    show(Previewed { row, ..Previewed::default() })?;
                }
                for (sample, response) in (0..).zip(&record.responses) {
                    let mut row = segmentation::base_row(&corpus, entry, &record, sample);
                    let ends = Ends::of(response, &record, &corpus);
                    let parts = segmentation::segment(&mut row, &response.steps, ends, &corpus.reading)?;
                    let graded = segmentation::grade(&mut row, &corpus.reading);
                    if row.is_unanswered() {
                        missing += 1;
                    } else {
                        given += 1;
                        right += usize::from(row.correct == Some(true));
                        unlabelled += usize::from(row.correct.is_none());
                        truncated += usize::from(row.truncated);
                        empty += usize::from(row.response.trim().is_empty());
                    }
                    disagreements.add(&row.id, row.given_label, graded);
                    let steps = parts.step_rows(&row, &response.steps)?;
                    let steps = steps.into_iter().map(|step| (step.text, step.faulty)).collect();
                    let reasoning = row.response[parts.reasoning].to_owned();
                    let is_given = !row.is_unanswered() || response.text.is_some();
                    show(Previewed { row, given: is_given, reasoning, steps, graded })?;
                }
            }
            let to_generate = corpus.entries.iter().filter(|entry| entry.responses == 0).count();
            let missing = if missing > 0 { format!("; {missing} missing") } else { String::new() };
            let (questions, given) = (count(questions, "question"), count(given, "given response"));
            counts.push(format!(
                "{}: {questions}; {to_generate} to generate; {given} ({right} right, {unlabelled} with no \
                 gold answer or label, {truncated} truncated, {empty} empty){missing}",
                corpus.name,
            ));
            counts.extend(disagreements.report());
        }
        Ok(counts)
    }
}
