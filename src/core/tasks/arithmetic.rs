//! The task of computing 3x + 2y in three steps, for x and y below 100,000 (arXiv 2411.11984).

use rand::RngExt;
use serde_json::{Value, json};

use super::Random;
use crate::text::arithmetic::Results;

/// The field `size` is x + y, rounded up to a multiple of this.
const BAND: u32 = 40_000;

/// Draws a question, with the true intermediate results against which a response's steps are labelled.
pub fn row(random: &mut Random) -> Value {
    let [x, y]: [u32; 2] = [(); 2].map(|()| random.random_range(1..100_000));
    json!({
        "question": format!("x = {x}, y = {y}. Work out 3x, then 2y, then 3x + 2y."),
        "answer": 3 * x + 2 * y,
        "x": x,
        "y": y,
        "size": (x + y).next_multiple_of(BAND),
        (Results::FIELD): json!({"3x": 3 * x, "2y": 2 * y, "3x + 2y": 3 * x + 2 * y}).to_string(),
    })
}

/// Draws a question together with a correct response.
pub fn solved_row(random: &mut Random) -> Value {
    let mut row = row(random);
    let [x, y] = ["x", "y"].map(|name| row[name].as_u64().unwrap_or_default());
    row["response"] = format!("3x = {}\n2y = {}\n3x + 2y = {}", 3 * x, 2 * y, row["answer"]).into();
    row
}
