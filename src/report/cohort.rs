//! The sets of traces that a table has rows for: one for each model, data set and group.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::printer::{Report, Sheet};
use crate::methods::Features;
use crate::stats::bootstrap::Questions;
use crate::stats::ranking::{Case, Convention};
use crate::store::Store;
use crate::terminal::{self, count};

/// The columns of `traces` that a table can be grouped by, beside the input's own fields.
const GROUPING_COLUMNS: [&str; 6] = ["generator", "sample", "correct", "truncated", "question_id", "gold"];

/// The class that metrics call positive.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Positive {
    /// The answer is right, or the step sound or important
    #[value(aliases = ["sound", "important"])]
    Right,
    /// The answer is wrong, or the step faulty or unimportant; scores are negated
    #[value(aliases = ["faulty", "unimportant", "removable"])]
    Wrong,
}

/// Which traces are scored, and how.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Scoring {
    /// Takes only this data set; may be repeated
    #[arg(long, value_name = "NAME")]
    pub dataset: Vec<String>,
    /// Gives each value of an input field, or of `generator`, rows of its own
    #[arg(long, alias = "group-by", value_name = "FIELD")]
    pub by: Option<String>,
    /// The positive class [default: wrong for --of steps, else right]
    #[arg(long, value_name = "CLASS")]
    pub positive: Option<Positive>,
    /// The definitions of AUPR and FPR@95
    #[arg(long, value_enum, default_value_t)]
    pub convention: Convention,
}

impl Scoring {
    /// An empty report whose columns for programs are a cohort's keys and then these.
    pub(super) fn report(&self, columns: &str) -> Report {
        Report {
            data: Sheet::new(Cohort::key_columns(self).into_iter().chain(columns.split_whitespace())),
            ..Report::default()
        }
    }
    /// The sign that turns a score for "right" into one for the positive class.
    pub fn sign(&self) -> f64 {
        if self.positive != Some(Positive::Wrong) { 1.0 } else { -1.0 }
    }

    /// The positive class in a word.
    pub fn positive_name(&self) -> &'static str {
        if self.positive != Some(Positive::Wrong) { "right" } else { "wrong" }
    }

    /// The sentence that every table of traces carries.
    pub fn note(&self) -> String {
        self.note_for(&format!("the answer is {}", self.positive_name()))
    }

    /// The same for any positive class.
    pub fn note_for(&self, class: &str) -> String {
        let convention = match self.convention {
            Convention::Standard => "AUPR is average precision",
            Convention::Coe => "AUPR is a trapezoid area and FPR@95 is interpolated",
        };
        format!("Positive class: {class}. {convention}.")
    }

    /// A labelled trace with this score.
    pub fn case(&self, member: &Member, score: f64) -> Option<Case> {
        let positive = member.correct? == (self.positive != Some(Positive::Wrong));
        Some(Case { score: self.sign() * score, positive, question: member.question_index })
    }
}

/// One trace.
#[derive(Deserialize)]
pub struct Member {
    pub trace_id: i64,
    dataset: String,
    pub question_id: String,
    #[serde(skip)]
    pub question_index: u32,
    pub correct: Option<bool>,
    pub truncated: bool,
    pub skipped: bool,
    generator: Option<String>,
    /// Further columns, where they were asked for.
    #[serde(flatten)]
    pub more: BTreeMap<String, Value>,
}

/// Traces that are ranked against each other.
pub struct Cohort {
    pub model: String,
    pub dataset: String,
    /// The value of the field that the table is grouped by.
    pub group: Option<String>,
    /// Whether the model wrote all the responses that it read.
    pub own_traces: bool,
    pub members: Vec<Member>,
    pub questions: Questions,
}

/// Opens stores that one table may compare, each with the name that its rows get.
pub fn open_stores(paths: &[PathBuf]) -> Result<Vec<(String, Store)>> {
    let stores = paths.iter().map(|path| Store::open(path)).collect::<Result<Vec<_>>>()?;
    stores.iter().try_for_each(Store::warn_of_gaps)?;
    if let Some(other) = stores.iter().find(|store| store.model().final_norm != stores[0].model().final_norm)
    {
        bail!(
            "{} and {} differ in final_norm, so their scores do not compare; dump both with one --final-norm",
            stores[0].root().display(),
            other.root().display()
        );
    }
    for (store, layers) in
        stores.iter().filter_map(|store| Some((store, store.model().captured_layers.as_ref()?)))
    {
        terminal::warn_once(format!(
            "{} has only the layers {layers:?}, so no method that reads states sees any other",
            store.root().display()
        ));
    }
    let named = |store: &Store| match &store.model().name {
        name if stores.iter().filter(|other| other.model().name == *name).count() > 1 => {
            format!("{name} ({})", store.root().display())
        }
        name => name.clone(),
    };
    Ok(stores.iter().map(|store| (named(store), store.clone())).collect())
}

