//! Whether a piece of reasoning states an answer.

use std::collections::BTreeSet;

use super::{Attempt, Kind, Leniency, compare, grade, notation, number};
use crate::text::{Pattern, pattern};

/// The number of a step or of a list's item, which is no result.
static MARKER: Pattern = Pattern::new(|| pattern(r"(?im)^[\s*#]*[0-9]+[.)]\s|\bstep\s+[0-9]+"));
/// Without one of these a letter, or a yes, is just a word.
static CLAIM: Pattern = Pattern::new(|| pattern(r"(?i)answer|\\boxed|option|choice"));

static CONCLUSION: Pattern =
    Pattern::new(|| pattern(r"(?i)^\W*so\b|[,.;] so\b|\b(therefore|thus|hence|means|answer)\b|\\boxed"));

/// Whether a text draws a conclusion, by its English words.
pub fn concludes(text: &str) -> bool {
    CONCLUSION.is_match(text)
}

/// The numbers in a text, each in plain form.
pub fn numbers(text: &str) -> BTreeSet<String> {
    let text = notation::ascii(&MARKER.replace_all(text, " "));
    number::find_all(&text).map(|(_, found)| number::plain(found.to_owned())).collect()
}

/// Whether `text` holds the answer to `question`: a number by its value, a formula or words as they
/// are written, and a choice where it is claimed.
pub fn states(text: &str, question: &str, answer: &str, leniency: Leniency) -> bool {
    let text = MARKER.replace_all(text, " ");
    let attempt = Attempt { question, gold: Some(answer), conclusion: Some(&text), stated: None };
    let claims = || CLAIM.is_match(&text) && grade(&attempt, leniency).correct == Some(true);
    match Kind::of(question, Some(answer)) {
        Kind::Choice(_) | Kind::Boolean => claims(),
        Kind::Number => {
            let places = |text: &str| -> Vec<usize> {
                number::find_all(text)
                    .filter(|(_, found)| compare::equal(answer, found, leniency))
                    .map(|(at, _)| at)
                    .collect()
            };
            let text = notation::ascii(&text);
            let is_given = !places(&notation::ascii(question)).is_empty();
            // A number that the question has too may only be quoted.
            let is_result = |at: usize| {
                !is_given || text[..at].trim_end_matches([' ', '$']).ends_with('=') || concludes(&text)
            };
            places(&text).into_iter().any(is_result) || claims()
        }
        Kind::Other | Kind::Unknown => {
            let spaced: Vec<String> = answer
                .chars()
                .filter(|c| !c.is_whitespace())
                .map(|c| regex::escape(&c.to_string()))
                .collect();
            let written = regex::Regex::new(&format!(r"(?i)(?:^|[\W_]){}(?:$|[\W_])", spaced.join(r"\s*")));
            written.is_ok_and(|written| written.is_match(&text)) || claims()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_of_the_question_is_the_answer_only_as_a_result() {
        let states = |text| states(text, "Share 25 pens among 5.", "5", Leniency::default());
        assert_eq!(["There are 5 people.", "25 / 5 = 5", "So each gets 5."].map(states), [false, true, true]);
    }

    #[test]
    fn an_answer_is_found_by_its_kind() {
        for (text, answer, expected) in [
            ("So 25 * 50 = $1,250.00 in all, less 3.", "1250", true),
            ("That makes 12.5 or 112.", "12", false),
            ("Step 2: add them.", "2", false),
            ("2. Add them.", "2", false),
            ("Then 7 - 3 is left.", "-3", false),
            ("It is \\frac{1}{2} of that.", "0.5", true),
            ("We get x^2 + 1 here.", "x^2+1", true),
            ("The capital, Paris, is large.", "paris", true),
            ("A comparison helps.", "paris", false),
            ("A cat is an animal.", "A", false),
            ("So the answer is (A).", "A", true),
        ] {
            assert_eq!(states(text, "Which?", answer, Leniency::default()), expected, "{text}");
        }
    }
}
