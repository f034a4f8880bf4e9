//! A linear layer's weights, and the ways in which checkpoints and graphs order its outputs.

use anyhow::Result;

use crate::Weights;
use crate::kernels::interleave_gate;

/// A linear layer's matrix, with a row for each output, and its bias if it has one.
#[derive(Default)]
pub struct Projection {
    pub inputs: usize,
    pub matrix: Vec<f32>,
    pub bias: Vec<f32>,
}

/// Turns a matrix with a row for each input into one with a row for each of its `outputs`.
pub fn transposed(values: &[f32], outputs: usize) -> Vec<f32> {
    (0..outputs).flat_map(|output| values[output..].iter().step_by(outputs).copied()).collect()
}

impl Projection {
    /// Reads a module whose matrix has this many outputs and inputs.
    pub fn read(
        weights: &Weights,
        module: &str,
        [outputs, inputs]: [usize; 2],
        is_transposed: bool,
        has_bias: bool,
    ) -> Result<Self> {
        let name = format!("{module}.weight");
        let matrix = match is_transposed {
            true => transposed(&weights.read(&name, &[inputs, outputs])?, outputs),
            false => weights.read(&name, &[outputs, inputs])?,
        };
        let bias = has_bias.then(|| weights.read(&format!("{module}.bias"), &[outputs])).transpose()?;
        Ok(Self { inputs, matrix, bias: bias.unwrap_or_default() })
    }

    /// Divides a fused layer whose outputs belong to `N` layers in turn, `run` outputs at a time.
    pub fn split<const N: usize>(&self, run: usize) -> [Self; N] {
        std::array::from_fn(|part| {
            let own = |values: &[f32], unit| {
                Vec::from_iter(values.chunks(run * unit).skip(part).step_by(N)).concat()
            };
            Self { inputs: self.inputs, matrix: own(&self.matrix, self.inputs), bias: own(&self.bias, 1) }
        })
    }

    fn joined([gate, up]: &[Self; 2], join: fn(&[f32], &[f32], usize) -> Vec<f32>) -> Self {
        let inputs = up.inputs;
        Self { inputs, matrix: join(&gate.matrix, &up.matrix, inputs), bias: join(&gate.bias, &up.bias, 1) }
    }

    /// Joins a gate and an up projection as cotlake's operators take them.
    pub fn in_panels(gate_and_up: &[Self; 2]) -> Self {
        Self::joined(gate_and_up, interleave_gate)
    }

    /// Joins a gate and an up projection so that their outputs alternate, as ONNX Runtime's mixture takes them.
    pub fn alternating(gate_and_up: &[Self; 2]) -> Self {
        Self::joined(gate_and_up, |gate, up, unit| {
            Vec::from_iter(gate.chunks(unit).zip(up.chunks(unit)).flat_map(|(gate, up)| [gate, up])).concat()
        })
    }
}
