//! Centred Gram matrices of the hidden states of a step's tokens, and the similarity of two such matrices
//! (linear centred kernel alignment, CKA).

use multiversion::multiversion;
use ndarray::{Array2, ArrayView2, Axis};
use pulp::{Arch, Simd, WithSimd};

use super::vector;

/// The fewest tokens for which CKA is informative. With fewer, all centred Gram matrices are multiples of one
/// another.
pub const FEWEST_TOKENS: usize = 3;
/// The number of `f32` values in the widest SIMD register.
const LANES: usize = 16;
/// The number of rows in a tile: the rows that the SIMD kernel multiplies with other rows at one time.
const TILE: usize = 4;

/// What CKA needs to know of some tokens' hidden states at one layer.
pub struct Gram {
    /// The centred Gram matrix; with more tokens than dimensions, the centred states, which are smaller.
    values: Vec<f32>,
    /// The padded width of the states if `values` holds states; `None` if `values` holds the Gram matrix.
    width: Option<usize>,
    /// The Gram matrix's Frobenius norm.
    norm: f64,
}

/// Views `values` as a row-major matrix with `width` columns.
pub fn matrix(values: &[f32], width: usize) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape((values.len() / width, width), values).expect("the values are whole rows")
}

/// Collects hidden states. Each is stored minus the first state, and zero-padded to whole SIMD vectors.
///
/// Subtracting the first state costs no extra pass. It makes equal states exactly zero, and brings the others
/// so near their mean that centring their inner products loses little to rounding.
pub struct Points {
    first: Vec<f32>,
    /// The buffer of rows, reused after `clear`. The rows start at an aligned offset, so that no SIMD vector
    /// straddles two cache lines.
    room: Vec<f32>,
    rows: usize,
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn subtract(state: &[f32], first: &[f32], difference: &mut [f32]) {
    for (difference, (value, first)) in difference.iter_mut().zip(state.iter().zip(first)) {
        *difference = value - first;
    }
}

impl Points {
    /// An empty collection for states of `width` dimensions.
    pub fn new(width: usize) -> Self {
        Self { first: vec![0.0; width], room: vec![0.0; LANES], rows: 0 }
    }

    fn padded(&self) -> usize {
        self.first.len().next_multiple_of(LANES)
    }

    fn start(room: &[f32]) -> usize {
        room.as_ptr().align_offset(LANES * size_of::<f32>()) % LANES
    }

    /// Adds a token's state.
    pub fn push(&mut self, state: &[f32]) {
        let (padded, used) = (self.padded(), self.rows * self.padded());
        if self.rows == 0 {
            self.first.copy_from_slice(state);
        }
        if self.room.len() < used + TILE * padded + LANES {
            let mut room = vec![0.0; 2 * (used + TILE * padded) + LANES];
            let start = Self::start(&room);
            room[start..][..used].copy_from_slice(&self.room[Self::start(&self.room)..][..used]);
            self.room = room;
        }
        let start = Self::start(&self.room);
        subtract(state, &self.first, &mut self.room[start + used..]);
        self.rows += 1;
    }

    /// The number of states.
    pub fn count(&self) -> usize {
        self.rows
    }

    /// Removes all states, and keeps the buffer for reuse.
    pub fn clear(&mut self) {
        self.rows = 0;
    }

    /// The centred [`Gram`] of the collected states. There must be at least one state.
    pub fn gram(&self) -> Gram {
        let (rows, padded, room) = (self.rows, self.padded(), &self.room[Self::start(&self.room)..]);
        let (values, width) = if rows > self.first.len() {
            let states = matrix(&room[..rows * padded], padded);
            ((&states - states.sum_axis(Axis(0)) / rows as f32).into_iter().collect(), Some(padded))
        } else {
            // The last tile is filled up with stale rows from the buffer, whose products are dropped below.
            let size = rows.next_multiple_of(TILE);
            let products = Arch::new().dispatch(Products { rows: &room[..size * padded], width: padded });
            (centre(&products.chunks(size).take(rows).map(|row| &row[..rows]).collect::<Vec<_>>()), None)
        };
        Gram { norm: inner(&values, &values, width).sqrt(), values, width }
    }
}

/// Double-centres a Gram matrix: turns the inner products of points about any origin into their inner
/// products about the points' mean.
fn centre(products: &[&[f32]]) -> Vec<f32> {
    let (count, ones) = (products.len() as f64, vec![1.0f32; products.len()]);
    let means: Vec<f64> = products.iter().map(|row| vector::wide_dot(row, &ones) / count).collect();
    let (whole, mut centred) = (means.iter().sum::<f64>() / count, Vec::with_capacity(means.len().pow(2)));
    for (row, own) in products.iter().zip(&means) {
        centred.extend(
            row.iter().zip(&means).map(|(&value, other)| (f64::from(value) - other - (own - whole)) as f32),
        );
    }
    centred
}

/// A SIMD kernel for the inner products of all pairs of padded rows. A general matrix product would compute
/// both triangles and repack the rows, which takes several times as long for a step's few dozen tokens.
struct Products<'a> {
    rows: &'a [f32],
    width: usize,
}

