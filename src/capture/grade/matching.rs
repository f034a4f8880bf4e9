//! Which row of a file of gold answers or labels is for which trace.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, bail, ensure};
use cotlake_core::text::grading;
use cotlake_store::dataset::Dataset;
use cotlake_store::identity;
use cotlake_store::rows::TraceRow;
use serde::{Deserialize, Serialize};

use crate::corpus::segmentation;
use crate::input::{ChoiceGold, ChoiceSurvey, Correction, Record};

/// A file of gold answers or labels, as the store keeps it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Corrections {
    /// The file's name, for messages.
    pub source: String,
    /// The one data set that it is for.
    pub dataset: Option<String>,
    /// The data sets in which it fitted a trace. In any other, only a gold answer applies, and by the question's text.
    pub fitted: BTreeSet<String>,
    /// What a gold answer beside options means when it is not a letter.
    pub choice_gold: Option<ChoiceGold>,
    /// Whether its ids are the numbers of the input's rows.
    pub row_numbers: bool,
    pub rows: Vec<Correction>,
}

/// A file's rows, found by what identifies their traces.
pub struct Index {
    pub file: Corrections,
    rows: HashMap<String, Vec<usize>>,
}

fn with_gold(trace: &TraceRow, correction: &Correction) -> Record {
    let Correction { gold, aliases, has_choices, usual_choice_gold, .. } = correction.clone();
    // In a file that lists no options, a number has no source whose habit could settle it.
    let usual_choice_gold = usual_choice_gold.filter(|_| has_choices || correction.question.is_some());
    Record {
        question: trace.question.clone(),
        gold,
        aliases,
        has_choices,
        usual_choice_gold,
        ..Record::default()
    }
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

    /// Whether a trace's id is only the number of its row, which says nothing of the ids in another file.
    fn is_numbered(&self, trace: &TraceRow, dataset: &Dataset) -> bool {
        // A data set that does not record it may have real ids, and is trusted to if the file counts from 0 too.
        let lacks_ids = dataset.lacks_ids.unwrap_or_else(|| !self.rows.contains_key("id 0"));
        lacks_ids && !self.file.row_numbers && trace.id == identity::row_of(trace.trace_id).to_string()
    }

    /// The numbers of the rows that fit a trace. Rows that differ are refused.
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
        // An input with a row for each response may number them in a field of its own.
        let own_sample =
            trace.fields.get("sample").and_then(|sample| sample.parse().ok()).unwrap_or(trace.sample);
        let (is_numbered, mut found) = (self.is_numbered(trace, dataset), Vec::<usize>::new());
        for &at in keys.iter().filter_map(|key| self.rows.get(key)).flatten() {
            let row = &rows[at];
            let agrees =
                |given: &Option<String>, own: &str| given.as_deref().is_none_or(|given| given == own);
            let same_trace = (is_numbered && row.question.is_some() || agrees(&row.id, &trace.id))
                && agrees(&row.response, &trace.response)
                && trace.generator.as_ref().is_none_or(|own| agrees(&row.generator, own))
                && row
                    .sample
                    .is_none_or(|sample| sample == trace.sample && row.id.is_some() || sample == own_sample);
            if row.trace_id.is_none()
                && (!agrees(&row.dataset, &trace.dataset) || row.label.is_some() && !same_trace)
            {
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

/// Tries a new file on all traces, so that one which fits badly changes nothing.
pub struct Trial {
    index: Index,
    /// For each row, what it first fitted: a question for a gold answer, a trace for a label.
    targets: Vec<Option<String>>,
    choices: ChoiceSurvey,
}

impl Trial {
    pub fn new(file: Corrections) -> Result<Self> {
        Ok(Self {
            targets: vec![None; file.rows.len()],
            index: Index::new(file)?,
            choices: ChoiceSurvey::default(),
        })
    }

    /// A row that fits two traces, or two rows that differ, are refused.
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

    /// The file with what the trial has shown of it, and the number of its rows that fit a trace.
    pub fn finish(self) -> Result<(Corrections, usize)> {
        let (mut file, matched) = (self.index.file, self.targets.iter().flatten().count());
        file.choice_gold = self.choices.reading(file.choice_gold)?.or(file.choice_gold);
        Ok((file, matched))
    }
}
