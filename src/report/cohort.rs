//! The sets of traces that a table has rows for: one for each model, data set and group.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::printer::{Report, Sheet};
use crate::methods::Features;
use crate::stats::bootstrap::Questions;
use crate::stats::folds::Folds;
use crate::stats::ranking::{Case, Convention, Ranking, Strata};
use crate::store::rows::{EMPTY_RESPONSE, MISSING_RESPONSE};
use crate::store::{Store, identity};
use crate::terminal::{self, count};
use crate::text::grading;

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
        Some(Case {
            score: self.sign() * score,
            positive,
            question: member.question_index,
            generator: member.generator_index,
        })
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
    #[serde(skip)]
    pub generator_index: u32,
    /// Its question's fold, where the column `question` was asked for.
    #[serde(skip)]
    pub fold: usize,
    pub correct: Option<bool>,
    pub truncated: bool,
    /// Why the model did not read it.
    pub skipped: Option<String>,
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
    /// The number of different generators that wrote them.
    pub generators: usize,
    /// The number of the data set's questions that were asked for, and that the store lacks.
    pub missing_questions: usize,
}

/// Stores that one table may compare, each with the name that its rows get.
pub fn named(stores: &[Store]) -> Result<Vec<(String, Store)>> {
    stores.iter().try_for_each(Store::require_model)?;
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
        // The first release called a question wrong that the model never got to answer.
"SELECT trace_id, dataset, question_id, truncated, skipped, generator{more},
            CASE WHEN skipped <> '{EMPTY_RESPONSE}' AND response_tokens = 0 THEN given_label ELSE correct END AS correct
        FROM traces"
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
    let names =
        |member: &Member| Some(identity::names(&member.question_id, member.more.get("question")?.as_str()?));
    for members in members.chunk_by_mut(|a, b| a.dataset == b.dataset) {
        let folds = Folds::new(members.iter().filter_map(names));
        members.iter_mut().for_each(|member| member.fold = names(member).map_or(0, |names| folds.of(names)));
    }
    let held = store.held_questions()?;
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
    let cohort = |((dataset, _, group), mut members): ((String, _, _), Vec<Member>)| {
        let mut questions = Questions::default();
        let generators =
            Vec::from_iter(members.iter().map(|member| member.generator.clone()).collect::<BTreeSet<_>>());
        for member in &mut members {
            member.question_index = questions.index(&member.question_id);
            member.generator_index = generators.partition_point(|other| *other < member.generator) as u32;
        }
        let missing_questions =
            held.iter().find(|held| held.dataset == dataset).map_or(0, |held| held.missing());
        let own_traces = members.iter().all(|member| member.generator.as_ref() == Some(&store.model().name));
        Cohort {
            model: name.to_owned(),
            dataset,
            group,
            own_traces,
            members,
            questions,
            generators: generators.len(),
            missing_questions,
        }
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
            count(|m| m.truncated && m.skipped.is_none()),
            count(|m| m.skipped.is_some()),
            count(|m| m.correct.is_none() && m.skipped.is_none()),
        ]
    }

    /// Its size in words.
    pub fn census(&self) -> String {
        let [truncated, skipped, unlabelled] = self.counts();
        let right = self.members.iter().filter(|member| member.correct == Some(true)).count();
        let skipped_as = |reason: &str| {
            self.members.iter().filter(|member| member.skipped.as_deref() == Some(reason)).count()
        };
        let some =
            |number: usize, what: &str| if number > 0 { format!(", {number} {what}") } else { String::new() };
        let unfinished = if self.missing_questions > 0 {
            format!("; unfinished, {} missing", count(self.missing_questions, "question"))
        } else {
            String::new()
        };
        format!(
            "{}: {right} right, {truncated} truncated, {skipped} skipped{}{}{}{unfinished}",
            count(self.members.len(), "trace"),
            some(skipped_as(EMPTY_RESPONSE), "of them empty and so wrong"),
            some(skipped_as(MISSING_RESPONSE), "of them with no response"),
            some(unlabelled, "with no gold answer or label"),
        )
    }

    /// A ranking's cases by their generators; none if one generator wrote all of the cohort.
    pub fn by_generator(&self, ranking: &Ranking) -> Strata {
        if self.generators > 1 { Strata::by_generator(ranking.cases()) } else { Strata::default() }
    }

    /// Each question's fold, by its index.
    pub fn folds(&self) -> Vec<usize> {
        let mut folds = vec![0; self.members.len()];
        self.members.iter().for_each(|member| folds[member.question_index as usize] = member.fold);
        folds
    }
}

/// The note for a table in which [`Cohort::marked_model`] marks a model.
pub fn reader_note<'a>(mut cohorts: impl Iterator<Item = &'a Cohort>) -> Option<String> {
    let note = "† The model read responses that it did not write; the papers score a model on its own.";
    cohorts.any(|cohort| !cohort.own_traces).then(|| note.to_owned())
}

/// The heading of `auroc_within` for people.
pub const WITHIN: &str = "AUROC, within";

/// The note for a table that has that column.
pub fn within_note<'a>(mut cohorts: impl Iterator<Item = &'a Cohort>) -> Option<String> {
    let note = "Several generators wrote the traces, and a score may only tell them apart. The AUROC within compares traces of the same generator.";
    cohorts.any(|cohort| cohort.generators > 1).then(|| note.to_owned())
}

/// Adds to a report of some stores what they lack: in a note, and for programs in a column of every row.
pub fn add_shortfalls(report: &mut Report, stores: &[Store]) -> Result<()> {
    let mut missing = BTreeMap::new();
    for (name, store) in named(stores)? {
        store.warn_of_gaps()?;
        for held in store.held_questions()? {
            report.notes.extend(held.shortfall(&format!("Unfinished: {name}")).map(|note| note + "."));
            missing.insert((name.clone(), held.dataset.clone()), held.missing());
        }
        if store.shards()?.iter().any(|shard| shard.content.grader != grading::VERSION) {
            report.notes.push(format!("{name} was graded by an earlier release, which took some wrong answers for right; run `cotlake grade`."));
        }
    }
    report.data.columns.push("missing_questions".into());
    for row in &mut report.data.rows {
        let [model, dataset] = [&row[0], &row[1]].map(|key| key.as_str().unwrap_or_default().to_owned());
        row.push(missing.get(&(model, dataset)).copied().into());
    }
    Ok(())
}
