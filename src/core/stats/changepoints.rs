//! Change-point detection: where the probability of a reward changes along a trace's prefixes.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::hash;

/// The target false-positive rate: the fraction of series with a constant rate that get a change point.
const FALSE_ALARMS: f64 = 0.02;
/// The number of simulated constant-rate series on which a penalty is calibrated.
const SIMULATIONS: usize = 4000;
/// Penalties are simulated for every length up to the first number, and for powers of two up to the second.
/// The penalty for any other length is interpolated or extrapolated.
const CALIBRATED: (usize, usize) = (16, 512);
/// The most rollouts per prefix that are simulated. More rollouts do not change the penalty.
const MOST_TRIALS: u32 = 64;
/// The fewest prefixes in a segment.
const SHORTEST: usize = 2;

/// The rollouts from one prefix: the number that were rewarded (hits), and the total number (trials).
pub type Tally = (u32, u32);

fn x_ln_x(x: usize) -> f64 {
    if x == 0 { 0.0 } else { x as f64 * (x as f64).ln() }
}

/// The running sums of a series of tallies.
pub struct Series(Vec<(usize, usize)>);

impl Series {
    /// The series of these tallies.
    pub fn new(tallies: impl IntoIterator<Item = Tally>) -> Self {
        let mut sums = vec![(0, 0)];
        for (hits, trials) in tallies {
            let last = sums[sums.len() - 1];
            sums.push((last.0 + hits as usize, last.1 + trials as usize));
        }
        Self(sums)
    }

    /// The summed hits and trials of the tallies `from..to`.
    pub fn sum(&self, from: usize, to: usize) -> (usize, usize) {
        (self.0[to].0 - self.0[from].0, self.0[to].1 - self.0[from].1)
    }

    fn cost_by(&self, from: usize, to: usize, x_ln_x: impl Fn(usize) -> f64) -> f64 {
        let (hits, trials) = self.sum(from, to);
        x_ln_x(trials) - x_ln_x(hits) - x_ln_x(trials - hits)
    }

    /// The binomial negative log-likelihood of the segment `from..to`, at the segment's own rate of hits.
    pub fn cost(&self, from: usize, to: usize) -> f64 {
        self.cost_by(from, to, x_ln_x)
    }

    /// The change points that minimise the segments' costs plus `penalty` for each change point, and that
    /// minimum.
    ///
    /// PELT finds the same optimum. Its pruning is left out, since it saves nothing on a constant-rate
    /// series.
    fn partition(&self, penalty: f64, x_ln_x: impl Fn(usize) -> f64 + Copy) -> (Vec<usize>, f64) {
        let length = self.0.len() - 1;
        let mut best: Vec<(f64, usize)> = (0..=length).map(|to| (self.cost_by(0, to, x_ln_x), 0)).collect();
        for to in 2 * SHORTEST..=length {
            for from in SHORTEST..=to - SHORTEST {
                let total = best[from].0 + penalty + self.cost_by(from, to, x_ln_x);
                if total < best[to].0 {
                    best[to] = (total, from);
                }
            }
        }
        let starts = std::iter::successors(Some(best[length].1), |&from| Some(best[from].1));
        let mut boundaries: Vec<usize> = starts.take_while(|&from| from > 0).collect();
        boundaries.reverse();
        (boundaries, best[length].0)
    }

    /// The change points (the indices at which a new segment begins), where each one costs `penalty`.
    pub fn boundaries_at(&self, penalty: f64) -> Vec<usize> {
        self.partition(penalty, x_ln_x).0
    }

    /// The change points at the penalty that is calibrated for the series' length and mean number of trials.
    pub fn boundaries(&self) -> Vec<usize> {
        let length = self.0.len() - 1;
        if length < 2 * SHORTEST {
            return Vec::new();
        }
        self.boundaries_at(penalty(length, (self.0[length].1 / length) as u32))
    }
}

/// The least penalty at which at most the fraction [`FALSE_ALARMS`] of simulated series of fair coin tosses
/// get a change point.
fn simulate(length: usize, trials: u32) -> f64 {
    let table: Vec<f64> = (0..=length * trials as usize).map(x_ln_x).collect();
    // Each series has a least penalty at which it gets no change point. These are the highest, ascending.
    let mut highest = vec![0.0; (FALSE_ALARMS * SIMULATIONS as f64) as usize + 1];
    for number in 0..SIMULATIONS as u64 {
        let toss = |place| ((hash::mix(number, place as u64) >> (64 - trials)).count_ones(), trials);
        let series = Series::new((0..length).map(toss));
        let mut penalty = highest[0];
        loop {
            let (boundaries, total) = series.partition(penalty, |x| table[x]);
            if boundaries.is_empty() {
                break;
            }
            // Raise the penalty to just above the value at which these change points stop lowering the total.
            penalty += (series.cost(0, length) - total) / boundaries.len() as f64 + 1e-6;
        }
        highest[0] = penalty;
        highest.sort_by(f64::total_cmp);
    }
    highest[0]
}

/// The calibrated penalty for series of `length` prefixes with `trials` rollouts each.
fn penalty(length: usize, trials: u32) -> f64 {
    static KNOWN: LazyLock<Mutex<HashMap<(usize, u32), f64>>> = LazyLock::new(Mutex::default);
    let trials = trials.clamp(1, MOST_TRIALS);
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut simulated = |length| *known.entry((length, trials)).or_insert_with(|| simulate(length, trials));
    if length <= CALIBRATED.0 {
        return simulated(length);
    }
    // The penalty is almost linear in the logarithm of the length.
    let below = (length.next_power_of_two().min(CALIBRATED.1)) / 2;
    let (low, high) = (simulated(below), simulated(2 * below));
    low + (high - low) * (length as f64 / below as f64).log2()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;

    #[test]
    fn boundaries_are_those_of_ruptures() {
        let recorded = include_str!("../../../tests/data/ruptures.jsonl").lines();
        for line in recorded {
            let (hits, trials, penalty, expected): (Vec<u32>, u32, f64, Vec<usize>) =
                serde_json::from_str(line).unwrap();
            assert_eq!(Series::new(hits.iter().map(|&hits| (hits, trials))).boundaries_at(penalty), expected);
        }
    }

    #[test]
    fn about_two_in_a_hundred_flat_series_get_a_boundary() {
        let mut rng = ChaCha8Rng::seed_from_u64(9);
        for (length, trials, chance) in [(6, 50, 0.5), (12, 10, 0.4), (45, 50, 0.3), (45, 100, 0.8)] {
            let mut alarms = 0;
            for _ in 0..3000 {
                let toss = |_| ((0..trials).filter(|_| rng.random_bool(chance)).count() as u32, trials);
                alarms += usize::from(!Series::new((0..length).map(toss)).boundaries().is_empty());
            }
            assert!((36..=90).contains(&alarms), "{alarms} of 3000 at {length}, {trials}, {chance}");
        }
    }
}
