//! The kernels for panels of 8-bit or 4-bit integers, whose rows are rounded to 8 bits in the same blocks.
//!
//! A block's products are summed exactly as integers, and then scaled and added in float32. Each function is
//! unsafe for the reasons that [`super::tile::Kernel`] gives.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use cotlake_core::math::quantise::BLOCK;
use multiversion::multiversion;

use super::panel::PANEL;
use super::tile::Tile;
#[cfg(target_arch = "x86_64")]
use super::tile::by_rows;

/// The groups of four inputs in a block.
const GROUPS: usize = BLOCK / 4;
/// A row's words in a block: its signed bytes, their scale and their sum.
pub const ROW_WORDS: usize = GROUPS + 2;

/// Rounds a row to 8 bits, with a scale for each block.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
pub fn encode(row: &[f32], words: &mut [u32]) {
    // Adding 1.5·2^23 rounds a float to an integer, and leaves that integer in the mantissa's low bits.
    const ROUND: f32 = 12_582_912.0;
    for (values, words) in row.chunks(BLOCK).zip(words.as_chunks_mut::<ROW_WORDS>().0) {
        let mut block = [0.0; BLOCK];
        block[..values.len()].copy_from_slice(values);
        // Comparing bits, not floats, carries a NaN into the scale and so into the result.
        let largest =
            f32::from_bits(block.iter().fold(0, |largest, value| largest.max(value.abs().to_bits())));
        let inverse = if largest > 1e-30 { 127.0 / largest } else { 0.0 };
        let (mut levels, mut sum) = ([0i8; BLOCK], 0);
        for (level, value) in levels.iter_mut().zip(block) {
            *level = (value * inverse + ROUND).to_bits() as i8;
            sum += i32::from(*level);
        }
        words[..GROUPS].copy_from_slice(&bytemuck::cast::<_, [u32; GROUPS]>(levels));
        words[GROUPS] = (largest / 127.0).to_bits();
        words[GROUPS + 1] = sum as u32;
    }
}

/// One block of a tile. A weight has `BITS` bits, and stands for its value less [`Self::MIDDLE`].
struct Block<'a, const BITS: usize> {
    tile: &'a Tile,
    index: usize,
}

impl<const BITS: usize> Block<'_, BITS> {
    const MIDDLE: i32 = 1 << (BITS - 1);

    /// Word `word` of a row, and those that follow it.
    #[inline(always)]
    unsafe fn input<T>(&self, row: usize, word: usize) -> T {
        let at = row * self.tile.input_stride + self.index * ROW_WORDS + word;
        unsafe { self.tile.input.add(at).cast::<T>().read() }
    }

    /// Word `word` of the outputs from `column` on. The word after the weights, `BITS`, is the scale.
    #[inline(always)]
    unsafe fn weights<T>(&self, word: usize, column: usize) -> T {
        unsafe {
            self.tile
                .panel
                .add((self.index * (BITS + 1) + word) * PANEL + column)
                .cast::<T>()
                .read_unaligned()
        }
    }

    #[inline(always)]
    fn prefetch(&self, word: usize) {
        self.tile.prefetch(self.index * (BITS + 1) + word);
    }

    /// A row's float32 sums, from `column` on.
    #[inline(always)]
    unsafe fn sums(&self, row: usize, column: usize) -> *mut f32 {
        unsafe { self.tile.sums.add(row * self.tile.sums_stride + column) }
    }
}

/// Zeroes the tile's sums unless it adds to them, and returns its blocks.
#[inline(always)]
unsafe fn blocks<const BITS: usize>(tile: &Tile) -> impl Iterator<Item = Block<'_, BITS>> {
    for row in (0..tile.rows).filter(|_| !tile.adds) {
        unsafe { tile.sums.add(row * tile.sums_stride).write_bytes(0, PANEL) };
    }
    (0..tile.blocks).map(move |index| Block { tile, index })
}

