//! The largest eigenvalues of the Gram matrix of a growing set of hidden states.
//!
//! The eigenvalues are needed after every step of a trace. A dense eigensolver would then take longer than
//! the model, so Lanczos' method finds only the largest.

use multiversion::multiversion;
use ndarray::Array2;
use ndarray::linalg::general_mat_mul;

use super::gram::matrix;
use crate::hash;

/// The iterations between two checks of convergence. Lanczos' method stops when no eigenvalue has changed by
/// more than the fraction [`TOLERANCE`] since the last check.
const CHECK_EVERY: usize = 16;
const TOLERANCE: f64 = 1e-5;
/// The rounding error of single precision, relative to the largest eigenvalue. Less counts as zero.
const ROUNDING: f64 = 1e-7;

#[multiversion(targets("x86_64+avx2"))]
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<32>(), b.as_chunks::<32>());
    let mut sums = [0.0; 32];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        for lane in 0..32 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    for ((sum, a), b) in sums.iter_mut().zip(a_rest).zip(b_rest) {
        *sum += a * b;
    }
    // The rows are short, so adding the lanes one after another would take longer than the loop above.
    for half in [16, 8, 4, 2, 1] {
        for lane in 0..half {
            sums[lane] += sums[half + lane];
        }
    }
    sums[0]
}

/// Orthogonalises `vector` against the orthonormal rows of `basis` (Gram–Schmidt) and normalises it. Returns
/// the length that the vector had before it was normalised.
#[multiversion(targets("x86_64+avx2"))]
fn orthonormalise(vector: &mut [f32], basis: &[f32]) -> f64 {
    // Two passes, since rounding leaves part of the components that the first pass removes.
    for other in basis.chunks(vector.len()).chain(basis.chunks(vector.len())) {
        let part = dot(vector, other);
        vector.iter_mut().zip(other).for_each(|(value, other)| *value -= part * other);
    }
    let length = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
    length
}

/// The `wanted` largest eigenvalues of a symmetric tridiagonal matrix, by bisection, clamped at zero. Each of
/// `rows` holds a diagonal entry and the entry to its left.
fn bisect(rows: &[(f64, f64)], wanted: usize) -> Vec<f64> {
    let bound = 3.0 * rows.iter().map(|row| row.0.max(row.1)).fold(0.0, f64::max);
    let (mut values, mut reach) = (vec![0.0; wanted], bound);
    for _ in 0..40 {
        reach /= 2.0;
        // Sturm count: T − xI has as many positive pivots as the matrix T has eigenvalues above x.
        let (mut pivots, mut above) = (vec![1.0f64; wanted], vec![0; wanted]);
        for &(diagonal, before) in rows {
            for ((pivot, above), value) in pivots.iter_mut().zip(&mut above).zip(&values) {
                let next = diagonal - (value + reach) - before * before / *pivot;
                *pivot = if next == 0.0 { -f64::MIN_POSITIVE } else { next };
                *above += usize::from(next > 0.0);
            }
        }
        for (rank, value) in values.iter_mut().enumerate() {
            *value += if above[rank] > rank { reach } else { 0.0 };
        }
    }
    values
}

/// The largest eigenvalues of a positive semi-definite matrix.
fn largest(gram: &Array2<f32>, wanted: usize) -> Vec<f64> {
    let (size, gram) = (gram.nrows(), gram.as_standard_layout());
    let gram = gram.as_slice().unwrap_or_default();
    let (mut basis, mut rows) = (Vec::new(), Vec::<(f64, f64)>::new());
    let (mut vector, mut found, mut scale) = (vec![0.0; size], vec![0.0; wanted], 0.0f64);
    for done in 1..=size {
        let mut before = orthonormalise(&mut vector, &basis);
        // Take a random direction at the start, and whenever the basis spans an invariant subspace.
        if before <= ROUNDING * scale {
            let random = |at| hash::uniform(hash::mix(at as u64, done as u64)) as f32 - 0.5;
            (vector, before) = ((0..size).map(random).collect(), 0.0);
            orthonormalise(&mut vector, &basis);
        }
        let image: Vec<f32> = gram.chunks(size).map(|row| dot(row, &vector)).collect();
        rows.push((dot(&image, &vector).into(), before));
        scale = scale.max(rows[done - 1].0);
        basis.extend(std::mem::replace(&mut vector, image));
        if done == size || done >= 2 * wanted && done.is_multiple_of(CHECK_EVERY) {
            let earlier = std::mem::replace(&mut found, bisect(&rows, wanted));
            if found.iter().zip(earlier).all(|(now, was)| now - was <= TOLERANCE * now + ROUNDING * scale) {
                break;
            }
        }
    }
    found
}

