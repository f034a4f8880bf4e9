//! A step's advantage: how the step changes the probability of a reward, and whether that change is larger
//! than sampling noise.

use super::bootstrap::wilson;
use super::changepoints::{Series, Tally};

/// A consequential step changes the probability of a reward by more than this.
const LEAST_CHANGE: f64 = 0.1;
/// The posterior probability of such a change that a consequential step must reach.
const LEAST_CERTAINTY: f64 = 0.95;
/// A change point is assigned to a step only if every other position has a log-likelihood that is lower by
/// more than this many nats (the 95% likelihood-ratio threshold).
const PINNED_NATS: f64 = 1.92;
/// The number of grid cells on which a posterior is integrated numerically.
const CELLS: usize = 4000;

/// The fraction of the rollouts that were rewarded.
pub fn value((hits, trials): Tally) -> f64 {
    f64::from(hits) / f64::from(trials)
}

/// The lower and upper margins of Newcombe's 95% interval for the reward rate `after` minus `before`.
pub fn margins(before: Tally, after: Tally) -> (f64, f64) {
    let [before, after] = [before, after].map(|tally| wilson(value(tally), tally.1.into()));
    (after.0.hypot(before.1), after.1.hypot(before.0))
}

/// The mass of Beta(1 + hits, 1 + misses) in each grid cell.
fn posterior((hits, trials): (usize, usize)) -> Vec<f64> {
    let log_density = |cell| {
        let chance = (cell as f64 + 0.5) / CELLS as f64;
        hits as f64 * chance.ln() + (trials - hits) as f64 * (1.0 - chance).ln()
    };
    let logs: Vec<f64> = (0..CELLS).map(log_density).collect();
    let peak = logs.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = logs.iter().map(|log| (log - peak).exp()).sum();
    logs.iter().map(|log| (log - peak).exp() / total).collect()
}

/// The posterior probability that the reward rates of `a` and `b` differ by more than [`LEAST_CHANGE`].
fn certainty(a: (usize, usize), b: (usize, usize)) -> f64 {
    let (a, b, gap) = (posterior(a), posterior(b), (LEAST_CHANGE * CELLS as f64).round() as usize);
    let exceeds = |high: &[f64], low: &[f64]| {
        let (mut below, mut sum) = (0.0, 0.0);
        for (high, low) in high[gap..].iter().zip(low) {
            sum += high * (below + low / 2.0);
            below += low;
        }
        sum
    };
    exceeds(&a, &b) + exceeds(&b, &a)
}

/// For each pair of neighbouring prefixes, whether the step between them is consequential.
///
/// A segment between change points has at least two prefixes, so the first and last steps get `None`.
pub fn consequential(prefixes: &[Tally]) -> Vec<Option<bool>> {
    let series = Series::new(prefixes.iter().copied());
    let ends = [&[0], &series.boundaries()[..], &[prefixes.len()]].concat();
    let can_be_judged = |step: usize| step > 0 && step + 2 < prefixes.len();
    let count = prefixes.len().saturating_sub(1);
    let mut steps = Vec::from_iter((0..count).map(|step| can_be_judged(step).then_some(false)));
    for around in ends.windows(3) {
        let (from, at, to) = (around[0], around[1], around[2]);
        let cost = |at| series.cost(from, at) + series.cost(at, to);
        // The rival positions include those that leave a segment of only one prefix, so that a change at such
        // a position is not attributed to the neighbouring step.
        let is_pinned = (from + 1..to).all(|other| other == at || cost(other) - cost(at) > PINNED_NATS);
        steps[at - 1] =
            Some(is_pinned && certainty(series.sum(from, at), series.sum(at, to)) >= LEAST_CERTAINTY);
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_newcombes_own_example() {
        // Statistics in Medicine 17 (1998), 873: 56/70 − 48/80 is 0.2, with the interval 0.0524 to 0.3339.
        let (below, above) = margins((48, 80), (56, 70));
        assert!((0.2 - below - 0.0524).abs() < 1e-4 && (0.2 + above - 0.3339).abs() < 1e-4);
    }

    #[test]
    fn two_uniform_chances_differ_by_a_tenth_with_probability_81_in_100() {
        assert!((certainty((0, 0), (0, 0)) - 0.81).abs() < 1e-6);
    }

    #[test]
    fn each_condition_can_fail() {
        let found = |hits: &[u32], trials: u32| -> Vec<usize> {
            let steps = consequential(&hits.iter().map(|&hits| (hits, trials)).collect::<Vec<_>>());
            (0..steps.len()).filter(|&step| steps[step] == Some(true)).collect()
        };
        assert_eq!(found(&[10, 9, 11, 40, 41, 39, 5, 6], 50), [2, 5]);
        // In order: no change point; a certain but small change; a change spread over two steps; a change at
        // the first step.
        assert!(found(&[25, 27, 22, 26, 24, 25], 50).is_empty());
        assert!(found(&[500, 500, 500, 590, 590, 590], 1000).is_empty());
        assert!(found(&[10, 10, 10, 25, 40, 40, 40], 50).is_empty());
        assert!(found(&[0, 45, 45, 45, 45, 45], 50).is_empty());
        assert!(found(&[3], 50).is_empty());
        assert_eq!(consequential(&[(0, 50), (45, 50), (45, 50), (0, 50)]), [None, Some(false), None]);
    }
}
