//! A KV cache as whole tensors with a row for each sequence, as ONNX Runtime's attention and exports take it.

use std::ops::Range;
use std::ptr::NonNull;

use anyhow::{Context, Result};
use ort::AsPointer;
use ort::memory::{AllocationDevice, Allocator};
use ort::value::{DynTensor, TensorElementType};

use crate::Device;

const WORD: TensorElementType = TensorElementType::Float32;

/// The shape of a model's KV cache.
#[derive(Clone, Copy)]
pub struct Layout {
    pub tensors: usize,
    pub heads: usize,
    pub head_dim: usize,
    pub context: usize,
    /// On a GPU the values are bf16, else float32.
    pub device: Device,
}

impl Layout {
    /// Allocates one zeroed cache tensor. It is typed as four-byte words even if it holds bf16, because `ort`
    /// cannot copy bf16 tensors between devices.
    fn zeros(&self, slots: usize, capacity: usize) -> Result<DynTensor> {
        let zeros = DynTensor::new(&Allocator::default(), WORD, [slots, self.heads, capacity, self.words()])?;
        Ok(if self.device == Device::Cuda { zeros.to(AllocationDevice::CUDA, 0)? } else { zeros })
    }

    /// The number of four-byte words that one head takes at one position.
    fn words(&self) -> usize {
        if self.device == Device::Cuda { self.head_dim / 2 } else { self.head_dim }
    }
}

/// Key and value tensors of shape `[slot, head, position, head width]`, which the model updates in place.
pub struct DenseCache {
    tensors: Vec<DynTensor>,
    pub lengths: Vec<usize>,
    capacity: usize,
    pub layout: Layout,
}

