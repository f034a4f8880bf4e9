//! A KV cache as whole tensors with a row for each sequence, as ONNX Runtime's attention and exports take it.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;

use anyhow::{Context, Result, bail};
use ort::AsPointer;
use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::value::{DynTensor, TensorElementType};

use crate::cuda::{Gpu, GpuBuffer, Rows};

/// The shape of a model's KV cache.
#[derive(Clone, Copy)]
pub struct Layout {
    pub tensors: usize,
    pub heads: usize,
    pub head_dim: usize,
    pub context: usize,
    /// On a GPU the values are bf16, else float32.
    pub gpu: Option<Gpu>,
}

/// The memory of one tensor.
enum Buffer {
    Host(Vec<f32>),
    Gpu(GpuBuffer),
}

/// How ONNX Runtime names the memory of a GPU, or else of the host.
pub fn memory_of(gpu: Option<Gpu>) -> Result<MemoryInfo<'static>> {
    let Some(Gpu(number)) = gpu else { return Ok(MemoryInfo::default()) };
    Ok(MemoryInfo::new(AllocationDevice::CUDA, number, AllocatorType::Device, MemoryType::Default)?)
}

impl Layout {
    /// The bytes that one head takes at one position.
    fn head_bytes(&self) -> usize {
        self.head_dim * if self.gpu.is_some() { 2 } else { 4 }
    }

    /// A slot's heads in a tensor of this capacity.
    fn rows(&self, slot: usize, capacity: usize) -> Rows {
        let pitch = capacity * self.head_bytes();
        Rows { start: slot * self.heads * pitch, pitch }
    }

    /// Allocates one tensor. It is zeroed because attention may read past a sequence's end, and weigh that by 0.
    fn zeros(&self, slots: usize, capacity: usize) -> Result<Buffer> {
        let bytes = self.rows(slots, capacity).start;
        Ok(match self.gpu {
            Some(gpu) => Buffer::Gpu(GpuBuffer::zeros(gpu, bytes)?),
            None => Buffer::Host(vec![0.0; bytes / size_of::<f32>()]),
        })
    }

    fn wait(&self) -> Result<()> {
        self.gpu.map_or(Ok(()), Gpu::wait)
    }
}

impl Buffer {
    /// Copies `count` rows of `width` bytes.
    fn copy_rows(&mut self, to: Rows, source: &Self, from: Rows, count: usize, width: usize) -> Result<()> {
        match (self, source) {
            _ if width == 0 => {}
            (Self::Gpu(target), Self::Gpu(source)) => target.copy_rows(to, source, from, count, width)?,
            (Self::Host(target), Self::Host(source)) => {
                let (target, source): (&mut [u8], &[u8]) =
                    (bytemuck::cast_slice_mut(target), bytemuck::cast_slice(source));
                let rows =
                    target[to.start..].chunks_mut(to.pitch).zip(source[from.start..].chunks(from.pitch));
                rows.take(count)
                    .for_each(|(target, source)| target[..width].copy_from_slice(&source[..width]));
            }
            _ => bail!("the KV caches are on different devices"),
        }
        Ok(())
    }

    /// Some of its bytes as a tensor of this shape, which must not outlive the buffer.
    ///
    /// `ort`'s own borrowed tensors are cloned when they are bound, which would lose an update in place.
    unsafe fn view(&mut self, bytes: Range<usize>, shape: &[i64]) -> Result<DynTensor> {
        let (data, size, element, gpu): (*mut c_void, _, _, _) = match self {
            Self::Host(values) => {
                (values.as_mut_ptr().cast(), size_of_val(&values[..]), TensorElementType::Float32, None)
            }
            Self::Gpu(GpuBuffer { gpu, data, bytes }) => {
                (*data, *bytes, TensorElementType::Bfloat16, Some(*gpu))
            }
        };
        let place = memory_of(gpu)?;
        assert!(bytes.end <= size);
        let mut value = std::ptr::null_mut();
        // SAFETY: the bytes lie within the buffer, and the runtime never frees data that it is given this way.
        unsafe {
            ort::Error::result_from_status((ort::api().CreateTensorWithDataAsOrtValue)(
                place.ptr(),
                data.byte_add(bytes.start),
                bytes.len(),
                shape.as_ptr(),
                shape.len(),
                element.into(),
                &mut value,
            ))?;
            Ok(DynTensor::from_ptr(
                NonNull::new(value).context("the runtime made no tensor")?,
                Some(&Allocator::default()),
            ))
        }
    }
}

