//! Controls for probes: they predict a label from an item's position, length or text, without hidden states.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use cotlake_core::stats::logistic::balanced;
use cotlake_core::stats::{Linear, Scaler};
use cotlake_core::text::{Pattern, pattern};

use super::artifact::Artifact;
use super::items::Item;
use super::scorer::Scorer;

/// The size of TF-IDF's vocabulary, which keeps the words that occur in the most texts.
const VOCABULARY: usize = 1000;
/// TF-IDF's rows are held in memory, so it is fitted on at most this many texts.
const MOST_TEXTS: usize = 50_000;
static WORD: Pattern = Pattern::new(|| pattern(r"\p{L}+|\p{N}+|\S"));

/// Each item's features for the controls `position`, `length` and `surface`, in that order. `surface` has the
/// features of the other two, and counts of digits, capitals and symbols.
pub fn surface(items: &[Item]) -> [Vec<Vec<f32>>; 3] {
    let lasts: HashMap<i64, usize> = items.iter().map(Item::key).collect();
    let mut all = <[Vec<Vec<f32>>; 3]>::default();
    for Item { trace_id, number, text, tokens, .. } in items {
        let (step, last) = (*number as f32, lasts[trace_id] as f32);
        let share = step / last.max(1.0);
        let [is_first, is_last] = [step == 0.0, step == last].map(f32::from);
        let position = vec![step.ln_1p(), (last - step).ln_1p(), share, share * share, is_first, is_last];
        let length = vec![*tokens as f32, (*tokens as f32).ln_1p(), (text.chars().count() as f32).ln_1p()];
        let is_operator = |c: char| "+-*/^×÷".contains(c);
        let kinds: [fn(char) -> bool; 6] =
            [char::is_numeric, char::is_uppercase, |c| c == '=', is_operator, |c| c == '?', |c| c == ':'];
        let counts = kinds.map(|is| text.chars().filter(|&c| is(c)).count() as f32);
        let shares = counts.map(|count| count / text.chars().count().max(1) as f32);
        all[2].push([&position[..], &length, &counts.map(f32::ln_1p), &shares].concat());
        all[0].push(position);
        all[1].push(length);
    }
    all
}

/// A regression on the TF-IDF vectors of texts.
pub struct TfIdf {
    /// Each text's words, as indices into the sorted list of the words of all texts.
    texts: Vec<Vec<usize>>,
}

/// Maps a word's index to its column and its inverse document frequency.
type Vocabulary = HashMap<usize, (usize, f32)>;

impl TfIdf {
    /// Splits the text of each example into lower-case words.
    pub fn new<'a>(texts: impl Iterator<Item = &'a str> + Clone) -> Self {
        let words = |text: &'a str| WORD.find_iter(text).map(|word| word.as_str().to_lowercase());
        let all = Vec::from_iter(BTreeSet::from_iter(texts.clone().flat_map(words)));
        let index = |word: String| all.partition_point(|other| *other < word);
        Self { texts: texts.map(|text| words(text).map(index).collect()).collect() }
    }

    /// The commonest words of some examples, with their inverse document frequencies.
    fn vocabulary(&self, examples: &[usize]) -> Artifact {
        let mut counts = BTreeMap::<usize, usize>::new();
        for &word in examples.iter().flat_map(|&at| BTreeSet::from_iter(&self.texts[at])) {
            *counts.entry(word).or_default() += 1;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        counts.truncate(VOCABULARY);
        let entry = |&(word, count): &(usize, usize)| {
            [word as f64, ((1 + examples.len()) as f64 / (1 + count) as f64).ln() + 1.0]
        };
        Artifact::default().with("vocabulary", &[counts.len(), 2], counts.iter().flat_map(entry))
    }

    /// The TF-IDF vectors of some examples, scaled to unit norm.
    fn rows(&self, fitted: &Artifact, examples: &[usize]) -> Result<impl Iterator<Item = Vec<f32>>> {
        let entries = fitted.get("vocabulary")?.chunks(2).enumerate();
        let vocabulary =
            Vocabulary::from_iter(entries.map(|(column, entry)| (entry[0] as usize, (column, entry[1]))));
        Ok(examples.iter().map(move |&at| {
            let mut row = vec![0.0f32; vocabulary.len()];
            for &(column, rarity) in self.texts[at].iter().filter_map(|word| vocabulary.get(word)) {
                row[column] += rarity;
            }
            let length = row.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
            row.into_iter().map(|value| value / length).collect()
        }))
    }
}

impl Scorer for TfIdf {
    fn fit(&self, examples: &[usize], labels: &[f64]) -> Result<Artifact> {
        let stride = examples.len().div_ceil(MOST_TEXTS);
        let (examples, labels): (Vec<usize>, Vec<f64>) =
            examples.iter().copied().zip(labels.iter().copied()).step_by(stride).unzip();
        let fitted = self.vocabulary(&examples);
        let rows = Vec::from_iter(self.rows(&fitted, &examples)?);
        let rows = Vec::from_iter(rows.iter().map(Vec::as_slice));
        let linear = Linear::fit(&rows, &balanced(&labels), &Scaler::centring(&rows), 1.0);
        Ok(fitted.with_linear("", &linear.weights, linear.bias))
    }

    fn score(&self, fitted: &Artifact, examples: &[usize]) -> Result<Vec<f64>> {
        fitted.logits("", self.rows(fitted, examples)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tf_idf_worked_by_hand() {
        // `a` is in both training texts and weighs 1; `b` is in one and weighs 1 + ln(3/2).
        let (texts, b) = (TfIdf::new(["a b", "A", "a A b unseen"].into_iter()), 1.0 + 1.5f32.ln());
        let row = texts.rows(&texts.vocabulary(&[0, 1]), &[2]).unwrap().next().unwrap();
        assert_eq!(row.len(), 2);
        assert!((row[0] - 2.0 / b.hypot(2.0)).abs() < 1e-6 && (row[1] - b / b.hypot(2.0)).abs() < 1e-6);
    }
}
