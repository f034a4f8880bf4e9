//! Text features of each step: whether the step states the answer, adds anything new, or makes a correction.

use serde::Serialize;

use super::Pattern;
use super::grading::{self, Leniency};

static CORRECTION: Pattern = pattern!(
    r"(?i)\b(wait|actually|oops|sorry|instead|mistaken?|error|wrong|incorrect|correction|recheck|reconsider)\b"
);

/// What one step says.
#[derive(Debug, PartialEq, Serialize)]
pub struct Statement {
    /// Whether the step states the trace's own answer.
    pub states_own: bool,
    /// Whether the step states the gold answer.
    pub states_gold: bool,
    /// Whether the step draws a conclusion, or has a number that neither the question nor an earlier step
    /// has.
    pub novel: bool,
    /// Whether the step has a word of correction, such as "wait" or "actually".
    pub corrects: bool,
}

/// The [`Statement`] of each step of a trace. `answers` holds the trace's own answer and the gold answer.
pub fn of_steps(
    question: &str,
    steps: &[String],
    answers: [Option<&str>; 2],
    leniency: Leniency,
) -> Vec<Statement> {
    let mut seen = grading::numbers(question);
    let of_step = |(step, text): (usize, &String)| {
        // In the last step, a bare "Yes." or a number repeated from the question also counts as the answer.
        let closes =
            |answer: &str| step + 1 == steps.len() && grading::ends_in(text, question, answer, leniency);
        let states = |answer: &str| {
            !answer.trim().is_empty() && (grading::states(text, question, answer, leniency) || closes(answer))
        };
        let ([states_own, states_gold], known) =
            (answers.map(|answer| answer.is_some_and(states)), seen.len());
        seen.extend(grading::numbers(text));
        let novel = seen.len() > known || grading::concludes(text);
        Statement { states_own, states_gold, novel, corrects: CORRECTION.is_match(text) }
    };
    steps.iter().enumerate().map(of_step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_answer_counts_at_the_end_alone() {
        let steps = ["Yes.", "Hm.", "Yes."].map(String::from);
        let found = of_steps("Is 7 prime?", &steps, [Some("true"), None], Leniency::default());
        assert_eq!(Vec::from_iter(found.iter().map(|own| own.states_own)), [false, false, true]);
    }

    #[test]
    fn a_written_out_trace() {
        let steps = [
            ("Step 1: she has 1200 and spends 30.", [false, false, false, false]),
            ("1,200 - 30 = 1,170", [false, true, true, false]),
            ("That 1170 is not so much.", [false, true, false, false]),
            ("Wait, that is wrong.", [false, false, false, true]),
            ("Thus she also keeps the 30.", [false, false, true, false]),
            ("It makes $1,230.00.", [true, false, true, false]),
        ];
        let (texts, answers) = (steps.map(|step| step.0.to_owned()), [Some("1230"), Some("1170")]);
        let found = of_steps("Ann has $1,200 and spends 30.", &texts, answers, Leniency::default());
        for (own, (text, expected)) in found.iter().zip(steps) {
            assert_eq!([own.states_own, own.states_gold, own.novel, own.corrects], expected, "{text}");
        }
    }
}
