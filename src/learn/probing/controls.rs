//! What a label can be told from without the states: an item's place, its length, and its text.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::items::Item;
use crate::text::{Pattern, pattern};

/// The words that TF-IDF knows: those in the most texts.
const VOCABULARY: usize = 1000;
static WORD: Pattern = Pattern::new(|| pattern(r"\p{L}+|\p{N}+|\S"));

/// Each item's features for the controls `position`, `length` and `surface`, which has those two's as well.
pub fn surface(items: &[Item]) -> [Vec<Vec<f32>>; 3] {
    let lasts: HashMap<i64, usize> = items.iter().map(Item::key).collect();
    let mut all = <[Vec<Vec<f32>>; 3]>::default();
    for Item { trace_id, number, text, tokens, .. } in items {
        let (step, last) = (*number as f32, lasts[trace_id] as f32);
        let share = step / last.max(1.0);
        let position = vec![
            step.ln_1p(),
            (last - step).ln_1p(),
            share,
            share * share,
            f32::from(step == 0.0),
            f32::from(step == last),
        ];
        let length = vec![*tokens as f32, (*tokens as f32).ln_1p(), (text.chars().count() as f32).ln_1p()];
        let kinds: [fn(char) -> bool; 6] = [
            char::is_numeric,
            char::is_uppercase,
            |c| c == '=',
            |c| "+-*/^×÷".contains(c),
            |c| c == '?',
            |c| c == ':',
        ];
        let counts = kinds.map(|is| text.chars().filter(|&c| is(c)).count() as f32);
        let shares = counts.map(|count| count / text.chars().count().max(1) as f32);
        all[2].push([&position[..], &length, &counts.map(f32::ln_1p), &shares].concat());
        all[0].push(position);
        all[1].push(length);
    }
    all
}

/// Words, each with its column and its inverse document frequency.
pub struct TfIdf(HashMap<String, (usize, f32)>);

fn words(text: &str) -> impl Iterator<Item = String> {
    WORD.find_iter(text).map(|word| word.as_str().to_lowercase())
}

impl TfIdf {
    pub fn fit(texts: &[&str]) -> Self {
        let mut counts = BTreeMap::<String, usize>::new();
        for word in texts.iter().flat_map(|text| words(text).collect::<BTreeSet<_>>()) {
            *counts.entry(word).or_default() += 1;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let rarity = |count: usize| ((1 + texts.len()) as f32 / (1 + count) as f32).ln() + 1.0;
        Self((0..VOCABULARY).zip(counts).map(|(at, (word, count))| (word, (at, rarity(count)))).collect())
    }

    /// A text's vector, of length 1.
    pub fn row(&self, text: &str) -> Vec<f32> {
        let mut row = vec![0.0f32; self.0.len()];
        words(text).filter_map(|word| self.0.get(&word)).for_each(|&(at, rarity)| row[at] += rarity);
        let length = row.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
        row.into_iter().map(|value| value / length).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tf_idf_worked_by_hand() {
        // `a` is in both texts and weighs 1; `b` is in one and weighs 1 + ln(3/2).
        let (row, b) = (TfIdf::fit(&["a b", "A"]).row("a A b unseen"), 1.0 + 1.5f32.ln());
        assert!((row[0] - 2.0 / b.hypot(2.0)).abs() < 1e-6 && (row[1] - b / b.hypot(2.0)).abs() < 1e-6);
    }
}
