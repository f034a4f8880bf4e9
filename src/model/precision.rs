//! The number formats that a model runs in, and the devices that it runs on.

use clap::ValueEnum;

/// The type of a model's weights as it runs.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Precision {
    /// Float32 arithmetic on the checkpoint's exact weights
    F32,
    /// Products in bfloat16, with sums and the residual stream in float32
    Bf16,
    /// Matrices and their inputs in 8 bits, in half the memory of bf16
    Int8,
    /// Matrices of 4 bits, in a third of the memory of bf16; the scores suffer
    Int4,
    /// Whatever an ONNX file holds.
    #[value(skip)]
    Exported,
}

impl Precision {
    /// The precision's name as a store records it.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The bits of each weight, if this precision quantises matrices to integers.
    pub fn bits(self) -> Option<usize> {
        match self {
            Self::Int8 => Some(8),
            Self::Int4 => Some(4),
            _ => None,
        }
    }
}

/// What runs a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Device {
    /// The processor
    #[default]
    Cpu,
    /// The first NVIDIA GPU that CUDA_VISIBLE_DEVICES leaves, in bf16; untested
    Cuda,
}
