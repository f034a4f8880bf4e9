//! Centred Gram matrices of a step's tokens, and their alignment (linear CKA).

use multiversion::multiversion;
use ndarray::{Array2, ArrayView2, Axis};
use pulp::{Arch, Simd, WithSimd};

use super::vector;

/// With fewer tokens all Gram matrices are multiples of one another.
pub const FEWEST_TOKENS: usize = 3;
/// The values in the widest vector register.
const LANES: usize = 16;
/// So many rows are multiplied with so many others at a time.
const TILE: usize = 4;

/// What CKA needs of some tokens' states.
pub struct Gram {
    /// The centred Gram matrix; with more tokens than dimensions, the centred states, which are smaller.
    values: Vec<f32>,
    /// The width of those states.
    width: Option<usize>,
    /// The Gram matrix's Frobenius norm.
    norm: f64,
}

/// Values as a matrix with rows of this width.
pub fn matrix(values: &[f32], width: usize) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape((values.len() / width, width), values).expect("the values are whole rows")
}

/// Rows less their mean, padded with zeros to whole vectors and whole tiles. They begin at the
/// index that is returned, where no vector straddles two cache lines.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn centre(states: &[f32], width: usize) -> (Vec<f32>, usize) {
    let (rows, padded, first) = (states.len() / width, width.next_multiple_of(LANES), &states[..width]);
    // Less the first row, equal states are exactly zero, however their mean would round.
    let mut mean = vec![0.0; width];
    for row in states.chunks(width) {
        for (sum, (value, first)) in mean.iter_mut().zip(row.iter().zip(first)) {
            *sum += value - first;
        }
    }
    mean.iter_mut().zip(first).for_each(|(sum, first)| *sum = first + *sum / rows as f32);
    let mut centred = Vec::<f32>::with_capacity(rows.next_multiple_of(TILE) * padded + LANES);
    let start = centred.as_ptr().align_offset(LANES * size_of::<f32>()) % LANES;
    for (at, row) in states.chunks(width).enumerate() {
        centred.resize(start + at * padded, 0.0);
        centred.extend(row.iter().zip(&mean).map(|(value, mean)| value - mean));
    }
    centred.resize(start + rows.next_multiple_of(TILE) * padded, 0.0);
    (centred, start)
}

/// Each padded row's inner product with each. A general product would compute both triangles and
/// repack the rows, which for a step's few dozen takes several times as long.
struct Products<'a> {
    rows: &'a [f32],
    width: usize,
}

impl WithSimd for Products<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Vec<f32> {
        let (size, vectors) = (self.rows.len() / self.width, S::as_simd_f32s(self.rows).0);
        let (length, mut gram) = (vectors.len() / size, vec![0.0; size * size]);
        for top in (0..size).step_by(TILE) {
            for left in (0..=top).step_by(TILE) {
                // Spelt out, so that the compiler sees their lengths and checks no index below.
                let row = |row: usize| &vectors[row * length..][..length];
                let a = [row(top), row(top + 1), row(top + 2), row(top + 3)];
                let b = [row(left), row(left + 1), row(left + 2), row(left + 3)];
                let mut sums = [[simd.splat_f32s(0.0); TILE]; TILE];
                for at in 0..length {
                    for (sums, a) in sums.iter_mut().zip(&a) {
                        for (sum, b) in sums.iter_mut().zip(&b) {
                            *sum = simd.mul_add_e_f32s(a[at], b[at], *sum);
                        }
                    }
                }
                for (at, &sum) in sums.as_flattened().iter().enumerate() {
                    let (row, column, sum) = (top + at / TILE, left + at % TILE, simd.reduce_sum_f32s(sum));
                    (gram[row * size + column], gram[column * size + row]) = (sum, sum);
                }
            }
        }
        gram
    }
}

/// The inner product of the Gram matrices of two layers. For states A and B that is the squared norm of AᵀB.
fn inner(a: &[f32], b: &[f32], width: Option<usize>) -> f64 {
    let Some(width) = width else { return vector::wide_dot(a, b) };
    matrix(a, width).t().dot(&matrix(b, width)).iter().map(|&value| f64::from(value).powi(2)).sum()
}

impl Gram {
    /// That of states of this width, row after row.
    pub fn new(states: &[f32], width: usize) -> Self {
        let ((centred, start), padded) = (centre(states, width), width.next_multiple_of(LANES));
        let (values, width) = if states.len() > width * width {
            (centred[start..].to_vec(), Some(padded))
        } else {
            (Arch::new().dispatch(Products { rows: &centred[start..], width: padded }), None)
        };
        Self { norm: inner(&values, &values, width).sqrt(), values, width }
    }

    /// One less the CKA with another layer's view of the same tokens. `None` if either has no variance.
    pub fn energy(&self, other: &Self) -> Option<f64> {
        let cka = inner(&self.values, &other.values, self.width) / (self.norm * other.norm);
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
            let (tokens, width) = (rng.random_range(3..40), rng.random_range(2..40));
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
