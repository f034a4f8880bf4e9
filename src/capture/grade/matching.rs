//! Matching the rows of a file of gold answers or labels to a store's traces.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, bail, ensure};
use cotlake_core::text::grading;
use cotlake_store::{Dataset, TraceRow, identity};
use serde::{Deserialize, Serialize};

use crate::corpus::segmentation;
use crate::input::{ChoiceGold, ChoiceSurvey, Correction, Record};

/// A file of gold answers or labels, as the store keeps it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Corrections {
    /// The file's name, for messages.
    pub source: String,
    /// The only data set to which the file applies, if `--dataset` named one.
    pub dataset: Option<String>,
    /// The data sets in which the file matched a trace when it was added. In any other data set only its gold
    /// answers apply, and only where the question's text matches.
    pub fitted: BTreeSet<String>,
    /// What a gold answer beside options means when it is not a letter.
    pub choice_gold: Option<ChoiceGold>,
    /// Whether the file's ids are the numbers of the input's rows (`--row-numbers`).
    pub row_numbers: bool,
    pub rows: Vec<Correction>,
}

/// A file of corrections, with its rows indexed by trace id, question text, row id or question id.
pub struct Index {
    pub file: Corrections,
    rows: HashMap<String, Vec<usize>>,
}

fn with_gold(trace: &TraceRow, correction: &Correction) -> Record {
    let Correction { gold, aliases, has_choices, usual_choice_gold, .. } = correction.clone();
    // If the row has neither options nor a question, nothing shows how its source numbers the options.
    let usual_choice_gold = usual_choice_gold.filter(|_| has_choices || correction.question.is_some());
    let question = trace.question.clone();
    Record { question, gold, aliases, has_choices, usual_choice_gold, ..Record::default() }
}

impl Index {
    pub fn new(file: Corrections) -> Result<Self> {
        let mut rows: HashMap<String, Vec<usize>> = HashMap::new();
        for (at, row) in file.rows.iter().enumerate() {
            let key = match row {
                Correction { trace_id: Some(id), .. } => format!("trace {id}"),
                Correction { question: Some(question), .. } => {
                    format!("text {}", identity::question_id(question))
                }
                Correction { id: Some(id), .. } => format!("id {id}"),
                Correction { question_id: Some(id), .. } => format!("question {id}"),
                _ => bail!(
                    "{} has a row that names no trace; give it a trace_id, an id or a question",
                    file.source
                ),
            };
            rows.entry(key).or_default().push(at);
        }
        Ok(Self { file, rows })
    }

    /// Whether a trace's id is only its row number, because the input had no ids. Such an id must not be
    /// matched with the ids in a file of corrections.
    fn is_numbered(&self, trace: &TraceRow, dataset: &Dataset) -> bool {
        // A data set from the first release does not record `lacks_ids`. Its ids are trusted if the file has
        // an id 0 too.
        let lacks_ids = dataset.lacks_ids.unwrap_or_else(|| !self.rows.contains_key("id 0"));
        lacks_ids && !self.file.row_numbers && trace.id == identity::row_of(trace.trace_id).to_string()
    }