/// Accumulates the Gram matrix of a trace's hidden states, for its largest eigenvalues.
pub struct Spectrum {
    width: usize,
    /// The matrix X of states, kept only while there are no more states than dimensions.
    states: Option<Vec<f32>>,
    /// XXᵀ while `states` is kept, and afterwards the smaller XᵀX, which has the same nonzero eigenvalues.
    gram: Array2<f32>,
}

impl Spectrum {
    /// An empty accumulator for states of `width` dimensions.
    pub fn new(width: usize) -> Self {
        Self { width, states: Some(Vec::new()), gram: Array2::zeros((0, 0)) }
    }

    /// Adds states, given as a row-major matrix.
    pub fn add(&mut self, new: &[f32]) {
        let (width, before, added) = (self.width, self.gram.nrows(), matrix(new, self.width));
        let Some(states) = &mut self.states else {
            return general_mat_mul(1.0, &added.t(), &added, 1.0, &mut self.gram);
        };
        states.extend_from_slice(new);
        let all = matrix(states, width);
        if all.nrows() > width {
            (self.gram, self.states) = (all.t().dot(&all), None);
            return;
        }
        let rows = added.dot(&all.t());
        self.gram =
            Array2::from_shape_fn((all.nrows(), all.nrows()), |(a, b)| match a.max(b).checked_sub(before) {
                Some(row) => rows[(row, a.min(b))],
                None => self.gram[(a, b)],
            });
    }

    /// The `wanted` largest eigenvalues of the states' Gram matrix, in descending order, padded with zeros if
    /// the matrix has fewer.
    pub fn largest(&self, wanted: usize) -> Vec<f64> {
        let mut values = largest(&self.gram, wanted.min(self.gram.nrows()));
        values.resize(wanted, 0.0);
        values
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;

    #[test]
    fn planted_eigenvalues_come_back_however_many_states_there_are() {
        let (mut rng, width) = (ChaCha8Rng::seed_from_u64(4), 300);
        // Each state is a scaled column of a Householder reflection. The columns are orthogonal, so each
        // column's summed squared lengths are an eigenvalue.
        let normal: Vec<f32> = (0..width).map(|_| rng.random_range(-1.0..1.0)).collect();
        let (mut spectrum, mut planted) = (Spectrum::new(width), vec![0.0; width]);
        for count in 1..=700 {
            let (axis, length) = (rng.random_range(0..width), rng.random_range(0.1f32..3.0).powi(3));
            let part = 2.0 * normal[axis] / dot(&normal, &normal);
            let row = (0..width).map(|at| length * (f32::from(at == axis) - part * normal[at]));
            spectrum.add(&row.collect::<Vec<_>>());
            planted[axis] += f64::from(length * length);
            if [1, 5, 40, 300, 301, 700].contains(&count) {
                let mut sorted = planted.clone();
                sorted.sort_by(|a, b| b.total_cmp(a));
                for (ours, planted) in spectrum.largest(32).into_iter().zip(&sorted) {
                    assert!((ours - planted).abs() < 1e-4 * planted + 1e-6 * sorted[0], "{count}: {ours}");
                }
            }
        }
    }

    #[test]
    fn repeated_and_absent_eigenvalues() {
        let mut spectrum = Spectrum::new(3);
        assert_eq!(spectrum.largest(2), [0.0, 0.0]);
        spectrum.add(&[0.0; 3]);
        assert_eq!(spectrum.largest(2), [0.0, 0.0]);
        spectrum.add(&[2.0, 0.0, 0.0, 0.0, 2.0, 0.0, 0.0, 0.0, 1.0]);
        let rounded: Vec<f64> = spectrum.largest(4).iter().map(|value| (value * 1e4).round() / 1e4).collect();
        assert_eq!(rounded, [4.0, 4.0, 1.0, 0.0]);
    }
}
