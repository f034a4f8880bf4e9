//! Choosing the next token.

use cotlake_core::math::logits::{exp_negative, top};
use serde::Serialize;

use crate::digest::Digest;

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

/// What a draw from a [`Digest`] gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Drawn {
    Token(u32),
    /// The token is not a candidate. [`Sampling::choose_beyond`] draws it, with this random number.
    Beyond(f64),
    /// The digest does not show which tokens the settings keep, so [`Sampling::choose`] must draw.
    Undecided,
}

fn mass(weights: impl Iterator<Item = f32>) -> f64 {
    weights.map(f64::from).sum()
}

/// The index at which the running sum of the weights from `floor` up passes the share `uniform` of their total.
fn invert(weights: &[f32], floor: f32, uniform: f64) -> Option<usize> {
    let kept = || weights.iter().copied().enumerate().filter(|&(_, weight)| weight >= floor);
    let mut left = uniform * mass(kept().map(|(_, weight)| weight));
    let chosen = kept().find(|&(_, weight)| {
        left -= f64::from(weight);
        left < 0.0
    });
    chosen.map(|(at, _)| at)
}

fn penalise(logit: f32, penalty: f64) -> f32 {
    if logit < 0.0 { logit * penalty as f32 } else { logit / penalty as f32 }
}

impl Sampling {
    /// The inverse of the temperature.
    pub(crate) fn heat(&self) -> f32 {
        self.temperature.recip().min(1e30) as f32
    }

    /// The unnormalised probability of a logit, where the largest has 1.
    #[inline]
    fn weigher(&self, max: f32) -> impl Fn(f32) -> f32 {
        let heat = self.heat();
        move |logit| exp_negative((logit - max) * heat)
    }

    /// Draws a token by inverting the cumulative distribution at `uniform`, a random number in [0, 1).
    /// `earlier` are the tokens so far.
    ///
    /// Candidates are laid out by id, not by rank, so a rounding error in the logits changes the
    /// choice only when `uniform` falls right at a boundary.
    pub fn choose(&self, logits: &[f32], earlier: impl Iterator<Item = u32>, uniform: f64) -> u32 {
        let Some(penalty) = self.repetition_penalty else { return self.draw(logits, uniform) };
        let mut penalised = logits.to_vec();
        earlier.for_each(|token| penalised[token as usize] = penalise(logits[token as usize], penalty));
        self.draw(&penalised, uniform)
    }

    fn draw(&self, logits: &[f32], uniform: f64) -> u32 {
        let (best, max) = top(logits, 1).first().copied().unwrap_or_default();
        if self.temperature == 0.0 {
            return best;
        }
        let weights = Vec::from_iter(logits.iter().copied().map(self.weigher(max)));
        let floor = self.top_p_floor(&weights, self.top_k_floor(&weights), 0.0).max(self.min_p_floor());
        invert(&weights, floor, uniform).map_or(best, |token| token as u32)
    }

    /// Draws from a digest's candidates. If the settings keep no other token, that gives the token of
    /// [`Self::choose`]. If they keep all tokens, it gives the same distribution, with the candidates laid out first.
    pub(crate) fn choose_candidate(
        &self,
        digest: &Digest,
        earlier: impl Iterator<Item = u32>,
        uniform: f64,
    ) -> Drawn {
        let mut candidates = digest.candidates.clone();
        // No other token's logit is above this one, unless a penalty below 1 raises it.
        let bound = candidates[candidates.len() - 1].1;
        candidates.sort_by_key(|&(id, _)| id);
        let (ids, raw): (Vec<u32>, Vec<f32>) = candidates.into_iter().unzip();
        let mut logits = raw.clone();
        if let Some(penalty) = self.repetition_penalty {
            let places = earlier.filter_map(|token| ids.binary_search(&token).ok());
            places.for_each(|at| logits[at] = penalise(raw[at], penalty));
        }
        let (best, max) = top(&logits, 1).first().copied().unwrap_or_default();
        let is_penalised = self.repetition_penalty.is_some();
        if ids.len() == digest.vocabulary || self.temperature == 0.0 && !is_penalised {
            return Drawn::Token(ids[self.draw(&logits, uniform) as usize]);
        } else if max <= bound || self.repetition_penalty.is_some_and(|penalty| penalty < 1.0) {
            return Drawn::Undecided;
        } else if self.temperature == 0.0 {
            return Drawn::Token(ids[best as usize]);
        }

        let weights = Vec::from_iter(logits.into_iter().map(self.weigher(max)));
        let token =
            |floor, uniform| Drawn::Token(ids[invert(&weights, floor, uniform).unwrap_or(best as usize)]);
        let (bound, inside) = (self.weigher(max)(bound), mass(weights.iter().copied()));
        let (top_k_floor, has_top_p) =
            (self.top_k_floor(&weights), self.top_p.is_some_and(|share| share < 1.0));
        // The digest's mass is that of all tokens, before any penalty.
        let outside = (self.top_k.is_none() && !is_penalised).then(|| (digest.heated_mass - inside).max(0.0));
        let floor = match outside {
            _ if top_k_floor > bound || !has_top_p => self.top_p_floor(&weights, top_k_floor, 0.0),
            Some(outside) => self.top_p_floor(&weights, 0.0, outside),
            None => return Drawn::Undecided,
        };
        let floor = floor.max(self.min_p_floor());
        match outside.map(|outside| inside / (inside + outside)) {
            _ if floor > bound => token(floor, uniform),
            Some(share) if floor == 0.0 && !has_top_p && uniform < share => token(0.0, uniform / share),
            Some(share) if floor == 0.0 && !has_top_p => Drawn::Beyond((uniform - share) / (1.0 - share)),
            _ => Drawn::Undecided,
        }
    }

