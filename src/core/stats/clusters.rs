//! k-means.

use crate::hash;
use crate::math::vector;

const STARTS: u64 = 3;
const MOST_ROUNDS: usize = 100;

/// Cluster centres, sorted by norm so that a cluster's index is comparable across folds.
pub struct Clusters(pub Vec<Vec<f64>>);

impl Clusters {
    /// The best of a few seeded k-means runs. The result has fewer than `wanted` clusters if there are fewer
    /// distinct points, and is `None` if there are no points.
    pub fn fit(points: &[&[f64]], wanted: usize) -> Option<Self> {
        let spread = |clusters: &Self| points.iter().map(|point| clusters.nearest(point).1).sum::<f64>();
        let runs = (0..STARTS).filter_map(|seed| Some(Self::seeded(points, wanted, seed)?.settled(points)));
        let (_, mut best) = runs.map(|run| (spread(&run), run)).min_by(|a, b| a.0.total_cmp(&b.0))?;
        best.0.sort_by(|a, b| vector::norm(a).total_cmp(&vector::norm(b)));
        Some(best)
    }

    /// k-means++ initialisation: each centre is drawn with probability proportional to its squared distance
    /// from the nearest earlier centre.
    fn seeded(points: &[&[f64]], wanted: usize, seed: u64) -> Option<Self> {
        let (mut clusters, mut weights) = (Self(Vec::new()), vec![1.0; points.len()]);
        while clusters.0.len() < wanted {
            let mut left =
                hash::uniform(hash::mix(seed, clusters.0.len() as u64)) * weights.iter().sum::<f64>();
            let drawn = weights.iter().position(|weight| {
                left -= weight;
                left < 0.0
            });
            let Some(drawn) = drawn else { break };
            clusters.0.push(points[drawn].to_vec());
            weights = points.iter().map(|point| clusters.nearest(point).1).collect();
        }
        (!clusters.0.is_empty()).then_some(clusters)
    }

    /// Runs Lloyd's algorithm until the centres stop moving.
    fn settled(mut self, points: &[&[f64]]) -> Self {
        for _ in 0..MOST_ROUNDS {
            let mut members = vec![Vec::new(); self.0.len()];
            points.iter().for_each(|&point| members[self.of(point)].push(point));
            let before = self.0.clone();
            for (centre, members) in self.0.iter_mut().zip(members).filter(|pair| !pair.1.is_empty()) {
                centre.fill(0.0);
                members.iter().for_each(|point| centre.iter_mut().zip(*point).for_each(|(sum, x)| *sum += x));
                centre.iter_mut().for_each(|sum| *sum /= members.len() as f64);
            }
            if self.0 == before {
                break;
            }
        }
        self
    }

    /// The index of the centre nearest to `point`, and the squared distance to that centre.
    fn nearest(&self, point: &[f64]) -> (usize, f64) {
        let distances = self.0.iter().map(|centre| vector::distance(centre, point).powi(2));
        distances.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
    }

    /// A point's cluster.
    pub fn of(&self, point: &[f64]) -> usize {
        self.nearest(point).0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn planted_clusters_are_found_in_order() {
        let points =
            [[50.0, 1.0], [0.0, 1.0], [9.0, 9.0], [52.0, 3.0], [0.0, -1.0], [11.0, 11.0], [0.0, 0.0]];
        let points: Vec<&[f64]> = points.iter().map(|point| &point[..]).collect();
        assert_eq!(Clusters::fit(&points, 3).unwrap().0, [[0.0, 0.0], [10.0, 10.0], [51.0, 2.0]]);
        assert_eq!(Clusters::fit(&[points[0]; 4], 3).unwrap().0, [[50.0, 1.0]]);
        assert!(Clusters::fit(&[], 3).is_none());
    }
}
