//! The number formats that a model runs in, and the devices that it runs on.

use clap::ValueEnum;

/// The type of a model's weights as it runs.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Precision {
    /// Float32, as `transformers` computes
    F32,
    /// Matrices of 8 bits, a little over a quarter of the memory
    Int8,
    /// Matrices of 4 bits, a sixth of the memory
    Int4,
    /// That of --device cuda
    Bf16,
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