/// A store's cohorts. `columns` are further columns of `traces` for each member to have.
pub fn cohorts(
    name: &str,
    store: &Store,
    features: &Features,
    scoring: &Scoring,
    columns: &[&str],
) -> Result<Vec<Cohort>> {
    let column =
        scoring.by.as_deref().and_then(|by| GROUPING_COLUMNS.into_iter().find(|column| *column == by));
    let grouping = scoring.by.as_ref().map(|_| format!("{} AS grouping", column.unwrap_or("fields")));
    let more: String =
        columns.iter().copied().chain(grouping.as_deref()).map(|column| format!(", {column}")).collect();
    let mut members: Vec<Member> = features.rows(&format!(
        "SELECT trace_id, dataset, question_id, correct, truncated, skipped IS NOT NULL AS skipped, generator{more} FROM traces"
    ))?;
    let place = store.root().display();
    ensure!(!members.is_empty(), "{place} holds no traces yet; run `cotlake dump` to its end");
    members.retain(|member| scoring.dataset.is_empty() || scoring.dataset.contains(&member.dataset));
    if let Some(missing) =
        scoring.dataset.iter().find(|name| members.iter().all(|member| member.dataset != **name))
    {
        bail!("{place} has no data set '{missing}'; check --dataset");
    }
    members.sort_by_key(|member| member.trace_id);
    let (mut groups, mut fields) = (BTreeMap::<_, Vec<Member>>::new(), BTreeSet::new());
    for mut member in members {
        let grouping = member.more.remove("grouping").unwrap_or_default();
        fields.extend(grouping.as_object().into_iter().flat_map(|fields| fields.keys().cloned()));
        let value = scoring.by.as_ref().map(|by| match &grouping {
            Value::Object(fields) => fields
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(by))
                .map_or(&Value::Null, |(_, value)| value),
            value => value,
        });
        let group = value.map(|value| {
            value.as_str().map_or_else(
                || if value.is_null() { String::new() } else { value.to_string() },
                str::to_owned,
            )
        });
        // Whole numbers sort by their size.
        let rank = group.as_ref().and_then(|group| group.parse::<i64>().ok());
        groups.entry((member.dataset.clone(), rank, group)).or_default().push(member);
    }
    if let Some(by) = scoring
        .by
        .as_ref()
        .filter(|by| column.is_none() && !fields.iter().any(|name| name.eq_ignore_ascii_case(by)))
    {
        let known: Vec<&str> = fields.iter().map(String::as_str).chain(GROUPING_COLUMNS).collect();
        bail!("no trace in {place} has a field '{by}'; --by takes one of: {}", known.join(", "));
    }
    let cohort = |((dataset, _, group), mut members): (_, Vec<Member>)| {
        let mut questions = Questions::default();
        members.iter_mut().for_each(|member| member.question_index = questions.index(&member.question_id));
        let own_traces = members.iter().all(|member| member.generator.as_ref() == Some(&store.model().name));
        Cohort { model: name.to_owned(), dataset, group, own_traces, members, questions }
    };
    Ok(groups.into_iter().map(cohort).collect())
}

impl Cohort {
    /// The names of the columns that [`Self::keys`] fills.
    pub fn key_columns(scoring: &Scoring) -> Vec<&'static str> {
        ["model", "dataset"].into_iter().chain(scoring.by.as_ref().map(|_| "group")).collect()
    }

    /// The cells that begin each of its rows.
    pub fn keys(&self) -> Vec<Value> {
        [&self.model, &self.dataset].into_iter().chain(&self.group).map(|key| key.as_str().into()).collect()
    }

    /// Its data set and group.
    pub fn place(&self) -> String {
        self.group.as_ref().map_or(self.dataset.clone(), |group| format!("{} / {group}", self.dataset))
    }

    /// Its model, marked if that read another's traces.
    pub fn marked_model(&self) -> String {
        format!("{}{}", self.model, if self.own_traces { "" } else { " †" })
    }

    /// Its marked model and its place, to head a table.
    pub fn title(&self) -> String {
        format!("{} on {}", self.marked_model(), self.place())
    }

    /// Its model and its place, for a note.
    pub fn name(&self) -> String {
        format!("{} on {}", self.model, self.place())
    }

    /// The number of members that are truncated, skipped, and read but unlabelled.
    pub fn counts(&self) -> [usize; 3] {
        let count = |is: fn(&Member) -> bool| self.members.iter().filter(|member| is(member)).count();
        [
            count(|m| m.truncated && !m.skipped),
            count(|m| m.skipped),
            count(|m| m.correct.is_none() && !m.skipped),
        ]
    }

    /// Its size in words.
    pub fn census(&self) -> String {
        let [truncated, skipped, unlabelled] = self.counts();
        let right =
            self.members.iter().filter(|member| member.correct == Some(true) && !member.skipped).count();
        let unlabelled = if unlabelled > 0 {
            format!(", {unlabelled} with no gold answer or label")
        } else {
            String::new()
        };
        format!(
            "{}: {right} right, {truncated} truncated, {skipped} skipped{unlabelled}",
            count(self.members.len(), "trace")
        )
    }
}

/// The note for a table in which [`Cohort::marked_model`] marks a model.
pub fn reader_note<'a>(mut cohorts: impl Iterator<Item = &'a Cohort>) -> Option<String> {
    let note = "† The model read responses that it did not write; the papers score a model on its own.";
    cohorts.any(|cohort| !cohort.own_traces).then(|| note.to_owned())
}
