//! Logistic regression with an L2 penalty, by L-BFGS. The rows are read sequentially and never copied.

use std::collections::VecDeque;

use crate::math::vector::{self, accumulate, dot};

/// The number of past updates that L-BFGS keeps.
const MEMORY: usize = 12;
const MOST_ITERATIONS: usize = 300;
/// L-BFGS stops when the gradient's norm falls to this fraction of its initial value. An initial norm under
/// 0.01 counts as 0.01, since a smaller target would be lost in rounding error.
const CONVERGED: f64 = 1e-4;

/// The default L2 penalty for hidden states, per input column. At about 6,000 columns, this equals C = 0.001
/// in scikit-learn.
const STATE_PENALTY: f64 = 0.16;

/// The probability with these log-odds.
pub fn sigmoid(logit: f64) -> f64 {
    (1.0 + (-logit).exp()).recip()
}

/// A row's target probability, from 0 to 1, and the weight of the row's loss.
pub type Target = (f64, f64);

/// Gives every target the weight 1.
pub fn plain(targets: &[f64]) -> Vec<Target> {
    targets.iter().map(|&target| (target, 1.0)).collect()
}

/// Weights targets of 0 and 1 so that both classes have the same total weight. The fit then cannot learn the
/// training folds' class balance, which errs in the opposite direction to the held-out fold's.
pub fn balanced(targets: &[f64]) -> Vec<Target> {
    let (all, ones) = (targets.len() as f64, targets.iter().sum::<f64>());
    let class_size = |target: f64| if target == 1.0 { ones } else { all - ones };
    targets.iter().map(|&target| (target, all / 2.0 / class_size(target))).collect()
}

/// Standardises columns to mean 0 and variance 1.
pub struct Scaler {
    /// Each column's mean.
    pub means: Vec<f64>,
    /// The inverse of each column's standard deviation; 0 for a constant column.
    pub scales: Vec<f64>,
}

impl Scaler {
    /// Computes the means and scales of the columns of `rows`. There must be at least one row.
    pub fn fit(rows: &[&[f32]]) -> Self {
        let (count, mut means) = (rows.len() as f64, vec![0.0; rows[0].len()]);
        rows.iter().for_each(|row| accumulate(&mut means, row, count.recip()));
        let mut squares = vec![0.0; means.len()];
        for row in rows {
            for ((square, &value), mean) in squares.iter_mut().zip(*row).zip(&means) {
                *square += (f64::from(value) - mean).powi(2);
            }
        }
        let scale = |(square, mean): (f64, &f64)| {
            let deviation = (square / count).sqrt();
            // A column that varies by less than float32's precision is constant but for rounding error.
            if deviation > 1e-6 * mean.abs() { deviation.recip() } else { 0.0 }
        };
        Self { scales: squares.into_iter().zip(&means).map(scale).collect(), means }
    }

    /// A scaler that only centres, for columns that already share a scale.
    pub fn centring(rows: &[&[f32]]) -> Self {
        Self { scales: vec![1.0; rows[0].len()], ..Self::fit(rows) }
    }

    /// Converts the weights and intercept for scaled columns into a model that takes raw columns.
    pub fn undo(&self, weights: &[f64], intercept: f64) -> Linear {
        let weights: Vec<f64> =
            weights.iter().zip(&self.scales).map(|(weight, scale)| weight * scale).collect();
        Linear { bias: intercept - dot(&weights, &self.means), weights, intercept }
    }
}

/// A fitted regression.
pub struct Linear {
    /// The weights of the raw, unscaled columns.
    pub weights: Vec<f64>,
    /// The bias that goes with `weights`: the log-odds of a row of zeros.
    pub bias: f64,
    /// The log-odds of the mean row.
    pub intercept: f64,
}

