//! A method's SQL file: one SELECT, with `-- key: value` comments that declare how to use it.

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use cotlake_store::{Table, identity};

use super::score::Score;
use crate::derived::cache::Group;
use crate::engine::{Catalog, Parameters, Query};

/// The columns and fields that hold labels, and the stored scores that are made from them.
const LABELS: [&str; 7] =
    ["correct", "given_label", "faulty", "label", "step_outcome", "exact_match", "math_verify"];
/// Further names that reveal a step's label.
const STEP_LABELS: &[&str] = &["consequential", "half_consequential", "important", "fate"];
/// Further names that reveal a trace's label: the gold answer, and the step scores that read the gold answer.
const TRACE_LABELS: &[&str] =
    &["gold", "gold_aliases", "info_gain", "info_contrast", "math_shepherd", "advantage_correct"];
/// The tables whose rows depend on the gold answer.
const TABLES_BY_GOLD: [Table; 2] = [Table::Answers, Table::Necessity];

/// What a step's stored value says of its importance.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Importance {
    /// A higher value means a more important step.
    #[default]
    Higher,
    /// A lower value means a more important step.
    Lower,
    /// A value further from zero means a more important step.
    Magnitude,
    /// A higher value means a more important step, but says nothing about whether the step is sound.
    Only,
    /// The value says nothing about importance.
    None,
}

impl Importance {
    /// Converts a stored value into one that is higher for a more important step.
    pub fn of(self, value: f64) -> f64 {
        match self {
            Self::Lower => -value,
            Self::Magnitude => value.abs(),
            _ => value,
        }
    }
}

/// A method's name, its SQL, and the parameter values that override the SQL's defaults.
pub(super) type BuiltIn = (&'static str, &'static str, &'static [(&'static str, f64)]);

/// A function that gives a method's values. It is passed the method's `sql`, which may select its inputs.
pub(crate) type Compute = fn(&Catalog, &str) -> Result<Vec<Score>>;

/// A parsed SQL file, or a score that is fitted.
#[derive(Clone, Debug, Default)]
pub struct Method {
    /// Its name in `scores` and in tables.
    pub name: String,
    /// The file's text.
    pub sql: String,
    /// The parameters' values.
    pub parameters: Parameters,
    /// Whether a lower value means "more likely right"; `None` if the file does not say.
    pub lower_is_better: Option<bool>,
    /// Whether its values are probabilities of being right.
    pub is_probability: bool,
    /// Whether a trace's value depends only on rows of the same question, so that groups of shards can be
    /// scored separately.
    pub per_trace: bool,
    /// Whether it runs on one shard at a time, since it holds the states of every step that it reads.
    pub(crate) by_shard: bool,
    /// Whether it scores only the traces of questions that have several responses.
    pub needs_samples: bool,
    /// Whether it scores steps, and not whole traces.
    pub per_step: bool,
    /// What a step's value says of its importance.
    pub importance: Importance,
    /// Whether it is fitted to the labels of other folds. The built-in methods that are have no SQL.
    pub is_trained: bool,
    /// Whether its SQL reads the labels that it is evaluated against, or anything derived from those labels.
    pub reads_labels: bool,
    /// Why it has no scores, if it has none and the reason is known.
    pub why_empty: Option<&'static str>,
    /// What computes its values in place of SQL, from the whole store.
    pub(crate) compute: Option<Compute>,
    /// The tables that it reads.
    pub(crate) tables: Vec<Table>,
}

/// Reads `NAME=NUMBER`.
pub fn parameter(text: &str) -> Result<(String, f64), String> {
    let read = |(name, value): (&str, &str)| {
        let value = value.trim().parse().ok().filter(|value: &f64| value.is_finite())?;
        Some((name.trim().trim_start_matches('$').to_owned(), value))
    };
    text.split_once('=').and_then(read).ok_or_else(|| "expected NAME=NUMBER, such as gamma=0.8".into())
}