pub unsafe fn portable<const BITS: usize>(tile: &Tile) {
    unsafe {
        for block in blocks::<BITS>(tile) {
            for row in 0..tile.rows {
                let mut dots = [-Block::<BITS>::MIDDLE * block.input::<i32>(row, GROUPS + 1); PANEL];
                for group in 0..GROUPS {
                    let inputs: [i8; 4] = block.input(row, group);
                    for (dot, word) in dots.iter_mut().zip(block.weights::<[u32; PANEL]>(group % BITS, 0)) {
                        for (byte, input) in inputs.into_iter().enumerate() {
                            let weight = word >> (8 * byte + 4 * (group / BITS)) & ((1 << BITS) - 1);
                            *dot += weight as i32 * i32::from(input);
                        }
                    }
                }
                for (column, scale) in block.weights::<[f32; PANEL]>(BITS, 0).into_iter().enumerate() {
                    *block.sums(row, column) +=
                        dots[column] as f32 * (scale * block.input::<f32>(row, GROUPS));
                }
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub unsafe fn avx2<const BITS: usize>(tile: &Tile) {
    #[target_feature(enable = "avx2,fma")]
    unsafe fn columns<const R: usize, const BITS: usize>(tile: &Tile) {
        unsafe {
            for block in blocks::<BITS>(tile) {
                (0..=BITS).for_each(|word| block.prefetch(word));
                for column in (0..PANEL).step_by(8) {
                    let mut dots = [_mm256_setzero_si256(); R];
                    for group in 0..GROUPS {
                        let mut weights: __m256i = block.weights(group % BITS, column);
                        if BITS == 4 {
                            weights = if group < BITS { weights } else { _mm256_srli_epi32::<4>(weights) };
                            weights = _mm256_and_si256(weights, _mm256_set1_epi8(15));
                        }
                        let weights = _mm256_sub_epi8(weights, _mm256_set1_epi8(Block::<BITS>::MIDDLE as i8));
                        for (row, dot) in dots.iter_mut().enumerate() {
                            // With the weights' signs moved to the inputs, no pair of products overflows 16 bits.
                            let inputs =
                                _mm256_sign_epi8(_mm256_set1_epi32(block.input(row, group)), weights);
                            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), inputs);
                            *dot = _mm256_add_epi32(*dot, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
                        }
                    }
                    for (row, dot) in dots.into_iter().enumerate() {
                        let scales = _mm256_mul_ps(
                            block.weights(BITS, column),
                            _mm256_set1_ps(block.input(row, GROUPS)),
                        );
                        let sums = block.sums(row, column);
                        _mm256_storeu_ps(
                            sums,
                            _mm256_fmadd_ps(_mm256_cvtepi32_ps(dot), scales, _mm256_loadu_ps(sums)),
                        );
                    }
                }
            }
        }
    }
    unsafe { by_rows!(tile, columns, BITS) }
}

#[cfg(target_arch = "x86_64")]
pub unsafe fn avx512_vnni<const BITS: usize>(tile: &Tile) {
    #[target_feature(enable = "avx512f,avx512vnni")]
    unsafe fn quads<const R: usize, const BITS: usize>(tile: &Tile) {
        unsafe {
            for block in blocks::<BITS>(tile) {
                let mut dots = [[_mm512_setzero_si512(); 4]; R];
                for (row, dots) in dots.iter_mut().enumerate() {
                    // The instruction takes the weights as unsigned, so their offset is subtracted beforehand.
                    *dots =
                        [_mm512_set1_epi32(-Block::<BITS>::MIDDLE * block.input::<i32>(row, GROUPS + 1)); 4];
                }
                for word in 0..BITS {
                    block.prefetch(word);
                    for group in (word..GROUPS).step_by(BITS) {
                        let mut weights: [__m512i; 4] = block.weights(word, 0);
                        for weights in weights.iter_mut().filter(|_| BITS == 4) {
                            let shifted =
                                if group < BITS { *weights } else { _mm512_srli_epi32::<4>(*weights) };
                            *weights = _mm512_and_si512(shifted, _mm512_set1_epi8(15));
                        }
                        for (row, dots) in dots.iter_mut().enumerate() {
                            let inputs = _mm512_set1_epi32(block.input(row, group));
                            for (dot, weights) in dots.iter_mut().zip(&weights) {
                                *dot = _mm512_dpbusd_epi32(*dot, *weights, inputs);
                            }
                        }
                    }
                }
                block.prefetch(BITS);
                let scales: [__m512; 4] = block.weights(BITS, 0);
                for (row, dots) in dots.iter().enumerate() {
                    let input_scale = _mm512_set1_ps(block.input(row, GROUPS));
                    for (at, &dot) in dots.iter().enumerate() {
                        let (scales, sums) =
                            (_mm512_mul_ps(scales[at], input_scale), block.sums(row, 16 * at));
                        _mm512_storeu_ps(
                            sums,
                            _mm512_fmadd_ps(_mm512_cvtepi32_ps(dot), scales, _mm512_loadu_ps(sums)),
                        );
                    }
                }
            }
        }
    }
    unsafe { by_rows!(tile, quads, BITS) }
}
