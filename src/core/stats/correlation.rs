//! Spearman's and Pearson's correlations.

use crate::math::vector;

/// Each value's rank minus the mean rank. Ties share the mean of their ranks.
fn centred_ranks(values: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
    let (mut ranks, mut below) = (vec![0.0; values.len()], 0);
    for tied in order.chunk_by(|&a, &b| values[a] == values[b]) {
        let rank = below as f64 + (tied.len() as f64 - values.len() as f64) / 2.0;
        tied.iter().for_each(|&at| ranks[at] = rank);
        below += tied.len();
    }
    ranks
}

/// Spearman's rank correlation; `None` if either list is constant.
pub fn spearman(a: &[f64], b: &[f64]) -> Option<f64> {
    vector::cosine(&centred_ranks(a), &centred_ranks(b))
}

/// Weighted Pearson correlation. Each point is `([x, y], weight)`; `None` if x or y is constant.
pub fn pearson(points: &[([f64; 2], f64)]) -> Option<f64> {
    let counted = || points.iter().filter(|point| point.1 > 0.0);
    let (first, total) = (counted().next()?.0, counted().map(|point| point.1).sum::<f64>());
    let [a, b] = [0, 1].map(|side| {
        // Subtracting the first value makes a constant column exactly zero, however its mean would round.
        let mean = counted().map(|(point, weight)| weight * (point[side] - first[side])).sum::<f64>() / total;
        Vec::from_iter(counted().map(|(point, weight)| weight.sqrt() * (point[side] - first[side] - mean)))
    });
    vector::cosine(&a, &b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weight_counts_a_point_so_often() {
        // The points (0, 0), (0, 0), (1, 2) and (3, 2) have the covariance 1 and the variances 3/2 and 1.
        let points = [([0.0, 0.0], 2.0), ([1.0, 2.0], 1.0), ([3.0, 2.0], 1.0), ([9.0, -9.0], 0.0)];
        assert!((pearson(&points).unwrap() - 1.5f64.sqrt().recip()).abs() < 1e-12);
        assert_eq!(pearson(&[([0.1, 1.0], 3.0), ([0.1, 2.0], 4.0)]), None);
    }

    #[test]
    fn ties_share_their_ranks() {
        // The ranks 1, 2.5, 2.5, 4 against 1, 2, 3, 4.
        let tied = spearman(&[0.0, 7.0, 7.0, 90.0], &[1.0, 2.0, 3.0, 4.0]).unwrap();
        assert!((tied - 0.9f64.sqrt()).abs() < 1e-12);
        assert_eq!(spearman(&[1.0, 2.0, 30.0], &[0.0, -1.0, -1.5]), Some(-1.0));
        assert_eq!(spearman(&[1.0, 1.0], &[1.0, 2.0]), None);
    }
}