    /// Draws from the tokens that are not among a digest's candidates.
    pub(crate) fn choose_beyond(&self, digest: &Digest, logits: &[f32], uniform: f64) -> u32 {
        let mut others = logits.to_vec();
        digest.candidates.iter().for_each(|&(id, _)| others[id as usize] = f32::NEG_INFINITY);
        self.draw(&others, uniform)
    }

    fn min_p_floor(&self) -> f32 {
        self.min_p.unwrap_or(0.0) as f32
    }

    /// The smallest of the unnormalised probabilities `weights` that top-k keeps.
    fn top_k_floor(&self, weights: &[f32]) -> f32 {
        let Some(k) = self.top_k.filter(|&k| k < weights.len()) else { return 0.0 };
        *weights.to_vec().select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1
    }

    /// The smallest of the weights from `floor` up that top-p keeps. `outside` is the mass of any further, smaller
    /// weights. If top-p keeps some of those too, the result is at most the smallest of `weights`.
    fn top_p_floor(&self, weights: &[f32], floor: f32, outside: f64) -> f32 {
        let Some(share) = self.top_p.filter(|&share| share < 1.0) else { return floor };
        let inside = mass(weights.iter().copied().filter(|&weight| weight >= floor));
        let mut left = (inside + outside) * share;
        // The tokens below this weight together hold less mass than top-p cuts off, so they need no sorting.
        let negligible = floor.max(((inside - left) / weights.len() as f64) as f32);
        let mut likely: Vec<f32> = weights.iter().copied().filter(|&weight| weight >= negligible).collect();
        likely.sort_unstable_by(|a, b| b.total_cmp(a));
        let last = likely.into_iter().find(|&weight| {
            left -= f64::from(weight);
            left <= 0.0
        });
        last.unwrap_or(negligible)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;

    fn digest(logits: &[f32], heat: f32) -> Digest {
        let (ids, largest): (Vec<_>, Vec<_>) =
            top(logits, 256).into_iter().map(|(id, logit)| (id as f32, logit)).unzip();
        let heated = logits.iter().map(|logit| f64::from((logit - largest[0]) * heat).exp()).sum::<f64>();
        Digest::from_values(
            &[&[0.0, 0.0, 0.0, 0.0, heated as f32, 0.0], &largest[..], &ids].concat(),
            logits.len(),
        )
    }

    #[test]
    fn a_digest_gives_the_token_of_the_whole_row_or_says_that_it_cannot() {
        let (mut rng, mut decided) = (ChaCha8Rng::seed_from_u64(1), [0, 0]);
        for _ in 0..4000 {
            let (size, spread) = (rng.random_range(200..900), rng.random_range(0.1f32..4.0).powi(2));
            // Eighths make ties, as bf16 does.
            let logits =
                Vec::from_iter((0..size).map(|_| (rng.random_range(-spread..spread) * 8.0).round() / 8.0));
            let mut maybe = |values: &[f64]| values.get(rng.random_range(0..2 * values.len())).copied();
            let sampling = Sampling {
                temperature: maybe(&[0.0, 0.6, 2.0]).unwrap_or(1.0),
                top_p: maybe(&[0.3, 0.95]),
                top_k: maybe(&[1.0, 20.0, 255.0, 300.0]).map(|k| k as usize),
                min_p: maybe(&[0.001, 0.2]),
                repetition_penalty: maybe(&[0.5, 1.05, 3.0]),
            };
            let earlier = Vec::from_iter((0..rng.random_range(0..2000)).map(|_| rng.random_range(0..size)));
            let (earlier, uniform) = (|| earlier.iter().copied(), rng.random());
            let Sampling { top_p, top_k, min_p, repetition_penalty, temperature } = sampling;
            if temperature > 0.0 && top_k.is_none() && [top_p, min_p, repetition_penalty] == [None; 3] {
                continue;
            }
            let drawn = sampling.choose_candidate(&digest(&logits, sampling.heat()), earlier(), uniform);
            let whole = Drawn::Token(sampling.choose(&logits, earlier(), uniform));
            assert!(drawn == whole || drawn == Drawn::Undecided, "{sampling:?}: {drawn:?} for {whole:?}");
            decided[usize::from(drawn == whole)] += 1;
        }
        assert!(decided.iter().all(|&count| count > 1000), "{decided:?}");
    }

    #[test]
    fn with_no_cut_the_tokens_within_and_beyond_a_digest_come_in_their_shares() {
        // Token t has the probability (t + 1) / 80,200 at this temperature.
        let logits = Vec::from_iter((1..=400u16).map(|weight| 0.5 * f32::from(weight).ln()));
        let sampling = Sampling { temperature: 0.5, ..Sampling::default() };
        let (digest, mut counts) = (digest(&logits, sampling.heat()), [0i32; 400]);
        for at in 0..80_200 {
            let token =
                match sampling.choose_candidate(&digest, [].into_iter(), (f64::from(at) + 0.5) / 80_200.0) {
                    Drawn::Token(token) => token,
                    Drawn::Beyond(uniform) => sampling.choose_beyond(&digest, &logits, uniform),
                    Drawn::Undecided => panic!("a digest is enough here"),
                };
            counts[token as usize] += 1;
        }
        assert!(counts.into_iter().eq(1..=400), "{counts:?}");
    }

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
