//! A confidence interval for the mean of independent repeats, such as runs with several seeds.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// Student's 95% interval for the mean; `None` for fewer than two values.
pub fn interval(values: &[f64]) -> Option<(f64, f64)> {
    let count = values.len() as f64;
    let quantile = StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(0.975);
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let half = quantile * (variance / count).sqrt();
    Some((mean - half, mean + half))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_of_three_values() {
        // The standard deviation is 1, and the tables give t = 4.3027 for two degrees of freedom.
        let (low, high) = interval(&[1.0, 2.0, 3.0]).unwrap();
        assert!((high - 2.0 - 4.3027 / 3f64.sqrt()).abs() < 1e-4 && (low + high - 4.0).abs() < 1e-12);
        assert_eq!(interval(&[1.0]), None);
    }
}
