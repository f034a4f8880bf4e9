//! Built-in, seeded inputs, named `builtin:NAME` or `builtin:NAME:COUNT`.

mod arithmetic;
mod bits;
mod controlled;
mod random;
pub mod toy;
mod word_problems;

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use rand::SeedableRng;
use serde_json::Value;

use crate::hash;

pub use random::Random;

/// The prefix that marks an input as a built-in task.
pub const PREFIX: &str = "builtin:";
const DEFAULT_COUNT: usize = 1000;
const MOST: usize = 1_000_000;
/// After this many duplicate questions in a row, a task is taken to have no more questions.
const PATIENCE: usize = 1000;

/// A task's name, and the function that draws one row.
type Task = (&'static str, fn(&mut Random) -> Value);

const TASKS: [Task; 12] = [
    ("word-problems", word_problems::row),
    ("bits", bits::row),
    ("toy", toy::any_row),
    ("toy-0", |random| toy::row(0, random)),
    ("toy-1", |random| toy::row(1, random)),
    ("toy-2", |random| toy::row(2, random)),
    ("toy-3", |random| toy::row(3, random)),
    ("toy-4", |random| toy::row(4, random)),
    ("toy-5", |random| toy::row(5, random)),
    ("arithmetic", arithmetic::row),
    ("arithmetic-solved", arithmetic::solved_row),
    ("controlled", controlled::row),
];

/// The task's name in a source such as `builtin:NAME:COUNT`; `None` if the source is not built in.
pub fn name(source: &str) -> Option<&str> {
    source.strip_prefix(PREFIX)?.split(':').next()
}

/// A task's rows, in the form of an input file's rows. They are deterministic, and no question repeats.
///
/// The rows for a smaller count are a prefix of those for a larger count. `NAME-training` draws rows of the
/// same task from another seed.
pub fn rows(source: &str) -> Result<impl Iterator<Item = Value>> {
    let name = name(source).unwrap_or_default();
    let Some(&(_, draw)) = TASKS.iter().find(|task| task.0 == name.trim_end_matches("-training")) else {
        bail!("there is no built-in task '{name}'; there are: {}", TASKS.map(|task| task.0).join(", "));
    };
    let count = match source[PREFIX.len() + name.len()..].strip_prefix(':') {
        None => DEFAULT_COUNT,
        Some(count) => {
            let count = count.parse().ok().filter(|count| (1..=MOST).contains(count));
            count.with_context(|| format!("{source}: the count must be a number from 1 to {MOST}"))?
        }
    };
    let mut random = Random::seed_from_u64(if name == TASKS[0].0 { 0 } else { hash::of_text(name) });
    let mut seen = HashSet::new();
    let next = move || {
        let is_new = |row: &Value| seen.insert(hash::of_text(&row["question"].to_string()));
        std::iter::repeat_with(|| draw(&mut random)).take(PATIENCE).find(is_new)
    };
    Ok(std::iter::from_fn(next).take(count))
}

#[cfg(test)]
fn numbers(text: &Value) -> Vec<i64> {
    text.as_str().unwrap().split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
}
