//! The layout that trained supervisors read: `question || step || step #|> answer`.

/// What comes between a prefix and its answer.
pub const CUE: &str = " #|>";
/// What an outcome model says of a chain that ends right, and of one that does not.
pub const VERDICTS: [&str; 2] = ["yes", "no"];

/// The question and each step, as the pieces that are tokenised apart.
pub fn pieces<'a>(question: &str, steps: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let steps = steps.into_iter().map(|step| format!(" || {}", step.trim()));
    std::iter::once(question.trim().to_owned()).chain(steps).collect()
}

/// An answer or a verdict as it follows a cue.
pub fn reply(text: &str) -> String {
    format!(" {}", text.trim())
}
