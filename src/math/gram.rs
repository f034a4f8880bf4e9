//! Centred Gram matrices of a step's tokens, and their alignment (linear CKA).

use ndarray::{Array2, ArrayView2, Axis};

/// With fewer tokens all Gram matrices are multiples of one another.
pub const FEWEST_TOKENS: usize = 3;

/// What CKA needs of some tokens' states.
pub struct Gram {
    /// The centred Gram matrix; with more tokens than dimensions, the centred states, which are smaller.
    values: Array2<f32>,
    is_states: bool,
    /// The Gram matrix's Frobenius norm.
    norm: f64,
}

/// Values as a matrix with rows of this width.
pub fn matrix(values: &[f32], width: usize) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape((values.len() / width, width), values).expect("the values are whole rows")
}

fn inner(a: &Array2<f32>, b: &Array2<f32>) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// The squared norm of AᵀB, which is the inner product of AAᵀ and BBᵀ.
fn crossed(a: &Array2<f32>, b: &Array2<f32>) -> f64 {
    let product = a.t().dot(b);
    inner(&product, &product)
}

impl Gram {
    /// That of states of this width, row after row.
    pub fn new(states: &[f32], width: usize) -> Self {
        let states = matrix(states, width);
        // Less the first row, equal states are exactly zero, however their mean would round.
        let mut centred = &states - &states.row(0);
        centred -= &(centred.sum_axis(Axis(0)) / states.nrows() as f32);
        if states.nrows() > width {
            Self { norm: crossed(&centred, &centred).sqrt(), values: centred, is_states: true }
        } else {
            let values = centred.dot(&centred.t());
            Self { norm: inner(&values, &values).sqrt(), values, is_states: false }
        }
    }

    /// One less the CKA with another layer's view of the same tokens. `None` if either has no variance.
    pub fn energy(&self, other: &Self) -> Option<f64> {
        let product = if self.is_states { crossed } else { inner };
        let cka = product(&self.values, &other.values) / (self.norm * other.norm);
        cka.is_finite().then(|| (1.0 - cka).max(0.0))
    }
}

/// The centred Gram matrix of some points, row after row, in double precision.
pub fn centred(points: &[&[f64]]) -> Vec<f64> {
    let Some(first) = points.first() else { return Vec::new() };
    let mut rows =
        Array2::from_shape_fn((points.len(), first.len()), |(row, at)| points[row][at] - first[at]);
    rows -= &(rows.sum_axis(Axis(0)) / points.len() as f64);
    rows.dot(&rows.t()).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;
    use crate::math::vector::cosine;

    #[test]
    fn three_tokens_worked_by_hand() {
        // In one dimension CKA is the squared correlation, and that of these two is 1/2.
        let [a, b, flat] = [[1.0, 2.0, 3.0], [1.0, 3.0, 2.0], [0.1; 3]].map(|states| Gram::new(&states, 1));
        assert!((a.energy(&b).unwrap() - 0.75).abs() < 1e-6);
        assert_eq!(a.energy(&flat), None);
        assert_eq!(centred(&[&[1.0], &[2.0], &[3.0]]), [1.0, 0.0, -1.0, 0.0, 0.0, 0.0, -1.0, 0.0, 1.0]);
    }

    #[test]
    fn both_forms_match_the_definition_and_ignore_scale_and_offset() {
        let mut rng = ChaCha8Rng::seed_from_u64(2);
        for _ in 0..100 {
            let (tokens, width) = (rng.random_range(3..20), rng.random_range(2..20));
            let mut draw = || Vec::from_iter((0..tokens * width).map(|_| rng.random_range(-1.0f32..1.0)));
            let (a, b) = (draw(), draw());
            let [whole_a, whole_b] = [&a, &b].map(|states| {
                let wide: Vec<f64> = states.iter().map(|&value| value.into()).collect();
                centred(&wide.chunks(width).collect::<Vec<_>>())
            });
            let moved: Vec<f32> = b.iter().map(|value| 300.0 * value + 25_000.0).collect();
            let energy = Gram::new(&a, width).energy(&Gram::new(&moved, width)).unwrap();
            assert!((energy + cosine(&whole_a, &whole_b).unwrap() - 1.0).abs() < 1e-4);
        }
    }
}
