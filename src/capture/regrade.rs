//! Grading a store again, with no model.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};

use super::{anatomy, measure};
use crate::input::{self, ChoiceGold, ChoiceSurvey, Correction, FieldFlag, Record};
use crate::store::rows::TraceRow;
use crate::store::{Store, Table, TableWriter, identity};
use crate::terminal::{self, count};
use crate::text::grading;

/// What to grade by.
#[derive(Clone, Debug, clap::Args)]
pub struct Regrading {
    /// New gold answers, matched by question, else by id
    #[arg(long, value_name = "FILE")]
    gold: Option<String>,
    /// Labels that win over our grading, matched by trace_id, or by id or question
    #[arg(long, value_name = "FILE")]
    labels: Option<String>,
    /// Grades only this data set
    #[arg(long, value_name = "NAME")]
    dataset: Option<String>,
    /// Gives a role to a field of those files, as in gold=doc.answer
    #[arg(long, value_name = "ROLE=PATH")]
    field: Vec<FieldFlag>,
    /// What a gold answer beside options means when it is not a letter
    #[arg(long, value_name = "HOW")]
    choice_gold: Option<ChoiceGold>,
}

/// A file's rows, found by what identifies their traces.
struct Corrections {
    source: String,
    rows: Vec<Correction>,
    index: HashMap<String, Vec<usize>>,
    /// For each row, what it was first applied to: a question for a gold answer, a trace for a label.
    applied: Vec<Option<String>>,
}

impl Corrections {
    fn read(source: &str, flags: &[FieldFlag], labels: bool) -> Result<Self> {
        let rows = input::read_corrections(source, flags, labels)?;
        let mut index: HashMap<String, Vec<usize>> = HashMap::new();
        for (at, row) in rows.iter().enumerate() {
            let key = match row {
                Correction { trace_id: Some(id), .. } => format!("trace {id}"),
                Correction { question: Some(question), .. } => {
                    format!("text {}", identity::question_id(question))
                }
                Correction { id: Some(id), .. } => format!("id {id}"),
                Correction { question_id: Some(id), .. } => format!("question {id}"),
                _ => bail!("{source} has a row that names no trace; give it a trace_id, an id or a question"),
            };
            index.entry(key).or_default().push(at);
        }
        Ok(Self { source: source.to_owned(), applied: vec![None; rows.len()], rows, index })
    }

    /// The row for a trace. A row that fits two traces, or two rows that differ, are refused.
    fn find(&mut self, trace: &TraceRow) -> Result<Option<&Correction>> {
        let text = identity::question_id(&trace.question);
        let keys = [
            format!("trace {}", trace.trace_id),
            format!("text {text}"),
            format!("id {}", trace.id),
            format!("question {}", trace.question_id),
        ];
        let mut found: Option<usize> = None;
        for &at in keys.iter().filter_map(|key| self.index.get(key)).flatten() {
            let row = &self.rows[at];
            let agrees =
                |given: &Option<String>, own: &str| given.as_deref().is_none_or(|given| given == own);
            let same_trace = agrees(&row.id, &trace.id)
                && agrees(&row.response, &trace.response)
                && trace.generator.as_ref().is_none_or(|own| agrees(&row.generator, own))
                && row.sample.is_none_or(|sample| sample == trace.sample);
            if row.trace_id.is_none()
                && (!agrees(&row.dataset, &trace.dataset) || row.label.is_some() && !same_trace)
            {
                continue;
            }
            let by_text = row.question.is_some() && (row.label.is_none() || row.response.is_some());
            let target =
                if by_text || row.label.is_none() { text.clone() } else { trace.trace_id.to_string() };
            ensure!(
                *self.applied[at].get_or_insert(target.clone()) == target,
                "{}: the row for '{}' fits several traces; add trace_id, sample or dataset to it, or use --dataset",
                self.source,
                trace.id,
            );
            let other = &self.rows[*found.get_or_insert(at)];
            let gold = |row: &Correction| row.gold.as_deref().map(grading::gold_answer);
            ensure!(
                (gold(other), other.label) == (gold(row), row.label),
                "{}: two rows that differ fit the trace '{}'; remove one",
                self.source,
                trace.id,
            );
        }
        Ok(found.map(|at| &self.rows[at]))
    }

