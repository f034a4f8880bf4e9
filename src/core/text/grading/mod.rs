//! Finding a response's answer and comparing it with the gold one.

mod boxes;
mod calendar;
mod compare;
mod expression;
mod extract;
mod leniency;
mod marks;
mod mention;
mod notation;
mod number;
mod numerals;
mod options;
mod place;
mod prose;
mod reading;
mod run_on;
mod spelling;
mod structure;
mod terms;
#[cfg(test)]
mod tests;
mod unit;
mod value;

use super::choices;
pub use extract::gold_answer;
pub use leniency::Leniency;
pub use mention::{concludes, ends_in, numbers, states};
use number::Quantity;
pub use place::answer_span;
use reading::{Kind, Reader};
pub use spelling::{Spelling, spellings, split_formatting};

/// The grader's version. Raise it whenever a verdict may change, so that stores graded by an earlier release
/// can be recognised.
pub const VERSION: u32 = 1;

/// A question's options, on lines of their own or within its text.
fn options_of(question: &str) -> Vec<&str> {
    let listed = choices::listed(question);
    if listed.is_empty() { choices::inline(question) } else { listed }
}

/// Whether a gold answer names options of the question by their letters, as `B`, `(B) Jupiter` and `AC` do.
pub fn names_options(gold: &str, question: &str) -> bool {
    options::of_gold(gold, &options_of(question)).is_some()
}

impl<'a> Kind<'a> {
    fn of(question: &'a str, gold: Option<&str>) -> Self {
        let Some(gold) = gold else {
            let options = choices::listed(question);
            return if options.is_empty() { Self::Unknown } else { Self::Choice(options) };
        };
        let options = options_of(question);
        // If the question has no options, a lone lower-case letter is a variable.
        let is_marked =
            !options.is_empty() || gold.contains(|c: char| c == '(' || c == ')' || c.is_ascii_uppercase());
        if is_marked && options::of_gold(gold, &options).is_some() {
            Self::Choice(options)
        } else if reading::boolean(&notation::words(gold)).is_some() {
            Self::Boolean
        } else if Quantity::parse(&compare::gold_in_digits(&notation::tidy(gold))).is_some() {
            Self::Number
        } else {
            Self::Other
        }
    }

    /// Whether `answer`, which was extracted as this kind of answer, matches `gold`.
    fn accepts(&self, gold: &str, answer: &str, leniency: Leniency) -> bool {
        match self {
            Self::Choice(options) => options::of_gold(gold, options).as_deref() == Some(answer),
            Self::Boolean => {
                reading::boolean(&notation::words(gold)).is_some_and(|truth| truth.to_string() == answer)
            }
            _ => compare::equal(gold, answer, leniency),
        }
    }
}

/// Every spelling of a gold answer that a response is compared with. Empty if [`gold_answer`] alone is
/// enough, that is, unless the answer has aliases or its plain form has lost a unit.
pub fn accepted_answers(field: &str, aliases: &[String]) -> Vec<String> {
    let written = extract::within_gold(field);
    let has_lost_unit =
        gold_answer(field) != written && !compare::unit_of(&notation::tidy(&written)).is_empty();
    if aliases.is_empty() && !has_lost_unit {
        return Vec::new();
    }
    let mut all = vec![written];
    for alias in aliases.iter().map(|alias| extract::within_gold(alias)) {
        if !all.contains(&alias) {
            all.push(alias);
        }
    }
    all
}

/// Whether two gold fields hold the same answer.
pub fn are_equal(first: &str, second: &str) -> bool {
    compare::equal(&extract::within_gold(first), &extract::within_gold(second), Leniency::default())
}

/// The input to grading: one response, with its question and gold answer.
#[derive(Default)]
pub struct Attempt<'a> {
    /// The question, from which the options of a multiple-choice question are read.
    pub question: &'a str,
    /// The true answer.
    pub gold: Option<&'a str>,
    /// The gold answer's [`accepted_answers`]. If there are any, they are used in place of `gold`.
    pub accepted: &'a [String],
    /// The parts of the response outside its reasoning, in order. The last that gives an answer counts.
    pub conclusions: &'a [&'a str],
    /// Whether the response was truncated. A truncated response has an answer only if it had already answered
    /// and begun a new question.
    pub is_cut_off: bool,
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
    /// Whether the answer matches the gold answer; `None` if there is no gold answer.
    pub correct: Option<bool>,
}

/// The key under which an answer is counted in a vote. With `--decimal-comma`, 70.000 has the key of 70000.
fn vote_key(answer: &str, leniency: Leniency) -> String {
    let grouped = Some(answer).filter(|answer| leniency.decimal_comma && answer.contains('.'));
    let thousands = grouped.and_then(|answer| Quantity::parse(&notation::tidy(answer))?.swapped);
    thousands.map_or_else(|| compare::key(answer), |value| value.key())
}

/// The form in which an answer is stored. A number loses its unit, unless the unit conflicts with a gold
/// answer's.
fn stored_form(answer: String, golds: &[&str], leniency: Leniency) -> String {
    let Some(number) = Quantity::parse(&notation::tidy(&answer)) else { return answer };
    if golds.iter().any(|gold| compare::unit_of(&notation::tidy(gold)).differs(&number.unit)) {
        answer
    } else if leniency.decimal_comma {
        // The number is kept as written, since a dot in it might be a thousands separator.
        number.written
    } else if number.decimal.is_none() && number.unit.is_empty() {
        answer
    } else {
        number.plain().to_owned()
    }
}

fn answer_of_kind(attempt: &Attempt, kind: &Kind) -> Option<String> {
    let reader = Reader { question: attempt.question, kind };
    if attempt.is_cut_off && reader.run_on(attempt.conclusions.last()?).is_none() {
        return None;
    }
    attempt.conclusions.iter().rev().find_map(|conclusion| reader.answer(conclusion, attempt.stated))
}

/// Grades one response.
pub fn grade(attempt: &Attempt, leniency: Leniency) -> Verdict {
    let golds: Vec<&str> = match attempt.accepted {
        accepted if accepted.is_empty() || attempt.gold.is_none() => attempt.gold.into_iter().collect(),
        accepted => accepted.iter().map(String::as_str).collect(),
    };
    let kind = Kind::of(attempt.question, golds.first().copied());
    let mut answer = answer_of_kind(attempt, &kind);
    let mut correct = attempt.gold.map(|_| false);
    // An alias may be of another kind than the first gold answer, as with "a dozen" and 12, so the answer is
    // extracted again for each kind.
    for gold in &golds {
        let own_kind = Kind::of(attempt.question, Some(gold));
        let own_answer = if own_kind == kind { answer.clone() } else { answer_of_kind(attempt, &own_kind) };
        if own_answer.as_ref().is_some_and(|own| own_kind.accepts(gold, own, leniency)) {
            (answer, correct) = (own_answer, Some(true));
            break;
        }
    }
    Verdict {
        key: answer.as_deref().map(|answer| vote_key(answer, leniency)),
        answer: answer.map(|answer| stored_form(answer, &golds, leniency)),
        correct,
    }
}
