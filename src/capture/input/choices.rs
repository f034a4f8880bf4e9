//! Multiple choice: options go into the question, and the gold answer becomes a letter.

use anyhow::{Result, bail, ensure};
use cotlake_core::hash;
use cotlake_core::text::choices::{MOST, inline, letter, listed, render};
use cotlake_core::text::{Pattern, grading, pattern};
use serde_json::Value;

use super::Record;
use super::literal::unpacked;
use super::record::ChoiceGold;
use super::roles::Role;
use super::row::{Row, is_blank, quoted, text};

/// Matches the names of fields that hold wrong options, in data sets such as GPQA and SciQ that keep the
/// right option apart as the gold answer.
static DISTRACTOR: Pattern =
    Pattern::new(|| pattern(r"^(?:incorrect_answer|wrong_answer|distractor)_?[0-9]+$|^distractors$"));

/// A row has its options in columns only if it has one of these. Columns `a` and `b` alone are more likely
/// operands than options.
const OPTION_COLUMNS: &str =
    "c opc answer_c option_b choice_b optionb option_2 option2 choice_2 choice2 mc_answer2";

const READINGS: [ChoiceGold; 3] = [ChoiceGold::ZeroBased, ChoiceGold::OneBased, ChoiceGold::Text];

impl ChoiceGold {
    fn option(self, gold: &str, options: &[&str]) -> Option<usize> {
        let number =
            || gold.parse::<f64>().ok().filter(|n| n.fract() == 0.0 && *n >= 0.0).map(|n| n as usize);
        let index = match self {
            Self::ZeroBased => number(),
            Self::OneBased => number()?.checked_sub(1),
            Self::Text => options.iter().position(|option| option.eq_ignore_ascii_case(gold)),
        };
        index.filter(|&index| index < options.len())
    }

    /// Replaces the record's gold answer by the letter of the option that it names under this convention.
    pub fn apply(self, record: &mut Record) {
        if let Some(index) = unlettered(record).and_then(|(gold, options)| self.option(gold, &options)) {
            record.gold = Some(letter(index).to_string());
        }
    }

    /// A sentence that tells the user which convention was applied.
    pub fn describe(self) -> &'static str {
        match self {
            Self::ZeroBased => "Gold answers count the options from 0, so 0 is A",
            Self::OneBased => "Gold answers count the options from 1, so 1 is A",
            Self::Text => "Gold answers spell out their option",
        }
    }
}

/// The record's gold answer and options, if it has both and the gold answer is not already an option's
/// letter.
fn unlettered(record: &Record) -> Option<(&str, Vec<&str>)> {
    let (gold, options) = (record.gold.as_deref()?.trim(), listed(&record.question));
    (!options.is_empty() && !grading::names_options(gold, &record.question)).then_some((gold, options))
}

/// Finds the one convention (index from 0, index from 1, or text) under which every gold answer of a data set
/// names an option.
#[derive(Default)]
pub struct ChoiceSurvey {
    unlettered: bool,
    has_choices: bool,
    without_options: bool,
    ruled_out: [bool; 3],
    usual: Option<ChoiceGold>,
}

impl ChoiceSurvey {
    /// Rules out the conventions under which this record's gold answer names no option.
    pub fn add(&mut self, record: &Record) {
        self.without_options |= listed(&record.question).is_empty();
        if let Some((gold, options)) = unlettered(record) {
            self.unlettered = true;
            self.has_choices |= record.has_choices;
            self.usual = record.usual_choice_gold;
            for (ruled_out, reading) in self.ruled_out.iter_mut().zip(READINGS) {
                *ruled_out |= reading.option(gold, &options).is_none();
            }
        }
    }

    /// The convention that fits all records, checked against `asked` (`--choice-gold`). `None` if the gold
    /// answers are letters already, or do not refer to options.
    pub fn reading(&self, asked: Option<ChoiceGold>) -> Result<Option<ChoiceGold>> {
        // In a data set of open questions, a few questions with lettered lines do not make it multiple
        // choice.
        if !self.unlettered || (asked.is_none() && !self.has_choices && self.without_options) {
            return Ok(None);
        }
        let fits = |(reading, ruled_out): (ChoiceGold, bool)| {
            (!ruled_out && asked.is_none_or(|asked| asked == reading)).then_some(reading)
        };
        let fitting: Vec<ChoiceGold> = READINGS.into_iter().zip(self.ruled_out).filter_map(fits).collect();
        match fitting[..] {
            [only] => Ok(Some(only)),
            [] if !self.has_choices && asked.is_none() => Ok(None),
            [] => bail!("the gold answers do not all name an option in one way; write them as letters"),
            [ChoiceGold::ZeroBased, ChoiceGold::OneBased] if self.usual.is_some() => Ok(self.usual),
            _ => bail!(
                "the gold answers could name their options in more than one way; \
                 say which with --choice-gold zero-based, one-based or text"
            ),
        }
    }
}

/// The index of the option in a column named like `B`, `option_b` or `mc_answer2`. `first` is the ASCII digit
/// from which numbered columns count.
fn column_index(key: &str, first: u8) -> Option<usize> {
    let prefix =
        ["option", "op", "choice", "mc_answer", "answer"].into_iter().find(|prefix| key.starts_with(prefix));
    match key[prefix.map_or(0, str::len)..].trim_start_matches('_').as_bytes() {
        [mark @ b'a'..=b'j'] => Some(usize::from(mark - b'a')),
        [mark @ b'0'..=b'9'] if prefix.is_some_and(|prefix| !["op", "answer"].contains(&prefix)) => {
            mark.checked_sub(first).map(usize::from)
        }
        _ => None,
    }
}

