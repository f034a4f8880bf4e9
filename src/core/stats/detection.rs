//! Error detection: flags the steps whose score is below a threshold that was tuned on other questions.

use super::folds::FOLDS;

/// The detection result for one step or chain, as a function of the threshold: the result is right for
/// thresholds above `low`, up to and including `high`.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    low: f64,
    high: f64,
    /// Whether the step or chain really has an error.
    pub faulty: bool,
    /// The index of the question that the step or chain belongs to.
    pub question: u32,
}

impl Call {
    /// The result for one step, which is right if the step is flagged exactly when it is faulty.
    pub fn of_step(score: f64, faulty: bool, question: u32) -> Self {
        let (low, high) = if faulty { (score, f64::INFINITY) } else { (f64::NEG_INFINITY, score) };
        Self { low, high, faulty, question }
    }

    /// The result for a chain, which is right if the first flagged step is the first error, or if there is
    /// neither. A step with no score is never flagged.
    pub fn of_chain(scores: &[Option<f64>], first_error: Option<usize>, question: u32) -> Self {
        let before = &scores[..first_error.unwrap_or(scores.len())];
        Self {
            low: first_error.map_or(f64::NEG_INFINITY, |at| scores[at].unwrap_or(f64::INFINITY)),
            high: before.iter().flatten().copied().fold(f64::INFINITY, f64::min),
            faulty: first_error.is_some(),
            question,
        }
    }

    fn is_right(&self, threshold: f64) -> bool {
        self.low < threshold && threshold <= self.high
    }
}

/// The objective of threshold tuning, as a function of the accuracies on faulty and on error-free cases.
pub type Criterion = fn(f64, f64) -> f64;

/// Balanced accuracy.
pub fn balanced(faulty: f64, sound: f64) -> f64 {
    (faulty + sound) / 2.0
}

/// ProcessBench's F1: the harmonic mean of the two accuracies.
pub fn harmonic(faulty: f64, sound: f64) -> f64 {
    if faulty + sound > 0.0 { 2.0 * faulty * sound / (faulty + sound) } else { 0.0 }
}

/// The lowest threshold that maximises `goal`, midway between two scores. `None` unless there are both faulty
/// and error-free cases.
pub fn tune<'a>(calls: impl IntoIterator<Item = &'a Call>, goal: Criterion) -> Option<f64> {
    let (mut totals, mut changes) = ([0.0; 2], Vec::new());
    for call in calls {
        let class = usize::from(call.faulty);
        totals[class] += 1.0;
        if call.low < call.high {
            changes.extend([(call.low, class, 1.0), (call.high, class, -1.0)]);
        }
    }
    if totals.contains(&0.0) {
        return None;
    }
    changes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut right, mut best) = ([0.0; 2], (-1.0, f64::MIN));
    for pair in changes.windows(2) {
        let ((from, class, change), (to, ..)) = (pair[0], pair[1]);
        right[class] += change;
        let reached = goal(right[1] / totals[1], right[0] / totals[0]);
        // The margin keeps rounding error from breaking a tie between equally good thresholds.
        if from < to && reached > best.0 + 1e-12 {
            let middle = if from.is_infinite() { f64::MIN } else { (from / 2.0 + to / 2.0).min(f64::MAX) };
            best = (reached, middle);
        }
    }
    Some(best.1)
}

/// Whether each call is right at the threshold tuned on the other folds. `folds` gives each question's fold.
/// `None` if no threshold can be tuned for some fold.
pub fn held_out(calls: &[Call], folds: &[usize], goal: Criterion) -> Option<Vec<bool>> {
    let fold_of = |call: &Call| folds[call.question as usize];
    let thresholds: [Option<f64>; FOLDS] =
        std::array::from_fn(|fold| tune(calls.iter().filter(|call| fold_of(call) != fold), goal));
    calls.iter().map(|call| Some(call.is_right(thresholds[fold_of(call)]?))).collect()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;

    #[test]
    fn no_threshold_beats_the_tuned_one_when_chains_are_flagged_one_by_one() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for _ in 0..200 {
            let chain = |index: usize| {
                let length = random.random_range(1..5);
                let score = |_| random.random_bool(0.9).then(|| f64::from(random.random_range(-3..4)));
                let scores: Vec<Option<f64>> = (0..length).map(score).collect();
                (scores, index.is_multiple_of(2).then(|| random.random_range(0..length)))
            };
            let chains: Vec<(Vec<Option<f64>>, Option<usize>)> = (0..12).map(chain).collect();
            let f1 = |threshold: f64| {
                let flagged = |score: &Option<f64>| score.is_some_and(|score| score < threshold);
                let share = |faulty: bool| {
                    let own = chains.iter().filter(|(_, first)| first.is_some() == faulty);
                    own.filter(|(scores, first)| scores.iter().position(flagged) == *first).count() as f64
                        / 6.0
                };
                harmonic(share(true), share(false))
            };
            let calls: Vec<Call> =
                chains.iter().map(|(scores, first)| Call::of_chain(scores, *first, 0)).collect();
            let best = (-4..4).map(|t| f1(f64::from(t) + 0.5)).fold(0.0, f64::max);
            assert!((f1(tune(&calls, harmonic).unwrap()) - best).abs() < 1e-9, "{chains:?}");
        }
    }

    #[test]
    fn a_fold_has_no_say_in_its_own_threshold() {
        // In each fold the faulty step scores 0 and the sound one 2; in fold 0 both score 10 more.
        let pair = |fold: u32| {
            let shift = if fold == 0 { 10.0 } else { 0.0 };
            [Call::of_step(shift, true, fold), Call::of_step(shift + 2.0, false, fold)]
        };
        let calls: Vec<Call> = (0..5).flat_map(pair).collect();
        assert_eq!(tune(&calls, balanced), Some(1.0));
        let mut expected = vec![true; 10];
        expected[0] = false;
        assert_eq!(held_out(&calls, &[0, 1, 2, 3, 4], balanced), Some(expected));
        assert_eq!(held_out(&calls[..2], &[0], balanced), None);
    }
}
