//! Finding a response's answer and comparing it with the gold one.

mod compare;
mod expression;
mod extract;
mod mention;
mod notation;
mod number;
mod options;
mod spelling;
mod structure;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use extract::gold_answer;
pub use mention::{concludes, ends_in, numbers, states};
pub use spelling::{Spelling, spellings};

use super::choices;

/// How strictly numbers are compared.
#[derive(Clone, Copy, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Leniency {
    /// Relative error allowed in a numeric answer [default: none, but 0.04 where the answer's
    /// type is given as float]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub tolerance: Option<f64>,
    /// Responses may write 1.250 for 1250 and 1,250 for 1.25, as in German or Spanish
    #[arg(long)]
    pub decimal_comma: bool,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| (0.0..1.0).contains(share));
    share.ok_or("expected a number from 0 to below 1, such as 0.01")
}

/// The kind of answer that a question calls for, which decides where to look for it.
#[derive(Debug, PartialEq)]
enum Kind<'a> {
    /// A letter; with the options' texts when the question lists them.
    Choice(Vec<&'a str>),
    Boolean,
    Number,
    /// A formula, a list or words.
    Other,
    /// There is no gold answer to go by.
    Unknown,
}

impl<'a> Kind<'a> {
    fn of(question: &'a str, gold: Option<&str>) -> Self {
        let options = choices::listed(question);
        let Some(gold) = gold else {
            return if options.is_empty() { Self::Unknown } else { Self::Choice(options) };
        };
        let words = notation::words(gold);
        let one_letter = words.len() == 1 && words.starts_with(|c: char| c.is_ascii_alphabetic());
        let marked = gold.contains('(') || gold.contains(|c| matches!(c, 'A'..='J'));
        if one_letter && (marked || !options.is_empty()) {
            Self::Choice(options)
        } else if extract::boolean(&words).is_some() {
            Self::Boolean
        } else if number::Quantity::parse(&notation::tidy(gold)).is_some() {
            Self::Number
        } else {
            Self::Other
        }
    }
}

/// What grading goes by.
pub struct Attempt<'a> {
    /// The question, for its options.
    pub question: &'a str,
    /// The true answer.
    pub gold: Option<&'a str>,
    /// The response after its reasoning; `None` if it was cut off.
    pub conclusion: Option<&'a str>,
    /// The model's answer, where the input states it apart from the response.
    pub stated: Option<&'a str>,
}

/// The outcome of grading.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    /// The answer that the response gives.
    pub answer: Option<String>,
    /// A spelling that equal answers share, for counting votes.
    pub key: Option<String>,
    /// Whether the answer is the gold one; unknown without that.
    pub correct: Option<bool>,
}

/// With a decimal comma, 70.000 votes with 70000.
fn vote_key(answer: &str, leniency: Leniency) -> String {
    let grouped = Some(answer).filter(|answer| leniency.decimal_comma && answer.contains('.'));
    let thousands = grouped.and_then(|answer| number::Quantity::parse(&notation::tidy(answer))?.swapped);
    thousands.map_or_else(|| compare::key(answer), |value| value.to_string())
}

/// Grades one response.
pub fn grade(attempt: &Attempt, leniency: Leniency) -> Verdict {
    let kind = Kind::of(attempt.question, attempt.gold);
    let answer = attempt.conclusion.and_then(|conclusion| extract::answer(conclusion, attempt.stated, &kind));
    let matches = |gold: &str, answer: &str| match kind {
        Kind::Choice(_) | Kind::Boolean => extract::read(gold, &kind).as_deref() == Some(answer),
        _ => compare::equal(gold, answer, leniency),
    };
    let correct = attempt.gold.map(|gold| answer.as_ref().is_some_and(|answer| matches(gold, answer)));
    Verdict {
        key: answer.as_deref().map(|answer| vote_key(answer, leniency)),
        // A number keeps its spelling where the dot in it might be a thousands separator.
        answer: answer.map(|answer| if leniency.decimal_comma { answer } else { number::plain(answer) }),
        correct,
    }
}
