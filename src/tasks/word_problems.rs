//! Word problems of one or two operations, of which a very small model gets some right.

use std::collections::HashSet;

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::Problem;

const NAMES: [&str; 8] = ["Ana", "Ben", "Chloe", "Dev", "Emma", "Femi", "Grace", "Hugo"];
const THINGS: [&str; 8] = ["apples", "pencils", "marbles", "stickers", "books", "cookies", "shells", "coins"];

fn problem(rng: &mut ChaCha8Rng) -> Problem {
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
    Problem { question: format!("{name} {story}. How many {things} does {name} {ask}?"), answer, kind }
}

/// `count` problems, no two alike.
pub fn generate(count: usize) -> Vec<Problem> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut seen = HashSet::new();
    std::iter::repeat_with(|| problem(&mut rng))
        .filter(|problem| seen.insert(problem.question.clone()))
        .take(count)
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_answer_follows_from_the_numbers_in_its_text() {
        for problem in super::generate(1000) {
            let digits = problem.question.split(|c: char| !c.is_ascii_digit());
            let n: Vec<i64> = digits.filter_map(|part| part.parse().ok()).collect();
            let says = |words| problem.question.contains(words);
            let expected = match n[..] {
                [a, b] if says("more") => a + b,
                [a, b] if says("gives away") => a - b,
                [a, b] if says("equally") && a % b == 0 => a / b,
                [a, b] if says("boxes") => a * b,
                [a, b, c] if says("loses") => a + b - c,
                [a, b, c] if says("packs") => a * b + c,
                _ => panic!("{}", problem.question),
            };
            assert!(problem.answer == expected && expected > 0, "{}", problem.question);
        }
    }
}
