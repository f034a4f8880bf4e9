//! Two outcomes of the same cases.

/// How often two readers with nothing in common agree, if they say yes to these shares of the cases.
pub fn chance_agreement((a, b): (f64, f64)) -> f64 {
    a * b + (1.0 - a) * (1.0 - b)
}

/// McNemar's exact two-sided p-value, from the numbers of cases that only one or only the other gets.
pub fn mcnemar(one: usize, other: usize) -> f64 {
    let trials = (one + other) as f64;
    // In logs, since 2⁻ⁿ is zero from about a thousand cases.
    let (mut mass, mut tail) = (-trials * std::f64::consts::LN_2, 0.0);
    for hits in 0..=one.min(other) {
        tail += mass.exp();
        mass += ((trials - hits as f64) / (hits as f64 + 1.0)).ln();
    }
    (2.0 * tail).min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_of_the_binomial_test() {
        // By hand: 2·(1 + 8)/256. The last is scipy's binomtest(1000, 2100).
        for (one, other, expected) in
            [(1, 7, 0.070_312_5), (7, 1, 0.070_312_5), (0, 0, 1.0), (3, 3, 1.0), (1000, 1100, 0.030_720_708)]
        {
            assert!((mcnemar(one, other) - expected).abs() < 1e-7, "{one} {other}");
        }
    }
}
