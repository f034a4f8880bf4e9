//! Rounding a matrix's rows to small integers, in blocks that each have a scale.

/// The number of values that share a scale.
pub const BLOCK: usize = 32;

/// Rounds up to [`BLOCK`] values to unsigned integers of 4 or 8 bits, and returns those with their scale. A
/// value is its integer less half the range, times the scale.
pub fn block(values: &[f32], bits: usize) -> ([u8; BLOCK], f32) {
    let middle = f32::from(1u8 << (bits - 1));
    // The range has one more negative integer than positive ones, so the largest value is given that.
    let scale = values.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0) / -middle;
    let level = |at: usize| {
        let steps = values.get(at).filter(|_| scale != 0.0).map_or(0.0, |value| (value / scale).round());
        (steps + middle).min(2.0 * middle - 1.0) as u8
    };
    (std::array::from_fn(level), scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_worked_by_hand() {
        let (levels, scale) = block(&[4.0, -1.1, 0.2, -4.0 + 1e-3], 4);
        assert_eq!((&levels[..5], scale), (&[0, 10, 8, 15, 8][..], -0.5));
        let (levels, scale) = block(&[-64.0, 1.2], 8);
        assert_eq!((&levels[..3], scale), (&[0, 130, 128][..], 0.5));
        assert_eq!(block(&[0.0; 32], 8), ([128; 32], 0.0));
    }
}
