//! What is computed from a trace's text alone: its reasoning span, its steps and its grade.

use std::ops::Range;

use anyhow::{Context, Result, anyhow};
use cotlake_core::shorten;
use cotlake_core::text::arithmetic::Results;
use cotlake_core::text::grading::{self, Attempt, Leniency};
use cotlake_core::text::{Tags, Think, steps};
use cotlake_store::{MISSING_RESPONSE, StepRow, TraceRow, identity};

use super::rows::{Corpus, Entry};
use crate::InputOptions;
use crate::input::{Record, Response, Step};

/// Where a response's reasoning and steps lie, in bytes.
#[derive(Default)]
pub struct Segmentation {
    /// The reasoning span.
    pub reasoning: Range<usize>,
    /// The steps, which together cover the reasoning span.
    pub steps: Vec<Range<usize>>,
}

/// Joins a given response into one text. Thinking from a separate field goes first, between the thinking
/// tags.
pub fn compose(response: &Response, tags: &Tags) -> String {
    compose_between(response, tags, tags)
}

/// Like [`compose`], but thinking from a separate field goes between `marks`.
pub fn compose_between(response: &Response, tags: &Tags, marks: &Tags) -> String {
    let joined = || response.steps.iter().map(|step| step.text.as_str()).collect::<Vec<_>>().join("\n");
    let text = response.text.as_deref().filter(|text| !text.trim().is_empty());
    let thinking = response.thinking.as_deref().map(|all| &all[tags.spans(all, false).reasoning]);
    match (thinking, text) {
        (None, None) if !response.steps.is_empty() => joined(),
        (None, _) => response.text.clone().unwrap_or_default(),
        // Some logs keep the thinking both in its own field and in the text.
        (Some(_), Some(text)) if tags.closes(text) => text.to_owned(),
        (Some(thinking), Some(text)) => format!("{}{thinking}{}{text}", marks.open, marks.close),
        (Some(thinking), None) => format!("{}{thinking}", marks.open),
    }
}

/// Where the given steps lie in a response.
pub fn locate_steps(response: &str, reasoning: Range<usize>, given: &[Step]) -> Result<Vec<Range<usize>>> {
    if given.is_empty() {
        return Ok(Vec::new());
    }
    steps::locate(response, reasoning, given.iter().map(|step| step.text.as_str())).map_err(|index| {
        anyhow!(
            "step {index} ('{}') is not in the response; ignore one of them with --field steps= or --field response=",
            shorten(given[index].text.trim(), 40)
        )
    })
}

/// The row of `traces` for a record's response number `sample`, with the columns that come straight from the
/// input.
pub fn base_row(corpus: &Corpus, entry: &Entry, record: &Record, sample: u32) -> TraceRow {
    let given = record.responses.get(sample as usize);
    let mut row = TraceRow {
        trace_id: identity::trace_id(&corpus.name, entry.row.into(), sample),
        id: record.id.clone().unwrap_or_else(|| entry.row.to_string()),
        dataset: corpus.name.clone(),
        question_id: record.question_id.clone().unwrap_or_default(),
        sample,
        generator: given.and_then(|given| given.generator.clone()),
        question: record.question.clone(),
        response: given.map(|given| compose(given, &corpus.reading.tags)).unwrap_or_default(),
        skipped: given
            .filter(|given| given.is_missing && given.cut_off != Some(true))
            .map(|_| MISSING_RESPONSE.into()),
        given_label: given.and_then(|given| given.label),
        given_answer: given.and_then(|given| given.answer.clone()),
        at_budget: given.and_then(|given| given.at_budget),
        tolerance: record.tolerance,
        fields: record.fields.clone(),
        ..TraceRow::default()
    };
    set_gold(&mut row, record);
    row
}

/// Copies the record's gold answer, and its accepted spellings, into the row.
pub fn set_gold(row: &mut TraceRow, record: &Record) {
    row.gold = record.gold.as_deref().map(grading::gold_answer);
    let accepted = record.gold.as_deref().map(|gold| grading::accepted_answers(gold, &record.aliases));
    row.set_accepted_answers(&accepted.unwrap_or_default());
}