/// Removes the row's options, and returns each as the input's own label for it, if any, and its text.
fn take_options(row: &mut Row) -> Result<Vec<(Option<String>, String)>> {
    let labelled =
        |label: &Value, option: &Value| (Some(text(label)).filter(|_| !label.is_null()), text(option));
    Ok(match row.take(Role::Choices)?.map(unpacked) {
        Some(Value::Array(items)) => {
            items.iter().map(|item| labelled(&item["label"], item.get("text").unwrap_or(item))).collect()
        }
        Some(Value::Object(object)) => match object.get("text").and_then(Value::as_array) {
            Some(texts) => {
                let labels = object.get("label").unwrap_or(&Value::Null);
                texts.iter().enumerate().map(|(at, option)| labelled(&labels[at], option)).collect()
            }
            None => object.iter().map(|(label, option)| (Some(label.clone()), text(option))).collect(),
        },
        Some(Value::String(all)) if !inline(&all).is_empty() => {
            inline(&all).into_iter().map(|option| (None, option.to_owned())).collect()
        }
        Some(other) => {
            bail!("the choices are {}, not a JSON list; ignore them with --field choices=", quoted(&other))
        }
        None => {
            let has_any = |keys: &str| keys.split(' ').any(|key| row.get(key).is_some());
            if row.ignores(Role::Choices) || !has_any(OPTION_COLUMNS) {
                return Ok(Vec::new());
            }
            let first = if has_any("option_0 option0 choice_0 choice0") { b'0' } else { b'1' };
            let mut columns =
                row.extract(|key, value| column_index(key, first).is_some() && !is_blank(value));
            let index = |name: &str| column_index(&super::roles::key(name), first);
            columns.sort_by_key(|(name, _)| index(name));
            ensure!(
                columns.iter().enumerate().all(|(at, (name, _))| index(name) == Some(at)),
                "an option's column is missing or empty; fill it in, or ignore the options with --field choices="
            );
            columns.iter().for_each(|(name, _)| row.mapping().record(Role::Choices, name));
            let number = |name: &str| name.strip_prefix("mc_answer").map(str::to_owned);
            columns.iter().map(|(name, option)| (number(name), text(option))).collect()
        }
    })
}

/// Mixes the gold answer in among the row's wrong options, and replaces it by its letter. The order comes
/// from a hash of the texts, so every run shuffles alike.
fn shuffled_options(row: &mut Row, record: &mut Record) -> Result<Vec<(Option<String>, String)>> {
    let is_distractor = |key: &str, value: &Value| DISTRACTOR.is_match(key) && !is_blank(value);
    let has_distractors = row.fields().any(|(name, value)| is_distractor(&super::roles::key(name), value));
    let applies = has_distractors && !row.ignores(Role::Choices) && listed(&record.question).is_empty();
    let Some(gold) = record.gold.clone().filter(|_| applies) else { return Ok(Vec::new()) };
    ensure!(
        row.peek(Role::Response).is_none(),
        "the row does not say in which order its response saw the options; name a field that lists them with \
         --field choices=NAME, or compare answers with the gold text by --field choices="
    );
    let mut options = vec![gold.clone()];
    for (name, wrong) in row.extract(is_distractor) {
        row.mapping().record(Role::Choices, &name);
        let wrong = if name.ends_with('s') { unpacked(wrong) } else { wrong };
        options.extend(wrong.as_array().map_or(vec![text(&wrong)], |all| all.iter().map(text).collect()));
    }
    let seed = hash::of_text(&record.question);
    options.sort_by_cached_key(|option| hash::mix(seed, hash::of_text(option.trim())));
    let position = options.iter().position(|option| *option == gold);
    record.gold = position.filter(|&at| at < MOST).map(|at| letter(at).to_string());
    row.mapping().note("The options are shuffled, in an order that follows from each question's text");
    // The row is GPQA's, whose other columns are reviewers' notes and earlier drafts, never a response.
    if row.get("pre_revision_question").is_some() {
        row.ignore(Role::Response);
    }
    Ok(options.into_iter().map(|option| (None, option)).collect())
}

/// Moves a row's options into the record's question.
pub(super) fn add(row: &mut Row, record: &mut Record, gold: Option<&Value>) -> Result<()> {
    let mut options = take_options(row)?;
    if options.is_empty() {
        options = shuffled_options(row, record)?;
    }
    if options.is_empty() {
        // Chain-of-Embedding's copy of Belebele lists the options in the question, and its gold counts from
        // 1.
        record.usual_choice_gold = Some(ChoiceGold::OneBased);
        return Ok(());
    }
    let count = options.len();
    ensure!((2..=MOST).contains(&count), "the row has {count} options; it needs 2 to {MOST}");
    record.has_choices = true;
    // An integer gold answer beside a list of options usually counts from 0, as in MMLU on Hugging Face.
    record.usual_choice_gold = gold.filter(|gold| gold.is_u64()).map(|_| ChoiceGold::ZeroBased);
    let written = record.gold.as_deref().map(str::trim);
    if let Some(index) = options.iter().position(|(label, _)| label.is_some() && label.as_deref() == written)
    {
        record.gold = Some(letter(index).to_string());
    }
    let lines: Vec<String> =
        options.iter().map(|(_, option)| option.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let unlettered = |(index, line): (usize, &String)| {
        let rest = line.trim_start_matches('(').strip_prefix(letter(index))?.strip_prefix([')', '.', ':'])?;
        Some(rest.trim().to_owned())
    };
    let lines = lines.iter().enumerate().map(unlettered).collect::<Option<Vec<_>>>().unwrap_or(lines);
    if listed(&record.question) != lines {
        record.question = render(&record.question, &lines);
    }
    Ok(())
}
