//! Copying a block's experts, one at a time, into a stack of up projections and a stack of down projections.

use anyhow::{Result, ensure};

use super::projection::{Projection, transposed};
use crate::Weights;
use crate::arch::{ExpertTensors, Mixture};
use crate::kernels::Format;
use crate::weights_file::{Storage, WeightsFile};

/// The values that share a scale in MXFP4.
const MXFP4_BLOCK: usize = 32;
/// What the three low bits of an MXFP4 value stand for. The fourth is the sign.
const MXFP4_SIZES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// The experts of one block in a checkpoint.
pub struct Experts<'a> {
    pub weights: &'a Weights,
    /// The module that holds them.
    pub module: String,
    pub mixture: Mixture,
    pub hidden_size: usize,
}

/// Decodes blocks of two values a byte, low half first. A block's scale is a power of two, with a bias of 127.
fn from_mxfp4(blocks: &[u8], scales: &[u8]) -> Vec<f32> {
    let mut values = Vec::with_capacity(2 * blocks.len());
    for (block, &scale) in blocks.chunks(MXFP4_BLOCK / 2).zip(scales) {
        let scale = (f32::from(scale) - 127.0).exp2();
        let value =
            |bits: u8| MXFP4_SIZES[usize::from(bits & 7)] * if bits & 8 == 0 { scale } else { -scale };
        values.extend(block.iter().flat_map(|&byte| [value(byte), value(byte >> 4)]));
    }
    values
}

impl Experts<'_> {
    /// One of an expert's projections, by the checkpoint's name for it.
    fn read(&self, expert: usize, part: &str, [outputs, inputs]: [usize; 2]) -> Result<Projection> {
        let (Self { weights, module, .. }, count) = (self, self.mixture.experts);
        let name = format!("{module}.{part}");
        let matrix = match self.mixture.tensors {
            ExpertTensors::Separate => {
                return Projection::read(
                    weights,
                    &format!("{module}.{expert}.{part}"),
                    [outputs, inputs],
                    false,
                    false,
                );
            }
            ExpertTensors::Stacked => {
                transposed(&weights.read_part(&name, &[count, inputs, outputs], expert)?, outputs)
            }
            ExpertTensors::Mxfp4 => {
                ensure!(
                    inputs.is_multiple_of(MXFP4_BLOCK),
                    "{name} has {inputs} inputs, which MXFP4 cannot hold"
                );
                let shape = [count, outputs, inputs / MXFP4_BLOCK, MXFP4_BLOCK / 2];
                from_mxfp4(
                    &weights.read_part_of_bytes(&format!("{name}_blocks"), &shape, expert)?,
                    &weights.read_part_of_bytes(&format!("{name}_scales"), &shape[..3], expert)?,
                )
            }
        };
        Ok(Projection {
            inputs,
            matrix,
            bias: weights.read_part(&format!("{name}_bias"), &[count, outputs], expert)?,
        })
    }

    fn gate_and_up(&self, expert: usize) -> Result<[Projection; 2]> {
        let [width, inputs] = [self.mixture.width, self.hidden_size];
        Ok(match self.mixture.tensors {
            ExpertTensors::Separate => [
                self.read(expert, "gate_proj", [width, inputs])?,
                self.read(expert, "up_proj", [width, inputs])?,
            ],
            _ => self.read(expert, "gate_up_proj", [2 * width, inputs])?.split(1),
        })
    }

    fn stack(
        &self,
        name: &str,
        out: &mut WeightsFile,
        read: impl Fn(usize) -> Result<Projection>,
    ) -> Result<()> {
        let is_bf16 = match self.mixture.tensors {
            ExpertTensors::Separate => self.weights.is_bf16(&format!("{}.0.down_proj.weight", self.module)),
            ExpertTensors::Stacked => self.weights.is_bf16(&format!("{}.down_proj", self.module)),
            ExpertTensors::Mxfp4 => true,
        };
        let (count, mut biases) = (self.mixture.experts, Vec::new());
        for expert in 0..count {
            let Projection { inputs, matrix, bias } = read(expert)?;
            out.stack_matrix(name, inputs, &matrix, if is_bf16 { Format::Bf16 } else { Format::F32 })?;
            biases.extend(bias);
        }
        if biases.is_empty() {
            Ok(())
        } else {
            out.add(&format!("{name}.bias"), &[count, biases.len() / count], &biases)
        }
    }

    pub fn write(&self, block: usize, out: &mut WeightsFile) -> Result<()> {
        let join =
            if let Storage::Plain(_) = out.storage { Projection::alternating } else { Projection::in_panels };
        self.stack(&format!("{block}.up"), out, |expert| Ok(join(&self.gate_and_up(expert)?)))?;
        let shape = [self.hidden_size, self.mixture.width];
        self.stack(&format!("{block}.down"), out, |expert| self.read(expert, "down_proj", shape))
    }
}
