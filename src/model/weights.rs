//! Reading tensors from safetensors files as float32, one at a time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail, ensure};
use half::f16;
use safetensors::tensor::{Dtype, SafeTensors, TensorInfo};

/// How many values are read at a time, so that a large tensor is never in memory as both bytes and floats.
const PIECE: usize = 1 << 20;

struct Entry {
    file: PathBuf,
    data_start: u64,
    info: TensorInfo,
    was_read: AtomicBool,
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
                    Entry {
                        file: path.clone(),
                        data_start: 8 + header as u64,
                        info: info.clone(),
                        was_read: false.into(),
                    },
                );
            }
        }
        Ok(Self { entries, notes })
    }

    /// Gives each tensor a new name, and drops those that get none.
    pub(crate) fn renamed(self, rename: impl Fn(&str) -> Option<String>) -> Self {
        let entries = self.entries.into_iter().filter_map(|(name, entry)| Some((rename(&name)?, entry)));
        Self { entries: entries.collect(), ..self }
    }

    /// The value of `key` in the `__metadata__` of the files' headers.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.notes.get(key).map(String::as_str)
    }

    /// Whether there is a tensor of this name.
    pub fn has(&self, name: &str) -> bool {
        self.entry(name).is_some()
    }

    /// Also tries the name without `transformer.`, a prefix that checkpoints saved from `GPT2Model` lack.
    fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name).or_else(|| self.entries.get(name.strip_prefix("transformer.")?))
    }

    /// Whether a tensor is stored in bf16.
    pub(crate) fn is_bf16(&self, name: &str) -> bool {
        self.entry(name).is_some_and(|entry| entry.info.dtype == Dtype::BF16)
    }

    /// A tensor's shape.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.entry(name).map(|entry| &entry.info.shape[..])
    }

    /// The sorted names of the tensors that have not been read.
    pub fn unread(&self) -> Vec<&str> {
        let unread = self.entries.iter().filter(|(_, entry)| !entry.was_read.load(Ordering::Relaxed));
        let mut names: Vec<&str> = unread.map(|(name, _)| name.as_str()).collect();
        names.sort_unstable();
        names
    }

    /// The raw bytes of a range of a tensor's values, and their type.
    fn bytes(&self, name: &str, values: Range<usize>) -> Result<(Vec<u8>, Dtype)> {
        let Entry { file, data_start, info, was_read } =
            self.entry(name).with_context(|| format!("it has no tensor {name}"))?;
        let size = info.dtype.bitsize() / 8;
        let mut bytes = vec![0; values.len() * size];
        let mut source = File::open(file)?;
        source.seek(SeekFrom::Start(data_start + (info.data_offsets.0 + values.start * size) as u64))?;
        source.read_exact(&mut bytes).with_context(|| format!("cannot read {}", file.display()))?;
        was_read.store(true, Ordering::Relaxed);
        Ok((bytes, info.dtype))
    }

    /// A range of the flattened tensor's values, as float32.
    pub fn values(&self, name: &str, range: Range<usize>) -> Result<Vec<f32>> {
        let mut values = Vec::with_capacity(range.len());
        for start in range.clone().step_by(PIECE) {
            let (bytes, dtype) = self.bytes(name, start..range.end.min(start + PIECE))?;
            let halves = bytes.as_chunks().0.iter().copied();
            match dtype {
                Dtype::F32 => values.extend(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes)),
                Dtype::F64 => {
                    values.extend(bytes.as_chunks().0.iter().map(|&bits| f64::from_le_bytes(bits) as f32))
                }
                Dtype::BF16 => values
                    .extend(halves.map(|bits| f32::from_bits(u32::from(u16::from_le_bytes(bits)) << 16))),
                Dtype::F16 => values.extend(halves.map(|bits| f16::from_le_bytes(bits).to_f32())),
                other => bail!("{name} is stored as {other:?}; use f32, bf16 or f16"),
            }
        }
        Ok(values)
    }

    /// All values of a tensor of integers.
    pub fn integers(&self, name: &str) -> Result<Vec<i64>> {
        let (bytes, dtype) =
            self.bytes(name, 0..self.shape(name).map_or(0, |shape| shape.iter().product()))?;
        Ok(match dtype {
            Dtype::I64 | Dtype::U64 => bytemuck::pod_collect_to_vec(&bytes),
            Dtype::I32 | Dtype::U32 => {
                bytes.as_chunks().0.iter().map(|&bits| i32::from_le_bytes(bits).into()).collect()
            }
            other => bail!("{name} is stored as {other:?}; use integers of 32 or 64 bits"),
        })
    }

    fn require_shape(&self, name: &str, shape: &[usize]) -> Result<()> {
        let found = self
            .shape(name)
            .with_context(|| format!("the weights lack {name}, which config.json calls for"))?;
        ensure!(found == shape, "{name} has the shape {found:?}, but config.json calls for {shape:?}");
        Ok(())
    }

    /// The values of a tensor that must have this shape.
    pub fn read(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.require_shape(name, shape)?;
        self.values(name, 0..shape.iter().product())
    }

    /// The range of values at `index` of the first dimension, in a tensor that must have this shape.
    fn part(&self, name: &str, shape: &[usize], index: usize) -> Result<Range<usize>> {
        let size: usize = shape[1..].iter().product();
        self.require_shape(name, shape).map(|()| index * size..(index + 1) * size)
    }

    /// The values at `index` of the first dimension, in a tensor that must have this shape.
    pub(crate) fn read_part(&self, name: &str, shape: &[usize], index: usize) -> Result<Vec<f32>> {
        self.values(name, self.part(name, shape, index)?)
    }

    /// Like [`Self::read_part`], for a tensor of bytes.
    pub(crate) fn read_part_of_bytes(&self, name: &str, shape: &[usize], index: usize) -> Result<Vec<u8>> {
        let (bytes, dtype) = self.bytes(name, self.part(name, shape, index)?)?;
        ensure!(dtype == Dtype::U8, "{name} is stored as {dtype:?}, but config.json calls for bytes");
        Ok(bytes)
    }
}
