//! Recovers how a response wrote its answer, since the grader keeps the answer only in plain form.

use super::reading::{self, Kind};
use super::{Leniency, compare, notation, number};
use crate::text::Pattern;

/// What may stand right before an answer: a box, a bracket, emphasis, a currency.
static LEAD: Pattern = pattern!(r"(?:\\boxed\{|\\text(?:bf)?\{|\\[(\[$]|[*(\p{Sc}])*$");
/// The formatting at the start of a reply: a colon, white space, a box, the start of a formula, emphasis, a dollar.
static FORMATTING: Pattern = pattern!(r"^(?:\\boxed\{|\\text(?:bf)?\{|\\[(\[$]|[:*$\s])*");
static TRUTH: Pattern = pattern!(r"(?i)\b(yes|no|true|false)\b");

/// One way to write an answer. Closing braces and other text after the answer are not included.
#[derive(Clone, Debug, PartialEq)]
pub struct Spelling {
    /// The text right before the answer, such as `$` or `\boxed{`.
    pub lead: String,
    /// The answer itself.
    pub core: String,
}

impl Spelling {
    /// A spelling with no `lead`.
    pub fn bare(core: &str) -> Self {
        Self { lead: String::new(), core: core.trim().to_owned() }
    }

    /// What is left to write once the formatting before the answer has been written.
    pub fn unformatted(&self) -> Self {
        match (split_formatting(&self.lead).1, split_formatting(&self.core).1) {
            ("", core) if !core.is_empty() => Self::bare(core),
            (lead, _) => Self { lead: lead.to_owned(), core: self.core.clone() },
        }
    }
}

/// The formatting with which a reply begins, such as `: **` or ` \boxed{`, and the rest of the reply.
pub fn split_formatting(reply: &str) -> (&str, &str) {
    reply.split_at(FORMATTING.find(reply).map_or(0, |found| found.end()))
}

/// The spellings of a response's answer: first the plain form, and then the form in which the response last
/// writes the answer, if that differs.
pub fn spellings(response: &str, question: &str, answer: &str, leniency: Leniency) -> Vec<Spelling> {
    let kind = Kind::of(question, Some(answer));
    let stands_alone = |&(at, found): &(usize, &str)| {
        !response[..at].ends_with(char::is_alphanumeric)
            && !response[at + found.len()..].starts_with(char::is_alphanumeric)
    };
    let last = match kind {
        Kind::Number => {
            number::find_all(response).filter(|(_, found)| compare::equal(answer, found, leniency)).last()
        }
        Kind::Boolean => {
            let truth = |text: &str| reading::boolean(&text.to_lowercase());
            let words = TRUTH.find_iter(response).map(|found| (found.start(), found.as_str()));
            words.filter(|(_, found)| truth(found) == truth(answer)).last()
        }
        _ => response.rmatch_indices(answer.trim()).find(stands_alone),
    };
    let Some((at, core)) = last else { return vec![Spelling::bare(answer)] };
    let lead = LEAD.find(notation::text_before(response, at, 32)).map_or("", |lead| lead.as_str());
    // The grader stores "yes" as `true`, so the plain form of a truth value is the response's own word.
    let plain =
        if kind == Kind::Boolean { Spelling::bare(&core.to_lowercase()) } else { Spelling::bare(answer) };
    let mut all = vec![plain, Spelling { lead: lead.to_owned(), core: core.to_owned() }];
    all.dedup();
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatting_ends_where_the_answer_begins() {
        for (formatting, rest) in [
            (" \\boxed{", "3}."),
            (":\n\\[\n\\boxed{\\$", "18}"),
            (": **", "(B)**"),
            (" $", "\\frac{1}{2}$"),
            (" \\(", "(3, 4)\\)"),
            (" ", "calculated as follows:"),
            ("", "-3"),
        ] {
            assert_eq!(split_formatting(&format!("{formatting}{rest}")), (formatting, rest));
        }
        for (lead, core, left) in
            [("\\(\\boxed{", "18", "18"), ("**(", "B", "(B"), ("", "\\text{Eve}", "Eve}"), ("", "*", "*")]
        {
            let own = Spelling { lead: lead.into(), core: core.into() }.unformatted();
            assert_eq!(own.lead + &own.core, left);
        }
    }

    #[test]
    fn an_answer_is_spelt_plainly_and_as_it_was_last_written() {
        for (response, answer, expected) in [
            ("It is $18. The answer is 18.", "18", &["18"][..]),
            ("18 it is, so she pays $18.", "18", &["18", "$18"]),
            ("That is 1,250 in all.", "1250", &["1250", "1,250"]),
            ("So \\(\\boxed{18}\\)", "18", &["18", "\\(\\boxed{18"]),
            ("So **€12.50**", "12.5", &["12.5", "**€12.50"]),
            ("It is (B). Because of that.", "B", &["B", "(B"]),
            ("Yes, it is.", "true", &["yes", "Yes"]),
            ("We get \\boxed{x^2}.", "x^2", &["x^2", "\\boxed{x^2"]),
            ("Nothing here.", "7", &["7"]),
        ] {
            let found = spellings(response, "Which?", answer, Leniency::default());
            assert_eq!(Vec::from_iter(found.iter().map(|own| format!("{}{}", own.lead, own.core))), expected);
        }
    }
}