/// Key and value tensors of shape `[slot, head, position, head width]`, which the model updates in place.
pub struct DenseCache {
    /// It is empty until room is first reserved.
    tensors: Vec<Buffer>,
    pub lengths: Vec<usize>,
    capacity: usize,
    pub layout: Layout,
}

impl DenseCache {
    /// A cache of empty slots. Its capacity grows as tokens are added.
    pub fn new(layout: Layout, slots: usize) -> Self {
        Self { tensors: Vec::new(), lengths: vec![0; slots], capacity: 0, layout }
    }

    /// Makes room for `length` tokens in every slot. A cache that has to grow again gets half as much on top.
    pub fn reserve(&mut self, length: usize) -> Result<()> {
        if length <= self.capacity {
            return Ok(());
        }
        let (layout, slots) = (self.layout, self.lengths.len());
        let capacity = (self.capacity * 3 / 2).min(layout.context).max(length);
        let width = self.lengths.iter().max().unwrap_or(&0) * layout.head_bytes();
        let [from, to] = [self.capacity, capacity].map(|capacity| layout.rows(0, capacity));
        // Tensors are replaced one at a time, so that the old and the new cache are never both in memory.
        let mut smaller = std::mem::take(&mut self.tensors).into_iter();
        for _ in 0..layout.tensors {
            let mut larger = layout.zeros(slots, capacity)?;
            smaller
                .next()
                .map(|old| larger.copy_rows(to, &old, from, slots * layout.heads, width))
                .transpose()?;
            self.tensors.push(larger);
        }
        self.capacity = capacity;
        layout.wait()
    }

    /// Makes a slot a copy of the slot `from` of `source`.
    pub fn copy_from(&mut self, slot: usize, source: &Self, from: usize) -> Result<()> {
        let (layout, length) = (self.layout, source.lengths[from]);
        self.reserve(length)?;
        let (to, from) = (layout.rows(slot, self.capacity), layout.rows(from, source.capacity));
        for (tensor, source) in self.tensors.iter_mut().zip(&source.tensors) {
            tensor.copy_rows(to, source, from, layout.heads, length * layout.head_bytes())?;
        }
        self.lengths[slot] = length;
        layout.wait()
    }

    /// Calls `run` with views of some slots' tensors, in the type and shape that the body graph takes. `run`
    /// must keep no handle to them.
    pub fn with_views<T>(
        &mut self,
        slots: Range<usize>,
        run: impl FnOnce(&mut [DynTensor]) -> Result<T>,
    ) -> Result<T> {
        let shape =
            [slots.len(), self.layout.heads, self.capacity, self.layout.head_dim].map(|size| size as i64);
        let [start, end] = [slots.start, slots.end].map(|slot| self.layout.rows(slot, self.capacity).start);
        // SAFETY: the views are dropped when this call ends, and the cache is borrowed until then.
        let views = self.tensors.iter_mut().map(|tensor| unsafe { tensor.view(start..end, &shape) });
        run(&mut views.collect::<Result<Vec<_>>>()?)
    }

    /// Each head's buffer, at full capacity, in one tensor of a slot. Room must have been reserved.
    pub fn heads(&mut self, tensor: usize, slot: usize) -> Result<impl Iterator<Item = &mut [f32]>> {
        let Layout { heads, head_dim, .. } = self.layout;
        let Buffer::Host(values) = &mut self.tensors[tensor] else { bail!("the KV cache is on a GPU") };
        Ok(values.chunks_mut(self.capacity * head_dim).skip(slot * heads).take(heads))
    }
}