impl WithSimd for Products<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Vec<f32> {
        // A tile's sums and the vectors that they multiply must all stay in registers.
        if S::REGISTER_COUNT >= 32 { self.in_tiles::<S, TILE>(simd) } else { self.in_tiles::<S, 2>(simd) }
    }
}

impl Products<'_> {
    /// Multiplies `TILE` rows with `ACROSS` other rows at a time. `ACROSS` must divide `TILE`.
    #[inline(always)]
    fn in_tiles<S: Simd, const ACROSS: usize>(self, simd: S) -> Vec<f32> {
        let (size, vectors) = (self.rows.len() / self.width, S::as_simd_f32s(self.rows).0);
        let (length, mut gram) = (vectors.len() / size, vec![0.0; size * size]);
        for top in (0..size).step_by(TILE) {
            for left in (0..top + TILE).step_by(ACROSS) {
                // The rows are sliced one by one, so that the compiler knows their lengths and drops the
                // bounds checks in the loop below.
                let row = |row: usize| &vectors[row * length..][..length];
                let a = [row(top), row(top + 1), row(top + 2), row(top + 3)];
                let b = [row(left), row(left + 1), row(left + 2 % ACROSS), row(left + 3 % ACROSS)];
                let mut sums = [[simd.splat_f32s(0.0); ACROSS]; TILE];
                for at in 0..length {
                    for (sums, a) in sums.iter_mut().zip(&a) {
                        for (sum, b) in sums.iter_mut().zip(&b) {
                            *sum = simd.mul_add_e_f32s(a[at], b[at], *sum);
                        }
                    }
                }
                for (at, &sum) in sums.as_flattened().iter().enumerate() {
                    let (row, column) = (top + at / ACROSS, left + at % ACROSS);
                    let sum = simd.reduce_sum_f32s(sum);
                    (gram[row * size + column], gram[column * size + row]) = (sum, sum);
                }
            }
        }
        gram
    }
}

/// The Frobenius inner product of two layers' Gram matrices. If `width` is given, `a` and `b` hold centred
/// states A and B instead, and the product is the squared norm of AᵀB.
fn inner(a: &[f32], b: &[f32], width: Option<usize>) -> f64 {
    let Some(width) = width else { return vector::wide_dot(a, b) };
    matrix(a, width).t().dot(&matrix(b, width)).iter().map(|&value| f64::from(value).powi(2)).sum()
}

impl Gram {
    /// The centred Gram matrix of `states`, a row-major matrix with `width` columns.
    pub fn new(states: &[f32], width: usize) -> Self {
        let mut points = Points::new(width);
        states.chunks(width).for_each(|state| points.push(state));
        points.gram()
    }

    /// 1 − CKA, where `other` comes from the same tokens at another layer. `None` if the states of either
    /// layer have no variance.
    pub fn energy(&self, other: &Self) -> Option<f64> {
        let cka = inner(&self.values, &other.values, self.width) / (self.norm * other.norm);
        cka.is_finite().then(|| (1.0 - cka).max(0.0))
    }
}

/// The centred Gram matrix of `points`, in row-major order and double precision.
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
        // In one dimension CKA is the squared correlation. The correlation of `a` and `b` is 1/2.
        let [a, b, flat] = [[1.0, 2.0, 3.0], [1.0, 3.0, 2.0], [0.1; 3]].map(|states| Gram::new(&states, 1));
        assert!((a.energy(&b).unwrap() - 0.75).abs() < 1e-6);
        assert_eq!(a.energy(&flat), None);
        assert_eq!(centred(&[&[1.0], &[2.0], &[3.0]]), [1.0, 0.0, -1.0, 0.0, 0.0, 0.0, -1.0, 0.0, 1.0]);
    }

    #[test]
    fn both_shapes_of_tile_give_every_product_on_any_processor() {
        let rows: Vec<f32> = (0..3 * TILE * LANES).map(|at| (at * at % 23) as f32 - 11.0).collect();
        let naive: Vec<f32> = matrix(&rows, LANES).dot(&matrix(&rows, LANES).t()).into_iter().collect();
        let products = || Products { rows: &rows, width: LANES };
        assert_eq!(products().in_tiles::<_, 2>(pulp::Scalar), naive);
        assert_eq!(products().in_tiles::<_, TILE>(pulp::Scalar), naive);
    }

    /// `pulp` needs a Cargo feature for each instruction set. Without the feature it silently falls back to
    /// scalar code, which takes many times as long.
    #[test]
    #[cfg(target_arch = "x86_64")]
    fn a_processor_with_vectors_uses_them() {
        assert_eq!(matches!(Arch::new(), Arch::Scalar), !pulp::x86::V3::is_available());
    }

    #[test]
    fn earlier_states_and_an_outlier_at_the_start_leave_no_trace() {
        let mut points = Points::new(8);
        (0..7).for_each(|row| points.push(&[row as f32 * 1e9; 8]));
        points.clear();
        let line = [25_000.0, 1.0, 2.0, 4.0, 3.0];
        line.iter().for_each(|&value| points.push(&[value; 8]));
        let turned: Vec<f32> = line.iter().rev().flat_map(|&value| [value; 8]).collect();
        // Two series of five values, each with one outlier at a different index, correlate at −1/4.
        assert!((points.gram().energy(&Gram::new(&turned, 8)).unwrap() - 15.0 / 16.0).abs() < 1e-4);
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
