//! The text format that trained supervisor models read: `question || step || step #|> answer`.

/// The cue that separates a prefix of the chain from the answer.
pub const CUE: &str = " #|>";
/// An outcome model's reply to a chain with a right answer, and its reply to a chain with a wrong answer.
pub const VERDICTS: [&str; 2] = ["yes", "no"];

/// The question and each step with its separator, as pieces that are tokenised separately.
pub fn pieces<'a>(question: &str, steps: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let steps = steps.into_iter().map(|step| format!(" || {}", step.trim()));
    std::iter::once(question.trim().to_owned()).chain(steps).collect()
}

/// Formats an answer or a verdict to follow [`CUE`].
pub fn reply(text: &str) -> String {
    format!(" {}", text.trim())
}