/// Minimises a smooth convex function of `size` variables by L-BFGS. `evaluate` returns the function's value
/// and gradient.
fn minimise(size: usize, evaluate: impl Fn(&[f64]) -> (f64, Vec<f64>)) -> Vec<f64> {
    let plus = |a: &[f64], times: f64, b: &[f64]| Vec::from_iter(a.iter().zip(b).map(|(a, b)| a + times * b));
    let mut point = vec![0.0; size];
    let (mut value, mut gradient) = evaluate(&point);
    let first = vector::norm(&gradient);
    // The L-BFGS history: each recent step, and the change in the gradient over that step.
    let mut history = VecDeque::<(Vec<f64>, Vec<f64>)>::new();
    for _ in 0..MOST_ITERATIONS {
        if vector::norm(&gradient) <= CONVERGED * first.max(0.01) {
            break;
        }
        let (mut ascent, mut parts) = (gradient.clone(), Vec::new());
        for (moved, changed) in history.iter().rev() {
            parts.push(dot(moved, &ascent) / dot(moved, changed));
            ascent = plus(&ascent, -parts[parts.len() - 1], changed);
        }
        let scale = history
            .back()
            .map_or(first.recip(), |(moved, changed)| dot(moved, changed) / dot(changed, changed));
        ascent.iter_mut().for_each(|entry| *entry *= scale);
        for ((moved, changed), part) in history.iter().zip(parts.into_iter().rev()) {
            ascent = plus(&ascent, part - dot(changed, &ascent) / dot(moved, changed), moved);
        }
        let attempt = |halvings| {
            let length = 0.5f64.powi(halvings);
            let next = plus(&point, -length, &ascent);
            let found = evaluate(&next);
            (found.0 < value - 1e-4 * length * dot(&gradient, &ascent)).then_some((next, found))
        };
        let Some((next, found)) = (0..30).find_map(attempt) else { break };
        history.push_back((plus(&next, -1.0, &point), plus(&found.1, -1.0, &gradient)));
        history.drain(..history.len().saturating_sub(MEMORY));
        (point, (value, gradient)) = (next, found);
    }
    point
}

impl Linear {
    /// Minimises the summed cross-entropy, plus `penalty` / 2 times the
    /// squared weights of the scaled columns. `penalty` is scikit-learn's 1 / C.
    pub fn fit(rows: &[&[f32]], targets: &[Target], scaler: &Scaler, penalty: f64) -> Self {
        let width = scaler.means.len();
        let best = minimise(width + 1, |point| {
            let (weights, model) = (&point[..width], scaler.undo(&point[..width], point[width]));
            let (mut loss, mut sums, mut total) =
                (penalty / 2.0 * dot(weights, weights), vec![0.0; width], 0.0);
            for (row, (target, weight)) in rows.iter().zip(targets) {
                let logit = model.logit(row);
                loss += weight * (logit.max(0.0) + (-logit.abs()).exp().ln_1p() - target * logit);
                let error = weight * (sigmoid(logit) - target);
                accumulate(&mut sums, row, error);
                total += error;
            }
            let slope =
                |at: usize| (sums[at] - total * scaler.means[at]) * scaler.scales[at] + penalty * weights[at];
            (loss, (0..width).map(slope).chain([total]).collect())
        });
        scaler.undo(&best[..width], best[width])
    }

    /// Like [`Self::fit`], on standardised columns. The default `penalty` is the heavy one that
    /// high-dimensional hidden states need.
    pub fn standardised(rows: &[&[f32]], targets: &[Target], penalty: Option<f64>) -> Self {
        Self::fit(rows, targets, &Scaler::fit(rows), penalty.unwrap_or(STATE_PENALTY * rows[0].len() as f64))
    }

    /// A row's log-odds.
    pub fn logit(&self, row: &[f32]) -> f64 {
        self.bias + vector::wide_dot(&self.weights, row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probabilities_are_those_of_scikit_learn() {
        for line in include_str!("../../../tests/data/logistic.jsonl").lines() {
            let (rows, targets, penalty, expected): (Vec<Vec<f32>>, Vec<f64>, f64, Vec<f64>) =
                serde_json::from_str(line).unwrap();
            let rows: Vec<&[f32]> = rows.iter().map(Vec::as_slice).collect();
            let model = Linear::fit(&rows, &plain(&targets), &Scaler::fit(&rows), penalty);
            for (row, expected) in rows.iter().zip(expected) {
                assert!((sigmoid(model.logit(row)) - expected).abs() < 1e-3);
            }
        }
    }

    #[test]
    fn soft_targets_are_met_where_they_can_be() {
        let rows: [&[f32]; 3] = [&[1.0], &[1.0], &[5.0]];
        let model = Linear::fit(&rows, &plain(&[0.1, 0.3, 0.9]), &Scaler::fit(&rows), 1e-9);
        assert!((sigmoid(model.logit(&[1.0])) - 0.2).abs() < 1e-3);
        assert!((sigmoid(model.logit(&[5.0])) - 0.9).abs() < 1e-3);
    }
}