/// Fills in the row's answer and `correct`, for which a given label wins. Returns our own verdict regardless.
pub fn grade(row: &mut TraceRow, reading: &InputOptions) -> Option<bool> {
    let spans = reading.tags.spans(&row.response, false);
    let conclusions = Vec::from_iter(spans.conclusions.into_iter().map(|part| &row.response[part]));
    let attempt = Attempt {
        question: &row.question,
        gold: row.gold.as_deref().filter(|_| !row.is_unanswered()),
        accepted: &row.accepted_answers(),
        conclusions: &conclusions,
        is_cut_off: row.truncated && !spans.runs_past_end,
        stated: row.given_answer.as_deref(),
    };
    let tolerance = reading.leniency.tolerance.or(row.tolerance);
    let verdict = grading::grade(&attempt, Leniency { tolerance, ..reading.leniency });
    (row.answer, row.answer_key, row.correct) =
        (verdict.answer, verdict.key, row.given_label.or(verdict.correct));
    verdict.correct
}

/// What a response's text does not show about how it began and ended.
#[derive(Clone, Copy)]
pub struct Ends {
    /// Whether the prompt opened the reasoning, so that the response starts inside it.
    pub opened: bool,
    /// Whether the response stopped at a token limit.
    pub cut_off: bool,
}

impl Ends {
    /// Infers both facts for a given response, from its prompt, its finish reason and its generator's use of
    /// tags.
    pub fn of(response: &Response, record: &Record, corpus: &Corpus) -> Self {
        let empty =
            response.is_missing || response.text.as_deref().is_some_and(|text| text.trim().is_empty());
        let InputOptions { tags, think, .. } = &corpus.reading;
        let prompt_opens = *think == Think::Auto && record.prompt_opens(tags);
        let may_be_opened = corpus.habits.of(record, response).opened || prompt_opens;
        let opened = may_be_opened && response.cut_off.is_none() && !empty;
        Self { opened, cut_off: response.cut_off == Some(true) }
    }
}

/// Finds the spans and steps of a row's response, and marks the row if it is truncated.
pub fn segment(
    row: &mut TraceRow,
    given: &[Step],
    ends: Ends,
    reading: &InputOptions,
) -> Result<Segmentation> {
    let spans = reading.tags.spans(&row.response, ends.opened);
    row.truncated = ends.cut_off || spans.unclosed;
    let mut steps = locate_steps(&row.response, spans.reasoning.clone(), given)?;
    if given.is_empty() {
        steps = steps::split(&row.response, spans.reasoning.clone(), reading.split.unwrap_or_default());
    }
    Ok(Segmentation { reasoning: spans.reasoning, steps })
}

impl Segmentation {
    /// The trace's rows of `steps`, with their labels. `tokens` is left at 0 for the caller to fill in.
    pub fn step_rows(&self, row: &TraceRow, given: &[Step]) -> Result<Vec<StepRow>> {
        let step_row = |(step, range): (usize, &Range<usize>)| {
            let Step { faulty, category, fields, .. } = given.get(step).cloned().unwrap_or_default();
            let text = row.response[range.clone()].to_owned();
            StepRow { trace_id: row.trace_id, step, text, tokens: 0, faulty, category, fields }
        };
        let mut rows: Vec<StepRow> = self.steps.iter().enumerate().map(step_row).collect();
        check_results(row, &mut rows)?;
        Ok(rows)
    }
}

/// Labels unlabelled steps by the true intermediate results in the row's field `step_answers`. Steps after
/// the first wrong one get no label.
fn check_results(row: &TraceRow, steps: &mut [StepRow]) -> Result<()> {
    let unlabelled = steps.iter().all(|step| step.faulty.is_none());
    let Some(field) = row.fields.get(Results::FIELD).filter(|_| unlabelled) else { return Ok(()) };
    let results = Results::parse(field).with_context(|| {
        format!("{}: '{}' must be an object of numbers, such as {{\"3x\": 12}}", row.name(), Results::FIELD)
    })?;
    // The last step of a response that was cut off may end in the middle of a number.
    let whole = steps.len().saturating_sub(usize::from(row.truncated));
    let mut erred = false;
    for step in &mut steps[..whole] {
        if let Some((name, wrong)) = results.judge(&step.text) {
            step.category.get_or_insert_with(|| name.to_owned());
            step.faulty = (!erred).then_some(wrong);
            erred |= wrong;
        }
    }
    Ok(())
}
