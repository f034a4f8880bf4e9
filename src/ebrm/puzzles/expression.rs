//! The arithmetic task: evaluating bracketed sums, differences and products.

use cotlake_core::tasks::Random;
use rand::RngExt;

use super::Example;

pub const ALPHABET: &str = "0123456789+-*()";

/// The text and value of a random expression tree of exactly this depth. At depth 4 the value is at most a
/// product of sixteen factors below 100, which fits an `i128`.
fn tree(depth: usize, random: &mut Random) -> (String, i128) {
    if depth == 0 {
        let number: i128 = random.random_range(1..=99);
        return (number.to_string(), number);
    }
    let mut depths = [depth - 1, random.random_range(0..depth)];
    depths.rotate_left(random.random_range(0..2));
    let [(left, a), (right, b)] = depths.map(|depth| tree(depth, random));
    let (sign, value) = [('+', a + b), ('-', a - b), ('*', a * b)][random.random_range(0..3)];
    (format!("({left}{sign}{right})"), value)
}

/// The input is each character's frequency in the text, so multiplying it by an embedding matrix gives the
/// mean embedding of the text's characters.
///
/// Values reach 10³², so the target is the signed log₁₀(1 + |value|).
pub fn example(random: &mut Random) -> Example {
    let (question, value) = tree(random.random_range(2..=4), random);
    let share = |c: char| question.matches(c).count() as f32 / question.len() as f32;
    let target = (value.abs() as f64 + 1.0).log10().copysign(value as f64) as f32;
    let input = ALPHABET.chars().map(share).collect();
    Example { question, gold: value.to_string(), input, target: vec![target] }
}

/// Inverts the signed logarithm: the integer that a decoder output stands for, capped at ±10³⁸.
pub fn spell(output: f32) -> String {
    let size = 10f64.powf(f64::from(output.abs().min(38.0))) - 1.0;
    (size.round().copysign(output.into()) as i128).to_string()
}

#[cfg(test)]
mod tests {
    use super::super::Puzzle;

    #[test]
    fn the_label_is_what_rewriting_the_text_gives() {
        for example in &Puzzle::Arithmetic.splits(0, [0, 0, 2000])[2] {
            let mut text = example.question.clone();
            while let Some(close) = text.find(')') {
                let open = text[..close].rfind('(').unwrap();
                let at = open + 2 + text[open + 2..].find(['+', '-', '*']).unwrap();
                let [a, b] =
                    [&text[open + 1..at], &text[at + 1..close]].map(|part| part.parse::<i128>().unwrap());
                let value = match &text[at..=at] {
                    "+" => a + b,
                    "-" => a - b,
                    _ => a * b,
                };
                text.replace_range(open..=close, &value.to_string());
            }
            assert_eq!(text, example.gold, "{}", example.question);
            let [value, back] =
                [text, super::spell(example.target[0])].map(|text| text.parse::<f64>().unwrap());
            assert!((back - value).abs() <= 1e-5 * value.abs(), "{value} {back}");
            let depths = example.question.chars().scan(0, |depth, c| {
                *depth += i32::from(c == '(') - i32::from(c == ')');
                Some(*depth)
            });
            assert!((2..=4).contains(&depths.max().unwrap()));
            assert!((example.input.iter().sum::<f32>() - 1.0).abs() < 1e-6);
        }
    }
}
