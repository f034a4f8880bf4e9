//! Vectors as little-endian bytes, which Parquet reads many times faster than lists of floats.

use std::borrow::Cow;

use half::bf16;

use crate::Dtype;

const _: () = assert!(cfg!(target_endian = "little"), "packed values are copied as they lie in memory");

impl Dtype {
    /// The bytes in one value.
    pub fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::Bf16 => 2,
        }
    }

    /// Appends finite values to `bytes`. Values beyond the range of bf16 are clamped, so that they stay
    /// finite.
    pub fn pack(self, values: &[f32], bytes: &mut Vec<u8>) {
        match self {
            Self::F32 => bytes.extend_from_slice(bytemuck::cast_slice(values)),
            Self::Bf16 => {
                let largest = bf16::MAX.to_f32();
                let rounded = values.iter().map(|value| bf16::from_f32(value.clamp(-largest, largest)));
                bytes.extend(rounded.flat_map(bf16::to_le_bytes));
            }
        }
    }

    /// Decodes the values in `bytes`. Aligned `f32` values are borrowed, not copied.
    pub fn unpack(self, bytes: &[u8]) -> Cow<'_, [f32]> {
        match self {
            Self::F32 => match bytemuck::try_cast_slice(bytes) {
                Ok(aligned) => Cow::Borrowed(aligned),
                Err(_) => bytemuck::pod_collect_to_vec(bytes).into(),
            },
            Self::Bf16 => {
                let widen = |&bits: &[u8; 2]| f32::from_bits(u32::from(u16::from_le_bytes(bits)) << 16);
                bytes.as_chunks().0.iter().map(widen).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_beyond_half_precision_stay_finite() {
        let values = [1.0, -70_000.0, f32::MAX];
        for (dtype, expected) in [(Dtype::F32, values), (Dtype::Bf16, [1.0, -70_144.0, 3.389_531_4e38])] {
            let mut bytes = Vec::new();
            dtype.pack(&values, &mut bytes);
            assert_eq!(*dtype.unpack(&bytes), expected);
        }
    }
}
