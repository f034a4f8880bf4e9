//! Solved word problems in which every multiplication is wrong. Subtraction is always right, but occurs only
//! in chains that also have a multiplication (after arXiv 2411.11984).

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use serde_json::{Value, json};

use super::Random;
use super::word_problems::{NAMES, THINGS};

fn apply(operation: &str, count: i64, operand: i64) -> Option<i64> {
    let result = match operation {
        "add" => count + operand,
        "subtract" => count - operand,
        "multiply" => count * operand,
        _ => (count % operand == 0).then_some(count / operand)?,
    };
    (result > 0).then_some(result)
}

/// Draws a row with these operations. `None` if a division has a remainder or a count falls below 1, in the
/// true solution or in the written chain.
fn attempt(operations: &[&str], random: &mut Random) -> Option<Value> {
    let (name, things) = (NAMES.choose(random)?, THINGS.choose(random)?);
    let mut truth: i64 = random.random_range(2..30);
    let (mut stated, mut steps) = (truth, Vec::new());
    let mut question = format!("{name} has {truth} {things}");
    for &operation in operations {
        let operand = random.random_range(2..=if matches!(operation, "add" | "subtract") { 9 } else { 4 });
        let (event, sign) = match operation {
            "add" => (format!("finds {operand}"), '+'),
            "subtract" => (format!("loses {operand}"), '-'),
            "multiply" => (format!("gets {operand} times as many"), '*'),
            _ => (format!("keeps one in {operand}"), '/'),
        };
        let slip =
            if operation == "multiply" { random.random_range(1..10) * [-1, 1].choose(random)? } else { 0 };
        let result = Some(apply(operation, stated, operand)? + slip).filter(|&result| result > 0)?;
        question += &format!(", {event}");
        steps.push(json!({"text": format!("{stated} {sign} {operand} = {result}"), "category": operation}));
        (truth, stated) = (apply(operation, truth, operand)?, result);
    }
    Some(json!({
        "question": question + ". How many now?",
        "answer": truth,
        "steps": steps,
        "first_error": operations.iter().position(|operation| *operation == "multiply"),
        "correct": stated == truth,
    }))
}

/// Draws a row. Half of the chains have one multiplication, and so end in a wrong answer.
pub fn row(random: &mut Random) -> Value {
    let wrong = random.random_bool(0.5);
    let kinds: &[&str] = if wrong { &["add", "divide", "subtract"] } else { &["add", "divide"] };
    let mut operations: Vec<&str> = (0..3).filter_map(|_| kinds.choose(random).copied()).collect();
    if wrong {
        operations[0] = "multiply";
        operations.shuffle(random);
    }
    loop {
        if let Some(row) = attempt(&operations, random) {
            return row;
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::tasks::{numbers, rows};

    #[test]
    fn only_multiplications_are_wrong_and_subtraction_comes_only_with_one() {
        for row in rows("builtin:controlled").unwrap() {
            let steps = row["steps"].as_array().unwrap();
            let (mut truth, mut wrong) = (numbers(&row["question"])[0], Vec::new());
            for (at, step) in steps.iter().enumerate() {
                let [a, b, stated] = numbers(&step["text"])[..] else { panic!("{row}") };
                let work = |a: i64| match step["text"].as_str().unwrap().split(' ').nth(1) {
                    Some("+") => a + b,
                    Some("-") => a - b,
                    Some("*") => a * b,
                    _ => a / b,
                };
                truth = work(truth);
                assert_eq!(work(a) != stated, step["category"] == "multiply", "{row}");
                wrong.extend((work(a) != stated).then_some(at));
            }
            assert!(row["answer"] == truth && row["correct"] == wrong.is_empty(), "{row}");
            assert_eq!(row["first_error"], serde_json::json!(wrong.first()));
            assert!(!wrong.is_empty() || steps.iter().all(|step| step["category"] != "subtract"));
        }
    }
}