    fn report(&self) -> Result<()> {
        let matched = self.applied.iter().flatten().count();
        ensure!(matched > 0, "no row of {} fits a trace; check its ids or questions", self.source);
        terminal::note(format!(
            "{}: {matched} of {} fit a trace",
            self.source,
            count(self.rows.len(), "row")
        ));
        Ok(())
    }
}

fn with_gold(trace: &TraceRow, correction: &Correction) -> Record {
    let Correction { gold, has_choices, usual_choice_gold, .. } = correction.clone();
    // In a file that lists no options, a number has no source whose habit could settle it.
    let usual_choice_gold = usual_choice_gold.filter(|_| has_choices || correction.question.is_some());
    Record { question: trace.question.clone(), gold, has_choices, usual_choice_gold, ..Record::default() }
}

/// Grades every trace again, and rewrites the shards of `traces` in which something changed.
pub fn regrade(store: &Store, settings: &Regrading) -> Result<()> {
    let read = |source: &Option<String>, labels| {
        source.as_ref().map(|source| Corrections::read(source, &settings.field, labels)).transpose()
    };
    let (mut gold, mut labels) = (read(&settings.gold, false)?, read(&settings.labels, true)?);
    let mut shards = store.shards()?;
    shards.retain(|shard| settings.dataset.as_ref().is_none_or(|name| shard.content.dataset == *name));
    ensure!(
        !shards.is_empty(),
        "{} has no traces to grade; check --dataset, or run `cotlake dump`",
        store.root().display()
    );

    // A first pass finds every fault, so that a refused file changes nothing.
    let mut choices = ChoiceSurvey::default();
    for shard in shards.iter().filter(|_| settings.gold.is_some() || settings.labels.is_some()) {
        for trace in store.read_rows::<TraceRow, _>(shard, Table::Traces)? {
            if let Some(correction) = gold.as_mut().map(|gold| gold.find(&trace)).transpose()?.flatten() {
                choices.add(&with_gold(&trace, correction));
            }
            labels.as_mut().map(|labels| labels.find(&trace)).transpose()?;
        }
    }
    gold.iter().chain(&labels).try_for_each(Corrections::report)?;
    let choice_gold = choices.reading(settings.choice_gold)?;

    let staging = store.staging()?;
    let (mut total, mut changed, mut right, mut disagreements) = (0, 0, 0, 0);
    let measured = store.measured()?;
    for shard in shards {
        let reading = measure::Source::of(store, &shard.content.dataset)?.reading;
        let before: Vec<TraceRow> = store.read_rows(&shard, Table::Traces)?;
        let mut traces = before.clone();
        for (trace, before) in traces.iter_mut().zip(&before) {
            if let Some(correction) = gold.as_mut().map(|gold| gold.find(trace)).transpose()?.flatten() {
                let mut record = with_gold(trace, correction);
                choice_gold.inspect(|reading| reading.apply(&mut record));
                trace.gold = record.gold.as_deref().map(grading::gold_answer);
            }
            if let Some(correction) = labels.as_mut().map(|labels| labels.find(trace)).transpose()?.flatten()
            {
                trace.given_label = correction.label;
            }
            let ours = anatomy::grade(trace, &reading);
            disagreements +=
                usize::from(ours.zip(trace.given_label).is_some_and(|(ours, label)| ours != label));
            changed += usize::from(trace.correct != before.correct);
            right += usize::from(trace.correct == Some(true));
        }
        total += traces.len();
        let rollouts = measured.iter().filter(|commit| commit.content.shard == shard.name);
        measure::regrade_rollouts(store, &staging, &shard, rollouts, &traces, &reading)?;
        if traces == before {
            store.remove_superseded(&shard)?;
        } else {
            let mut writer = TableWriter::new(store, &staging, Table::Traces)?;
            writer.write_rows(&traces)?;
            store.replace(shard, vec![writer.finish()?])?;
        }
    }
    terminal::note(format!(
        "Graded {}: {right} right, {changed} changed; {disagreements} given labels disagree with our grading, and win",
        count(total, "trace")
    ));
    Ok(())
}
