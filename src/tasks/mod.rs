//! Built-in, seeded questions, named as inputs by `builtin:NAME`.

mod word_problems;

use anyhow::{Result, bail};

/// What a task's name follows when it is an input.
pub const PREFIX: &str = "builtin:";

/// A question and its true answer.
pub struct Problem {
    /// The question's text.
    pub question: String,
    /// The true answer.
    pub answer: i64,
    /// What the question calls for, such as `add` or `multiply-subtract`.
    pub kind: &'static str,
}

/// The problems of the task `name`; always the same ones.
pub fn problems(name: &str) -> Result<Vec<Problem>> {
    match name {
        "word-problems" => Ok(word_problems::generate(1000)),
        _ => bail!("there is no built-in task '{name}'; try builtin:word-problems"),
    }
}
