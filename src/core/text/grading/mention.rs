//! Whether a piece of reasoning states an answer.

use std::collections::BTreeSet;

use super::reading::Kind;
use super::{Attempt, Leniency, compare, grade, notation, number};
use crate::text::Pattern;

/// The number of a step or of a list item, which must not be read as a result.
static MARKER: Pattern = pattern!(r"(?im)^[\s*#]*[0-9]+[.)]\s|\bstep\s+[0-9]+");
/// Words that claim an answer. Without these or a conclusion, an option's letter or a "yes" is not counted.
static CLAIM: Pattern =
    pattern!(r"(?i)\b(is|be) (the )?(correct|right|best)\b|\b(correct|right|best) (option|choice)\b");
static DISMISSAL: Pattern = pattern!(r"(?i)\b(eliminat|exclud|discard|reject|rul(e[ds]?|ing) out)");
static LATEX_VARIANT: Pattern = pattern!(r"\\[dt](frac)|\\(?:left|right)\b|\\[,;!]");
const SMALL_NUMBERS: [&str; 11] =
    ["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"];
static CONCLUSION: Pattern =
    pattern!(r"(?i)^\W*so\b|[,.;] so\b|\b(therefore|thus|hence|means|answer)\b|\\boxed");

/// Whether a text draws a conclusion, by its English words.
pub fn concludes(text: &str) -> bool {
    CONCLUSION.is_match(text)
}

/// The numbers in a text, each in plain form, so that `1,250.00` becomes `1250`.
pub fn numbers(text: &str) -> BTreeSet<String> {
    let text = notation::ascii(&MARKER.replace_all(text, " "));
    number::find_all(&text).map(|(_, found)| number::plain(found.to_owned())).collect()
}

/// Whether the grader would extract `answer` from a response that consisted of `text`.
pub fn ends_in(text: &str, question: &str, answer: &str, leniency: Leniency) -> bool {
    let text = MARKER.replace_all(text, " ");
    let attempt = Attempt { question, gold: Some(answer), conclusions: &[&text], ..Attempt::default() };
    grade(&attempt, leniency).correct == Some(true)
}

/// Whether `text` states the numeric `answer`. If the question contains that number too, the text may just be
/// quoting it, so it counts only after `=`, or in a conclusion with no other number from the question.
fn states_number(text: &str, question: &str, answer: &str, leniency: Leniency) -> bool {
    let (text, words) = (notation::ascii(text), notation::words(question));
    let spelt = (2..).zip(SMALL_NUMBERS).filter(|(_, name)| words.split(' ').any(|word| word == *name));
    let given: BTreeSet<String> =
        numbers(question).into_iter().chain(spelt.map(|(value, _)| format!("{value}"))).collect();
    let is_answer = |number: &str| compare::equal(answer, number, leniency);
    let is_plain = !given.iter().any(|number| is_answer(number))
        || concludes(&text) && numbers(&text).intersection(&given).all(|number| is_answer(number));
    number::find_all(&text).filter(|(_, found)| is_answer(found)).any(|(at, found)| {
        let (before, after) = (text[..at].trim_end_matches([' ', '$', '{']), &text[at + found.len()..]);
        let is_part =
            before.ends_with("\\sqrt") || ["\\sqrt", "\\pi"].iter().any(|factor| after.starts_with(factor));
        !is_part && (is_plain || before.ends_with('='))
    })
}

/// Whether `text` contains `answer` as whole words, ignoring case, spacing and variants of LaTeX commands.
fn spells(text: &str, answer: &str) -> bool {
    let [text, answer] = [text, answer].map(|text| {
        LATEX_VARIANT.replace_all(text, |found: &regex::Captures| found.get(1).map_or("", |_| "\\frac"))
    });
    let spaced: Vec<String> =
        answer.chars().filter(|c| !c.is_whitespace()).map(|c| regex::escape(&c.to_string())).collect();
    regex::Regex::new(&format!(r"(?i)(?:^|[\W_]){}(?:$|[\W_])", spaced.join(r"\s*")))
        .is_ok_and(|written| written.is_match(&text))
}

/// Whether `text` states `answer` to `question`. A number is matched by value, and a formula or words by
/// spelling. An option, a truth value, or an answer that occurs in the question counts only where the text
/// claims it as a result.
pub fn states(text: &str, question: &str, answer: &str, leniency: Leniency) -> bool {
    let text = MARKER.replace_all(text, " ");
    let is_claim = (concludes(&text) || CLAIM.is_match(&text)) && !DISMISSAL.is_match(&text);
    let claims = || is_claim && ends_in(&text, question, answer, leniency);
    let announces = || (text.to_lowercase().contains("answer") || text.contains("\\boxed")) && claims();
    match Kind::of(question, Some(answer)) {
        Kind::Choice(_) | Kind::Boolean => claims(),
        Kind::Number => states_number(&text, question, answer, leniency) || announces(),
        Kind::Other | Kind::Unknown => {
            spells(&text, answer) && (is_claim || !spells(question, answer)) || announces()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_question_names_is_the_answer_only_as_a_result() {
        let capitals = "Which is Swiss?\nA. Paris\nB. Rome\nC. Oslo\nD. Bern";
        let cases: [(&str, &str, &[&str], &[&str]); 5] = [
            ("Share 25 pens among 5.", "5", &["There are 5 people."], &["25 / 5 = 5", "So each gets 5."]),
            (
                "Ann has three cats and 9 dogs.",
                "3",
                &["Ann has 3 cats.", "So, Ann has 3 cats and 9 dogs."],
                &["9 / 3 = 3"],
            ),
            ("Who is taller, Ann or Bob?", "Bob", &["Bob is 2 m tall."], &["So Bob is taller."]),
            (
                "Is 7 prime?",
                "yes",
                &["I see no divisor yet."],
                &["So yes, 7 is prime.", "The answer is yes."],
            ),
            (
                capitals,
                "D",
                &["Option D: Bern is a city.", "So we can eliminate option D."],
                &["So it is Bern, (D).", "D is correct."],
            ),
        ];
        for (question, answer, quoting, stating) in cases {
            for (texts, expected) in [(quoting, false), (stating, true)] {
                for text in texts {
                    assert_eq!(states(text, question, answer, Leniency::default()), expected, "{text}");
                }
            }
        }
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
            ("It is 3\\sqrt{2} long.", "2", false),
            ("We get \\frac{x}{2}.", "\\dfrac{x}{2}", true),
            ("A cat is an animal.", "A", false),
            ("So the answer is (A).", "A", true),
        ] {
            assert_eq!(states(text, "Which?", answer, Leniency::default()), expected, "{text}");
        }
    }
}
