//! Where a model runs, and in what precision.

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::{Checkpoint, Variant};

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
    /// Its name in a store.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The bits of a matrix's entries, if they are integers.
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
    /// The first NVIDIA card that CUDA_VISIBLE_DEVICES leaves, in bf16; untested
    Cuda,
}

/// The flags that choose those.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[command(next_help_heading = "Running the model")]
pub struct Hardware {
    /// The type of the weights [default: bf16 on cuda, else the store's, else f32]
    #[arg(long)]
    pub precision: Option<Precision>,
    /// What runs the model
    #[arg(long, value_enum, default_value_t)]
    pub device: Device,
}

/// All that decides which graphs are loaded, and where.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setup {
    /// The form of the graphs.
    pub variant: Variant,
    /// Their weights' type.
    pub precision: Precision,
    /// What runs them.
    pub device: Device,
}

impl Hardware {
    /// The precision for a model whose store, if it has one, was dumped in `stored`.
    pub fn precision(&self, checkpoint: &Checkpoint, stored: Option<&str>) -> Result<Precision> {
        match (self.precision, self.device) {
            (None, Device::Cpu) if checkpoint.export.is_some() => Ok(Precision::Exported),
            _ if checkpoint.export.is_some() => {
                bail!(
                    "an ONNX export runs as it is, on the CPU; drop --precision and --device, or name its checkpoint"
                )
            }
            (None | Some(Precision::Bf16), Device::Cuda) => Ok(Precision::Bf16),
            (Some(other), Device::Cuda) => {
                bail!("--device cuda runs only in bf16; drop --precision {}", other.name())
            }
            (Some(Precision::Bf16), Device::Cpu) => {
                bail!("the CPU does not run bf16; use --precision int8 to save memory, or --device cuda")
            }
            (Some(asked), Device::Cpu) => Ok(asked),
            (None, Device::Cpu) => {
                let stored = stored.and_then(|name| Precision::from_str(name, false).ok());
                Ok(stored.filter(|stored| stored.bits().is_some()).unwrap_or(Precision::F32))
            }
        }
    }
}
