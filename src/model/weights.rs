//! Reading tensors from safetensors files as float32, one at a time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use safetensors::tensor::{Dtype, SafeTensors, TensorInfo};

struct Entry {
    file: PathBuf,
    data_start: u64,
    info: TensorInfo,
}

/// The tensors of a checkpoint, by name.
pub struct Weights {
    entries: HashMap<String, Entry>,
    notes: HashMap<String, String>,
}

impl Weights {
    /// Reads the files' headers.
    pub fn open(files: &[PathBuf]) -> Result<Self> {
        let (mut entries, mut notes) = (HashMap::new(), HashMap::new());
        for path in files {
            let damaged = || format!("{} is not a whole safetensors file; download it again", path.display());
            let file = File::open(path).with_context(damaged)?;
            // SAFETY: the map is read only for its header, and is gone when this turn of the loop ends.
            let map = unsafe { memmap2::Mmap::map(&file) }.with_context(damaged)?;
            let (header, metadata) = SafeTensors::read_metadata(&map).with_context(damaged)?;
            notes.extend(metadata.metadata().clone().unwrap_or_default());
            for (name, info) in metadata.tensors() {
                entries.insert(
                    name,
                    Entry { file: path.clone(), data_start: 8 + header as u64, info: info.clone() },
                );
            }
        }
        Ok(Self { entries, notes })
    }

    /// A text in a file's header.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.notes.get(key).map(String::as_str)
    }

    /// Whether there is a tensor of this name.
    pub fn has(&self, name: &str) -> bool {
        self.entry(name).is_some()
    }

    /// A checkpoint that was saved from GPT-2's body alone lacks the first part of each name.
    fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name).or_else(|| self.entries.get(name.strip_prefix("transformer.")?))
    }

    /// The values of a tensor that must have this shape.
    pub fn read(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let Entry { file, data_start, info } = self
            .entry(name)
            .with_context(|| format!("the weights lack {name}, which config.json calls for"))?;
        ensure!(
            info.shape == shape,
            "{name} has the shape {:?}, but config.json calls for {shape:?}",
            info.shape
        );
        let mut bytes = vec![0; info.data_offsets.1 - info.data_offsets.0];
        let mut source = File::open(file)?;
        source.seek(SeekFrom::Start(data_start + info.data_offsets.0 as u64))?;
        source.read_exact(&mut bytes).with_context(|| format!("cannot read {}", file.display()))?;
        let halves = bytes.as_chunks().0.iter().copied();
        Ok(match info.dtype {
            Dtype::F32 => bytemuck::pod_collect_to_vec(&bytes),
            Dtype::BF16 => halves.map(|bits| bf16::from_le_bytes(bits).to_f32()).collect(),
            Dtype::F16 => halves.map(|bits| f16::from_le_bytes(bits).to_f32()).collect(),
            other => bail!("{name} is stored as {other:?}; use a checkpoint in f32, bf16 or f16"),
        })
    }
}
