//! Comparing two binary outcomes that were measured on the same cases.

use statrs::distribution::{Binomial, DiscreteCDF};

/// The probability that two independent raters agree, if they say yes at the rates `a` and `b`.
pub fn chance_agreement((a, b): (f64, f64)) -> f64 {
    a * b + (1.0 - a) * (1.0 - b)
}

/// McNemar's exact two-sided p-value. `one` and `other` are the discordant counts: the cases in which only
/// the first outcome is right, and those in which only the second is.
pub fn mcnemar(one: usize, other: usize) -> f64 {
    let null = Binomial::new(0.5, (one + other) as u64).expect("a half is a probability");
    (2.0 * null.cdf(one.min(other) as u64)).min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_of_the_binomial_test() {
        // By hand: 2·(1 + 8)/256. The last case is from scipy's binomtest(1000, 2100).
        for (one, other, expected) in
            [(1, 7, 0.070_312_5), (7, 1, 0.070_312_5), (0, 0, 1.0), (3, 3, 1.0), (1000, 1100, 0.030_720_708)]
        {
            assert!((mcnemar(one, other) - expected).abs() < 1e-7, "{one} {other}");
        }
    }
}
