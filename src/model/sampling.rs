//! Choosing the next token.

use cotlake_core::math::logits::{exp_negative, top};
use serde::Serialize;

/// How tokens are drawn. As in `transformers`, the order is repetition penalty, temperature, top-k, top-p, min-p.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Sampling {
    /// The softmax temperature; 0 is greedy decoding.
    pub temperature: f64,
    /// Keeps the fewest most likely tokens whose probabilities add up to this value.
    pub top_p: Option<f64>,
    /// Keeps this many of the most likely tokens.
    pub top_k: Option<usize>,
    /// Keeps the tokens whose probability is at least this share of the largest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_p: Option<f64>,
    /// For each token that has occurred, divides a positive logit by this value, and multiplies a negative one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repetition_penalty: Option<f64>,
}

impl Sampling {
    /// Draws a token by inverting the cumulative distribution at `uniform`, a random number in [0, 1).
    /// `earlier` are the tokens so far.
    ///
    /// Candidates are laid out by id, not by rank, so a rounding error in the logits changes the
    /// choice only when `uniform` falls right at a boundary.
    pub fn choose(&self, logits: &[f32], earlier: impl Iterator<Item = u32>, uniform: f64) -> u32 {
        let Some(penalty) = self.repetition_penalty.map(|penalty| penalty as f32) else {
            return self.draw(logits, uniform);
        };
        let mut penalised = logits.to_vec();
        for token in earlier.map(|token| token as usize) {
            penalised[token] =
                if logits[token] < 0.0 { logits[token] * penalty } else { logits[token] / penalty };
        }
        self.draw(&penalised, uniform)
    }

    fn draw(&self, logits: &[f32], uniform: f64) -> u32 {
        let (best, max) = top(logits, 1).first().copied().unwrap_or_default();
        if self.temperature == 0.0 {
            return best;
        }
        let heat = self.temperature.recip().min(1e30) as f32;
        let weights: Vec<f32> = logits.iter().map(|logit| exp_negative((logit - max) * heat)).collect();
        let floor = self.floor(&weights).max(self.min_p.unwrap_or(0.0) as f32);
        let kept = || (0..).zip(&weights).filter(|&(_, &weight)| weight >= floor);
        let mut left = uniform * kept().map(|(_, &weight)| f64::from(weight)).sum::<f64>();
        let chosen = kept().find(|&(_, &weight)| {
            left -= f64::from(weight);
            left < 0.0
        });
        chosen.map_or(best, |(token, _)| token)
    }

    /// The smallest of the unnormalised probabilities `weights` that top-k and top-p keep.
    fn floor(&self, weights: &[f32]) -> f32 {
        let mut floor = 0.0;
        if let Some(k) = self.top_k.filter(|&k| k < weights.len()) {
            floor = *weights.to_vec().select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1;
        }
        let Some(share) = self.top_p.filter(|&share| share < 1.0) else { return floor };
        let mass: f64 =
            weights.iter().filter(|&&weight| weight >= floor).map(|&weight| f64::from(weight)).sum();
        // The tokens below this weight together hold less mass than top-p cuts off, so they need no sorting.
        let negligible = floor.max((mass * (1.0 - share) / weights.len() as f64) as f32);
        let mut likely: Vec<f32> = weights.iter().copied().filter(|&weight| weight >= negligible).collect();
        likely.sort_unstable_by(|a, b| b.total_cmp(a));
        let mut left = mass * share;
        let last = likely.into_iter().find(|&weight| {
            left -= f64::from(weight);
            left <= 0.0
        });
        last.unwrap_or(negligible)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_penalty_counts_once_for_each_token_and_min_p_is_a_share_of_the_likeliest() {
        let penalised = Sampling { repetition_penalty: Some(2.0), ..Sampling::default() };
        for (logits, expected) in [([3.0, 1.6], 1), ([3.0, 1.4], 0), ([-1.0, -1.9], 1), ([-1.0, -2.1], 0)] {
            assert_eq!(penalised.choose(&logits, [0, 0].into_iter(), 0.5), expected, "{logits:?}");
        }
        let (logits, cut) = (
            [0.1f32, 0.4, 0.2, 0.3].map(f32::ln),
            Sampling { temperature: 1.0, min_p: Some(0.6), ..Sampling::default() },
        );
        assert_eq!(
            [0.0, 0.57, 0.58, 0.99].map(|uniform| cut.choose(&logits, [].into_iter(), uniform)),
            [1, 1, 3, 3]
        );
    }

    #[test]
    fn tokens_come_in_the_shares_worked_by_hand() {
        let logits = [0.1f32, 0.4, 0.2, 0.3].map(f32::ln);
        for (temperature, top_p, top_k, expected) in [
            (0.0, None, None, [0.0, 1.0, 0.0, 0.0]),
            (1.0, None, None, [0.1, 0.4, 0.2, 0.3]),
            (0.5, None, None, [1.0, 16.0, 4.0, 9.0].map(|weight| weight / 30.0)),
            (1.0, Some(0.8), None, [0.0, 4.0 / 9.0, 2.0 / 9.0, 3.0 / 9.0]),
            (1.0, None, Some(2), [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]),
            (1.0, Some(0.75), Some(3), [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]),
        ] {
            let mut shares = [0.0; 4];
            for i in 0..1000 {
                let token = Sampling { temperature, top_p, top_k, ..Sampling::default() }.choose(
                    &logits,
                    [].into_iter(),
                    (f64::from(i) + 0.5) / 1000.0,
                );
                shares[token as usize] += 0.001;
            }
            assert!(
                shares.iter().zip(expected).all(|(a, b): (&f64, f64)| (a - b).abs() < 0.002),
                "{shares:?}"
            );
        }
    }
}
