//! The logic task: 3-SAT formulas with a planted solution.

use cotlake_core::tasks::Random;
use rand::RngExt;
use rand::seq::index;

use super::Example;

const VARIABLES: usize = 5;
/// The most clauses in a formula, and also the length of a clause's input row, which has ±1 at each of the
/// clause's variables and zeros elsewhere.
pub const CLAUSES: usize = 10;

pub fn example(random: &mut Random) -> Example {
    let planted: [bool; VARIABLES] = random.random();
    let (mut input, mut clauses) = (vec![0.0; CLAUSES * CLAUSES], Vec::new());
    for row in input.chunks_mut(CLAUSES).take(random.random_range(3..=CLAUSES)) {
        for (at, variable) in index::sample(random, VARIABLES, 3).into_iter().enumerate() {
            let is_plain = if at == 0 { planted[variable] } else { random.random() };
            row[variable] = if is_plain { 1.0 } else { -1.0 };
        }
        let literals = (1..).zip(&*row).filter(|(_, sign)| **sign != 0.0);
        let literals =
            literals.map(|(number, &sign)| format!("{}x{number}", if sign < 0.0 { "!" } else { "" }));
        clauses.push(format!("({})", literals.collect::<Vec<_>>().join(" | ")));
    }
    // The encoder ignores the clauses' order, so they are sorted to give equal formulas one text.
    clauses.sort();
    let target = planted.map(f32::from).into();
    Example { question: clauses.join(" & "), gold: spell(&planted), input, target }
}

/// An assignment as a string of 0s and 1s, starting with x1.
pub fn spell(assignment: &[bool]) -> String {
    assignment.iter().map(|&value| if value { '1' } else { '0' }).collect()
}

pub fn satisfies(input: &[f32], assignment: &[bool]) -> bool {
    input.chunks(CLAUSES).all(|row| {
        let holds = |(&sign, &value): (&f32, &bool)| sign != 0.0 && (sign > 0.0) == value;
        row.iter().all(|&sign| sign == 0.0) || row.iter().zip(assignment).any(holds)
    })
}

#[cfg(test)]
mod tests {
    use super::super::Puzzle;

    #[test]
    fn every_assignment_is_judged_as_the_text_reads() {
        let [.., examples] = Puzzle::Logic.splits(0, [0, 0, 3000]);
        let mut satisfied = 0.0;
        for example in &examples {
            let holds = |bits: &str| {
                let literal = |text: &str| {
                    let variable: usize = text.trim_start_matches(['!', 'x']).parse().unwrap();
                    (bits.as_bytes()[variable - 1] == b'1') != text.starts_with('!')
                };
                let mut clauses = example.question.split(" & ");
                clauses.all(|clause| clause.trim_matches(['(', ')']).split(" | ").any(literal))
            };
            assert!(holds(&example.gold), "{}", example.question);
            for bits in (0..32).map(|number| format!("{number:05b}")) {
                let logits: Vec<f32> = bits.bytes().map(|bit| if bit == b'1' { 1.0 } else { -1.0 }).collect();
                assert_eq!(Puzzle::Logic.score(example, &logits), f64::from(holds(&bits)));
                satisfied += f64::from(holds(&bits)) / 32.0 / examples.len() as f64;
            }
        }
        // A guess with k of five bits wrong fails a clause with the probability k/20. The mean of
        // (1 − k/20)^m over the binomial k and m = 3, …, 10 is 0.470.
        assert!((satisfied - 0.470).abs() < 0.01, "{satisfied}");
    }
}
