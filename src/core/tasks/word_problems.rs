//! Word problems of one or two operations, easy enough that a very small model gets some right.

use rand::RngExt;
use serde_json::{Value, json};

use super::Random;

pub const NAMES: [&str; 8] = ["Ana", "Ben", "Chloe", "Dev", "Emma", "Femi", "Grace", "Hugo"];
pub const THINGS: [&str; 8] =
    ["apples", "pencils", "marbles", "stickers", "books", "cookies", "shells", "coins"];

pub fn row(rng: &mut Random) -> Value {
    let name = NAMES[rng.random_range(0..NAMES.len())];
    let things = THINGS[rng.random_range(0..THINGS.len())];
    let a: i64 = rng.random_range(10..40);
    let b: i64 = rng.random_range(2..10);
    let c: i64 = rng.random_range(3..10);
    let (kind, answer, story, ask) = match rng.random_range(0..6) {
        0 => ("add", a + b, format!("has {a} {things} and buys {b} more"), "have now"),
        1 => ("subtract", a - b, format!("has {a} {things} and gives away {b}"), "have left"),
        2 => ("multiply", b * c, format!("has {b} boxes with {c} {things} in each box"), "have"),
        3 => {
            let story = format!("puts {} {things} equally into {b} bags", b * c);
            ("divide", c, story, "put in each bag")
        }
        4 => {
            let story = format!("has {a} {things}, buys {b} more and then loses {c}");
            ("add-subtract", a + b - c, story, "have now")
        }
        _ => {
            let story = format!("buys {b} packs of {c} {things} and then finds {a} more {things}");
            ("multiply-add", b * c + a, story, "have")
        }
    };
    let question = format!("{name} {story}. How many {things} does {name} {ask}?");
    json!({"question": question, "answer": answer, "kind": kind})
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_answer_follows_from_the_numbers_in_its_text() {
        for row in crate::tasks::rows("builtin:word-problems").unwrap() {
            let n = crate::tasks::numbers(&row["question"]);
            let says = |words| row["question"].to_string().contains(words);
            let expected = match n[..] {
                [a, b] if says("more") => a + b,
                [a, b] if says("gives away") => a - b,
                [a, b] if says("equally") && a % b == 0 => a / b,
                [a, b] if says("boxes") => a * b,
                [a, b, c] if says("loses") => a + b - c,
                [a, b, c] if says("packs") => a * b + c,
                _ => panic!("{row}"),
            };
            assert!(row["answer"] == expected && expected > 0, "{row}");
        }
    }
}