/// Views part of `tensor`, on any device, from the four-byte word `start` on, with the given type and shape.
/// The view must not outlive `tensor`.
///
/// `ort`'s own borrowed tensors are cloned when they are bound, which would lose an update in place.
unsafe fn view(
    tensor: &DynTensor,
    start: usize,
    element: TensorElementType,
    shape: &[i64],
) -> Result<DynTensor> {
    let bytes = element.byte_size(shape.iter().product::<i64>() as usize).unwrap_or(0);
    assert!(start * size_of::<f32>() + bytes <= tensor.shape().num_elements() * size_of::<f32>());
    let data = tensor.data_ptr().cast::<f32>().wrapping_add(start).cast_mut().cast();
    let (create, place, mut value) =
        (ort::api().CreateTensorWithDataAsOrtValue, tensor.memory_info().ptr(), std::ptr::null_mut());
    // SAFETY: the bytes lie within the tensor, and the runtime never frees data that it is given this way.
    unsafe {
        ort::Error::result_from_status(create(
            place,
            data,
            bytes,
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

/// Copies `words` four-byte words between two tensors. The copy goes through ONNX Runtime, so it works on a
/// GPU.
fn copy_on_device(
    source: &DynTensor,
    from: usize,
    target: &mut DynTensor,
    to: usize,
    words: usize,
) -> Result<()> {
    // SAFETY: both views are dropped when this call ends, and until then only its view accesses the target.
    let (source, mut target) =
        unsafe { (view(source, from, WORD, &[words as i64])?, view(target, to, WORD, &[words as i64])?) };
    Ok(source.copy_into(&mut target)?)
}

fn copy_slot(
    layout: &Layout,
    (source, from): (&DynTensor, usize),
    (target, to): (&mut DynTensor, usize),
    length: usize,
) -> Result<()> {
    let (words, capacities) = (length * layout.words(), [source.shape()[2], target.shape()[2]]);
    for head in (0..layout.heads).filter(|_| length > 0) {
        let start =
            |slot: usize, capacity: i64| (slot * layout.heads + head) * capacity as usize * layout.words();
        let (from, to) = (start(from, capacities[0]), start(to, capacities[1]));
        match layout.device {
            Device::Cpu => target.try_extract_tensor_mut::<f32>()?.1[to..][..words]
                .copy_from_slice(&source.try_extract_tensor::<f32>()?.1[from..][..words]),
            Device::Cuda => copy_on_device(source, from, target, to, words)?,
        }
    }
    Ok(())
}

impl DenseCache {
    /// A cache of empty slots. Its capacity grows as tokens are added.
    pub fn new(layout: Layout, slots: usize) -> Result<Self> {
        let tensors = (0..layout.tensors).map(|_| layout.zeros(slots, 1)).collect::<Result<_>>()?;
        Ok(Self { tensors, lengths: vec![0; slots], capacity: 1, layout })
    }

    /// Makes room for `length` tokens in every slot.
    pub fn reserve(&mut self, length: usize) -> Result<()> {
        if length <= self.capacity {
            return Ok(());
        }
        let capacity = (self.capacity * 3 / 2).max(length + 32).min(self.layout.context).max(length);
        // Tensors are replaced one at a time, so that the old and the new cache are never both in memory.
        for tensor in &mut self.tensors {
            let mut larger = self.layout.zeros(self.lengths.len(), capacity)?;
            for (slot, &length) in self.lengths.iter().enumerate() {
                copy_slot(&self.layout, (tensor, slot), (&mut larger, slot), length)?;
            }
            *tensor = larger;
        }
        self.capacity = capacity;
        Ok(())
    }

    /// Makes a slot a copy of the slot `from` of `source`.
    pub fn copy_from(&mut self, slot: usize, source: &Self, from: usize) -> Result<()> {
        let length = source.lengths[from];
        self.reserve(length)?;
        for (tensor, source) in self.tensors.iter_mut().zip(&source.tensors) {
            copy_slot(&self.layout, (source, from), (tensor, slot), length)?;
        }
        self.lengths[slot] = length;
        Ok(())
    }

    /// Calls `run` with views of some slots' tensors, in the type and shape that the body graph takes. `run`
    /// must keep no handle to them.
    pub fn with_views<T>(
        &mut self,
        slots: Range<usize>,
        run: impl FnOnce(&mut [DynTensor]) -> Result<T>,
    ) -> Result<T> {
        let Layout { heads, head_dim, device, .. } = self.layout;
        let element = if device == Device::Cuda { TensorElementType::Bfloat16 } else { WORD };
        let shape = [slots.len(), heads, self.capacity, head_dim].map(|size| size as i64);
        let start = slots.start * heads * self.capacity * self.layout.words();
        // SAFETY: the views are dropped when this call ends, and the cache is borrowed until then.
        let views = self.tensors.iter().map(|tensor| unsafe { view(tensor, start, element, &shape) });
        run(&mut views.collect::<Result<Vec<_>>>()?)
    }

    /// Each head's buffer, at full capacity, in one tensor of a slot. The cache must be on the CPU.
    pub fn heads(&mut self, tensor: usize, slot: usize) -> Result<impl Iterator<Item = &mut [f32]>> {
        let Layout { heads, head_dim, .. } = self.layout;
        let values = self.tensors[tensor].try_extract_tensor_mut()?.1;
        Ok(values.chunks_mut(self.capacity * head_dim).skip(slot * heads).take(heads))
    }
}

#[cfg(test)]
mod tests {
    use ort::value::Tensor;

    use super::*;

    #[test]
    fn the_copy_for_a_gpu_moves_just_its_words_on_the_cpu_too() {
        crate::ort_dylib::environment(Device::Cpu, &Default::default()).unwrap();
        let tensor = |values: [f32; 6]| Tensor::from_array(([2, 3], values.to_vec())).unwrap().upcast();
        let mut target = tensor([0.0; 6]);
        copy_on_device(&tensor([1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), 1, &mut target, 3, 2).unwrap();
        assert_eq!(target.try_extract_tensor::<f32>().unwrap().1, [0.0, 0.0, 0.0, 2.0, 3.0, 0.0]);
        // SAFETY: the view ends before its tensor.
        let narrow = unsafe { view(&target, 0, TensorElementType::Bfloat16, &[2, 6]) }.unwrap();
        assert_eq!((narrow.data_ptr(), &narrow.shape()[..]), (target.data_ptr(), &[2, 6][..]));
    }
}