impl Method {
    /// Parses a file's text.
    pub fn parse(name: &str, sql: &str) -> Result<Self> {
        let query = Query::select(sql)?;
        let mut method = Self {
            name: name.to_owned(),
            sql: sql.to_owned(),
            tables: query.tables()?.into_iter().map(|(_, table)| table).collect(),
            ..Self::default()
        };
        for (number, line) in (1..).zip(sql.lines()) {
            let comment = line.trim().strip_prefix("--");
            let Some((key, value)) = comment.and_then(|comment| comment.split_once(':')) else { continue };
            let declared = method.declare(&key.trim().to_lowercase(), value.trim());
            declared.with_context(|| format!("line {number}"))?;
        }
        let (names, tables) =
            if method.per_step { (STEP_LABELS, &[][..]) } else { (TRACE_LABELS, &TABLES_BY_GOLD[..]) };
        let is_label = |word: &String| LABELS.contains(&word.as_str()) || names.contains(&word.as_str());
        // A given score's name is a word of its query, and may be any.
        method.reads_labels = method.tables != [Table::GivenScores] && Query::words(sql).iter().any(is_label)
            || tables.iter().any(|table| method.tables.contains(table));
        Ok(method)
    }

    /// A method of which only the name is known.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// A method that scores traces with a fitted model, and has no SQL.
    pub(crate) fn trained(name: &str) -> Self {
        Self { per_trace: true, is_trained: true, ..Self::named(name) }
    }

    fn declare(&mut self, key: &str, value: &str) -> Result<()> {
        match (key, value.to_lowercase().as_str()) {
            ("direction", "higher") => self.lower_is_better = Some(false),
            ("direction", "lower") => self.lower_is_better = Some(true),
            ("direction", _) => bail!("the direction is '{value}'; write higher or lower"),
            ("scope", "trace") => self.per_trace = true,
            ("scope", "shard") => (self.per_trace, self.by_shard) = (true, true),
            ("scope", "store") => self.per_trace = false,
            ("scope", _) => bail!("the scope is '{value}'; write trace, shard or store"),
            ("unit", "step") => self.per_step = true,
            ("unit", "trace") => self.per_step = false,
            ("unit", _) => bail!("the unit is '{value}'; write trace or step"),
            ("importance", name) => {
                let unknown =
                    || format!("the importance is '{value}'; write higher, lower, magnitude, only or none");
                self.importance = Importance::from_str(name, false).ok().with_context(unknown)?;
            }
            ("kind", "probability") => self.is_probability = true,
            ("kind", "trained") => self.is_trained = true,
            ("needs", "samples") => self.needs_samples = true,
            ("param", _) => self.parameters.extend([parameter(value).map_err(anyhow::Error::msg)?]),
            _ => {}
        }
        Ok(())
    }

    /// Whether it can score the candidates of guided generation, of which only these tables are made.
    pub fn can_guide(&self) -> bool {
        let is_made =
            |table: &Table| [Table::Tokens, Table::Steps, Table::Pooled, Table::Kinetics].contains(table);
        self.tables.iter().all(is_made)
            && self.lower_is_better.is_some()
            && !self.is_trained
            && !self.reads_labels
    }

    /// Whether a built-in method is fitted when it is queried. The trained scores of traces are, while those of
    /// steps read what `train` stored.
    pub(crate) fn is_fitted_by_query(&self) -> bool {
        self.is_trained && !self.per_step
    }

    /// The table of its values.
    pub(crate) fn table(&self) -> Table {
        if self.per_step { Table::StepScores } else { Table::Scores }
    }

    /// The name of the commit that holds the method's scores for a group.
    pub(crate) fn commit(&self, group: &Group) -> String {
        format!("{}-{}", group.name, identity::file_stem(&self.name))
    }

    /// A copy of the method with its parameters overridden by `values`. Names that it does not declare are
    /// ignored.
    pub fn with(&self, values: &Parameters) -> Self {
        let mut method = self.clone();
        for (name, value) in &mut method.parameters {
            *value = values.get(name).copied().unwrap_or(*value);
        }
        method
    }
}
