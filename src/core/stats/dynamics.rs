//! SARE's features of a trace: statistics of its steps' energies and of its steps' sequence of discrete
//! states. An undefined feature is NaN.

use std::collections::{BTreeMap, BTreeSet};

use crate::math::vector::mean;

/// The energies' mean, median, standard deviation, range, volatility (the mean absolute change), number of
/// peaks and number of valleys.
pub fn of_energies(energies: &[f64]) -> [f64; 7] {
    let mut sorted = energies.to_vec();
    sorted.sort_by(f64::total_cmp);
    let Some(last) = sorted.len().checked_sub(1) else { return [f64::NAN; 7] };
    let centre = mean(energies.iter().copied());
    let turns = |sign: f64| {
        energies.windows(3).filter(|at| sign * (at[1] - at[0]) > 0.0 && sign * (at[1] - at[2]) > 0.0).count()
    };
    [
        centre,
        (sorted[last / 2] + sorted[last.div_ceil(2)]) / 2.0,
        mean(energies.iter().map(|energy| (energy - centre).powi(2))).sqrt(),
        sorted[last] - sorted[0],
        mean(energies.windows(2).map(|pair| (pair[1] - pair[0]).abs())),
        turns(1.0) as f64,
        turns(-1.0) as f64,
    ]
}

/// The states' entropy, the number of revisits (returns to a state that was left), the number of distinct
/// transitions, that number as a fraction of all transitions, and the commonest state's frequency.
pub fn of_states(states: &[usize]) -> [f64; 5] {
    let mut shares = BTreeMap::<usize, f64>::new();
    states.iter().for_each(|&state| *shares.entry(state).or_default() += (states.len() as f64).recip());
    if states.is_empty() {
        return [f64::NAN; 5];
    }
    let distinct = states.windows(2).collect::<BTreeSet<_>>().len() as f64;
    [
        shares.values().map(|share| -share * share.ln()).sum(),
        (states.chunk_by(|a, b| a == b).count() - shares.len()) as f64,
        distinct,
        distinct / (states.len() - 1) as f64,
        shares.values().copied().fold(0.0, f64::max),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn features_worked_by_hand() {
        assert_eq!(of_energies(&[1.0, 7.0, 1.0, 7.0]), [4.0, 4.0, 3.0, 6.0, 6.0, 1.0, 1.0]);
        assert_eq!(of_energies(&[1.0, 9.0, 2.0])[1], 2.0);
        assert_eq!(of_states(&[0, 1, 0, 1]), [2f64.ln(), 2.0, 2.0, 2.0 / 3.0, 0.5]);
        assert_eq!(of_states(&[3, 3, 3, 5])[1..], [0.0, 2.0, 2.0 / 3.0, 0.75]);
        assert!(of_energies(&[2.0])[4].is_nan() && of_states(&[2])[3].is_nan() && of_states(&[])[0].is_nan());
    }
}
