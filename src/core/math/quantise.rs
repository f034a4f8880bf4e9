//! Block quantisation: rounds a matrix's rows to 4-bit or 8-bit integers, with one scale for each block.

/// The number of values that share a scale.
pub const BLOCK: usize = 32;

/// Quantises up to [`BLOCK`] values into `packed`, and returns their scale. `packed` holds a whole block, so
/// its length selects 4 or 8 bits. A value decodes as (integer − 2^(bits−1)) × scale; with 4 bits, the first
/// value of a pair is the low nibble.
pub fn block(values: &[f32], packed: &mut [u8]) -> f32 {
    let bits = packed.len() * 8 / BLOCK;
    let middle = f32::from(1u8 << (bits - 1));
    // The signed range has one more negative integer than positive ones, so the value of the largest
    // magnitude is mapped to the most negative integer.
    let scale = values.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0) / -middle;
    packed.fill(0);
    for at in 0..BLOCK {
        let steps = values.get(at).filter(|_| scale != 0.0).map_or(0.0, |value| (value / scale).round());
        packed[at * bits / 8] |= ((steps + middle).min(2.0 * middle - 1.0) as u8) << (at * bits % 8);
    }
    scale
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_worked_by_hand() {
        let (mut nibbles, mut bytes) = ([9; 16], [9; 32]);
        assert_eq!(block(&[4.0, -1.1, 0.2, -4.0 + 1e-3], &mut nibbles), -0.5);
        assert_eq!(nibbles[..3], [0xa0, 0xf8, 0x88]);
        assert_eq!(block(&[-64.0, 1.2], &mut bytes), 0.5);
        assert_eq!(bytes[..3], [0, 130, 128]);
        assert_eq!((block(&[0.0; 32], &mut bytes), bytes), (0.0, [128; 32]));
    }
}
