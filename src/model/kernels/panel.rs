//! How a matrix is packed for the kernels.
//!
//! A matrix is a series of panels, each of [`PANEL`] outputs. A panel is a series of blocks, each of [`BLOCK`]
//! inputs. Within a block, consecutive 32-bit words belong to consecutive outputs, so that one vector load
//! fetches the same inputs for several outputs. Outputs and inputs are padded with zeros.

use cotlake_core::math::quantise::{self, BLOCK};
use multiversion::multiversion;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The number of outputs in a panel.
pub const PANEL: usize = 64;

/// The type of a packed matrix's values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    /// A word is one input.
    F32,
    /// A word is two consecutive inputs.
    Bf16,
    /// A word is four consecutive inputs. Each block ends with a float32 scale for each output.
    Int8,
    /// Like `Int8`, but each byte also holds, in its high half, the input that comes 16 later.
    Int4,
}

/// The bits of the nearest bf16, with ties to even. Unlike `half`'s conversion, this one vectorises.
#[inline(always)]
pub fn bf16_bits(value: f32) -> u16 {
    let bits = value.to_bits();
    if value.is_nan() { 0x7fc0 } else { (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16 }
}

/// A block's values as words of two bf16, padded with zeros.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn pairs(block: &[f32]) -> [u32; BLOCK / 2] {
    let mut halves = [0; BLOCK];
    match <&[f32; BLOCK]>::try_from(block) {
        Ok(whole) => halves = whole.map(bf16_bits),
        Err(_) => halves.iter_mut().zip(block).for_each(|(half, &value)| *half = bf16_bits(value)),
    }
    bytemuck::cast(halves)
}

impl Format {
    /// All formats, in the order of their codes in a graph's attributes.
    pub const ALL: [Self; 4] = [Self::F32, Self::Bf16, Self::Int8, Self::Int4];

    /// The smallest format that holds these values exactly.
    pub fn exact(values: &[f32]) -> Self {
        if values.iter().all(|value| value.to_bits() as u16 == 0) { Self::Bf16 } else { Self::F32 }
    }

    /// The words that one output takes in one block.
    pub const fn block_words(self) -> usize {
        match self {
            Self::F32 => BLOCK,
            Self::Bf16 => BLOCK / 2,
            Self::Int8 => BLOCK / 4 + 1,
            Self::Int4 => BLOCK / 8 + 1,
        }
    }

    /// The words in a panel with this many inputs.
    pub fn panel_words(self, inputs: usize) -> usize {
        inputs.div_ceil(BLOCK) * self.block_words() * PANEL
    }

    /// The outputs of a packed matrix with this many inputs, its padding included.
    pub fn outputs(self, matrix: &[u32], inputs: usize) -> usize {
        matrix.len() / self.panel_words(inputs) * PANEL
    }

    /// Packs a matrix that has a row of `inputs` values for each output.
    pub fn pack(self, values: &[f32], inputs: usize) -> Vec<u32> {
        let mut packed = vec![0; (values.len() / inputs).div_ceil(PANEL) * self.panel_words(inputs)];
        let panels = packed.par_chunks_mut(self.panel_words(inputs));
        panels.zip(values.par_chunks(PANEL * inputs)).for_each(|(panel, rows)| {
            rows.chunks(inputs).enumerate().for_each(|(output, row)| self.write_output(panel, output, row));
        });
        packed
    }

    /// Sets all inputs of one of a panel's outputs.
    pub fn write_output(self, panel: &mut [u32], output: usize, values: &[f32]) {
        let words = panel[output..].iter_mut().step_by(PANEL);
        match self {
            Self::F32 => words.zip(values).for_each(|(word, value)| *word = value.to_bits()),
            Self::Bf16 => {
                for (block, words) in values.chunks(BLOCK).zip(panel[output..].chunks_mut(PANEL * BLOCK / 2))
                {
                    pairs(block).into_iter().enumerate().for_each(|(at, pair)| words[at * PANEL] = pair);
                }
            }
            Self::Int8 | Self::Int4 => {
                let blocks = values.chunks(BLOCK).flat_map(|block| self.quantised(block));
                words.zip(blocks).for_each(|(word, value)| *word = value);
            }
        }
    }

    /// One output's words in a block of integers.
    fn quantised(self, block: &[f32]) -> impl Iterator<Item = u32> {
        let (mut levels, scale) = quantise::block(block, if self == Self::Int8 { 8 } else { 4 });
        if self == Self::Int4 {
            (0..BLOCK / 2).for_each(|at| levels[at] |= levels[at + BLOCK / 2] << 4);
        }
        let words: [u32; BLOCK / 4] = bytemuck::cast(levels);
        words.into_iter().take(self.block_words() - 1).chain([scale.to_bits()])
    }

    /// Sets one input of the first outputs of a panel of floats.
    pub fn write_input(self, panel: &mut [u32], input: usize, values: &[f32]) {
        if self == Self::F32 {
            return panel[input * PANEL..][..values.len()].copy_from_slice(bytemuck::cast_slice(values));
        }
        let shift = input % 2 * 16;
        for (word, &value) in panel[input / 2 * PANEL..].iter_mut().zip(values) {
            *word = *word & !(0xffff << shift) | u32::from(bf16_bits(value)) << shift;
        }
    }

    /// Copies one output's row out of a packed matrix of floats.
    pub fn read_output(self, matrix: &[u32], output: usize, row: &mut [f32]) {
        let panel = &matrix[output / PANEL * self.panel_words(row.len()) + output % PANEL..];
        for (input, value) in row.iter_mut().enumerate() {
            *value = f32::from_bits(match self {
                Self::F32 => panel[input * PANEL],
                _ => panel[input / 2 * PANEL] >> (input % 2 * 16) << 16,
            });
        }
    }
}
