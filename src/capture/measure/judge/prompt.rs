//! What a judge is asked about a step, and the row that holds its score.

use cotlake_store::Reward;
use serde::{Deserialize, Serialize};

use crate::measure::stored::StoredTrace;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct JudgementRow {
    pub step: usize,
    pub score: Option<f64>,
    pub reply: Option<String>,
    pub answer: Option<String>,
}

/// The trace's own answer, if the prompt quotes it (`--reward same`). Rows store it, since `grade` may change
/// it.
pub fn quoted(trace: &StoredTrace, reward: Reward) -> Option<String> {
    trace.row.answer.clone().filter(|_| reward == Reward::Same)
}

/// Why a trace cannot be judged, if it cannot.
pub fn skip_reason(trace: &StoredTrace, reward: Reward) -> Option<String> {
    (reward == Reward::Same && trace.row.answer.is_none())
        .then(|| "no answer of its own (use --reward correct)".to_owned())
}

/// The prompt about one step. The parts that change from step to step come last, so that the KV cache of the
/// shared beginning can be reused.
pub fn request(trace: &StoredTrace, reward: Reward, step: usize) -> String {
    let ending =
        quoted(trace, reward).map_or("the right answer".to_owned(), |answer| format!("the answer {answer}"));
    let steps: String = (1..)
        .zip(trace.steps().take(step + 1))
        .map(|(number, text)| format!("Step {number}: {}\n", text.trim()))
        .collect();
    format!(
        "Below is the beginning of a solution. By how much does its last step change the chance that the solver \
         goes on to reach {ending}? Give a score from -1 (it takes that chance from certain to none) through 0 \
         (no change) to 1 (from none to certain). End your reply with the score in brackets, as in Score: [0.2]\n\n\
         Problem: {}\n\n{steps}\nScore step {}.",
        trace.row.question.trim(),
        step + 1
    )
}