    /// The indices of the file's rows that match a trace. Fails if two of them disagree.
    fn find(&self, trace: &TraceRow, dataset: &Dataset) -> Result<Vec<usize>> {
        let Corrections { source, rows, .. } = &self.file;
        if self.file.dataset.as_ref().is_some_and(|name| *name != trace.dataset) {
            return Ok(Vec::new());
        }
        let keys = [
            format!("trace {}", trace.trace_id),
            format!("text {}", identity::question_id(&trace.question)),
            format!("id {}", trace.id),
            format!("question {}", trace.question_id),
        ];
        // An input with one row for each response may number the responses in its own field `sample`.
        let own_sample =
            trace.fields.get("sample").and_then(|sample| sample.parse().ok()).unwrap_or(trace.sample);
        let (is_numbered, mut found) = (self.is_numbered(trace, dataset), Vec::<usize>::new());
        for &at in keys.iter().filter_map(|key| self.rows.get(key)).flatten() {
            let row = &rows[at];
            let agrees =
                |given: &Option<String>, own: &str| given.as_deref().is_none_or(|given| given == own);
            let is_own = |sample: u32| sample == trace.sample && row.id.is_some() || sample == own_sample;
            let same_trace = (is_numbered && row.question.is_some() || agrees(&row.id, &trace.id))
                && agrees(&row.response, &trace.response)
                && trace.generator.as_ref().is_none_or(|own| agrees(&row.generator, own))
                && row.sample.is_none_or(is_own);
            let fits = agrees(&row.dataset, &trace.dataset) && (row.label.is_none() || same_trace);
            if row.trace_id.is_none() && !fits {
                continue;
            }
            ensure!(
                !is_numbered || row.trace_id.is_some() || row.question.is_some() || row.id.is_none(),
                "{source} names its rows by id, but the input of '{}' had no ids, and row numbers are none; give the file \
                 the questions or trace_id, or add --row-numbers if its ids count the input's rows from 0",
                trace.dataset,
            );
            let says = |row: &Correction| (row.gold.as_deref().map(grading::gold_answer), row.label);
            ensure!(
                found.first().is_none_or(|&first| says(&rows[first]) == says(row)),
                "{source}: two rows that differ fit the trace '{}'; remove one",
                trace.id,
            );
            found.push(at);
        }
        Ok(found)
    }

    /// Gives a trace the gold answer or the label of the row that fits it.
    pub fn apply(&self, trace: &mut TraceRow, dataset: &Dataset) -> Result<()> {
        let is_fitted = self.file.fitted.contains(&trace.dataset);
        let found =
            self.find(trace, dataset).or_else(|error| if is_fitted { Err(error) } else { Ok(Vec::new()) })?;
        let mut rows = found.into_iter().map(|at| &self.file.rows[at]);
        match rows.find(|row| is_fitted || row.gold.is_some() && row.question.is_some()) {
            Some(row) if row.label.is_some() => trace.given_label = row.label,
            Some(row) => {
                let mut record = with_gold(trace, row);
                self.file.choice_gold.inspect(|reading| reading.apply(&mut record));
                segmentation::set_gold(trace, &record);
            }
            None => {}
        }
        Ok(())
    }
}

/// A dry run of a new file against all traces, so that a file that matches ambiguously changes nothing.
pub struct DryRun {
    index: Index,
    /// For each row, the id of the question or trace that it matched first. A second, different match is an
    /// error.
    targets: Vec<Option<String>>,
    choices: ChoiceSurvey,
}

impl DryRun {
    pub fn new(file: Corrections) -> Result<Self> {
        let targets = vec![None; file.rows.len()];
        Ok(Self { index: Index::new(file)?, targets, choices: ChoiceSurvey::default() })
    }

    /// Matches the file against one trace. Fails if a row matches two targets, or if two matching rows
    /// disagree.
    pub fn add(&mut self, trace: &TraceRow, dataset: &Dataset) -> Result<()> {
        for at in self.index.find(trace, dataset)? {
            let row = &self.index.file.rows[at];
            let by_text = row.label.is_none() || row.question.is_some() && row.response.is_some();
            let target =
                if by_text { identity::question_id(&trace.question) } else { trace.trace_id.to_string() };
            ensure!(
                *self.targets[at].get_or_insert(target.clone()) == target,
                "{}: the row for '{}' fits several traces; add trace_id, sample or dataset to it, or use --dataset",
                self.index.file.source,
                trace.id,
            );
            if row.gold.is_some() {
                self.choices.add(&with_gold(trace, row));
            }
            self.index.file.fitted.insert(trace.dataset.clone());
        }
        Ok(())
    }

    /// Returns the file with `fitted` and `choice_gold` filled in, and the number of its rows that matched a
    /// trace.
    pub fn finish(self) -> Result<(Corrections, usize)> {
        let (mut file, matched) = (self.index.file, self.targets.iter().flatten().count());
        file.choice_gold = self.choices.reading(file.choice_gold)?.or(file.choice_gold);
        Ok((file, matched))
    }
}
