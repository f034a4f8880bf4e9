//! The few calls of the CUDA runtime that ONNX Runtime does not offer: a GPU's free memory, and memory of an exact
//! size that can be copied in strided rows.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::DecimalBytes;
use libloading::Library;

const LIBRARY: &str = if cfg!(windows) { "cudart64_13.dll" } else { "libcudart.so.13" };
/// `cudaMemcpyDeviceToDevice`.
const WITHIN_GPU: c_int = 3;
/// `cudaDevAttrComputeCapabilityMajor`.
const MAJOR_VERSION: c_int = 75;

static RUNTIME: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    // SAFETY: this is the library that ONNX Runtime's CUDA provider loads too.
    unsafe { Library::new(LIBRARY) }.map_err(|error| format!("{:#}", anyhow!(error)))
});

fn runtime() -> Result<&'static Library> {
    RUNTIME.as_ref().map_err(|error| anyhow!("--device cuda needs CUDA 13 on the library path: {error}"))
}

/// Turns a status of the runtime into an error.
fn check(function: &str, status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: that is the function's type, and it returns a static string for any status.
    let text = unsafe {
        let describe =
            runtime()?.get::<unsafe extern "C" fn(c_int) -> *const c_char>("cudaGetErrorString")?;
        CStr::from_ptr(describe(status))
    };
    bail!("{function} failed: {}", text.to_string_lossy())
}

/// Calls a function of the runtime. It is unsafe unless the types are those of its parameters.
macro_rules! call {
    ($function:literal $(, $argument:expr => $kind:ty)*) => {
        check($function, runtime()?.get::<unsafe extern "C" fn($($kind),*) -> c_int>($function)?($($argument),*))
    };
}

/// An NVIDIA GPU, by its number among those that `CUDA_VISIBLE_DEVICES` leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gpu(pub i32);

impl Gpu {
    /// Fails if there is no such GPU, or no CUDA to run it with.
    pub fn require(self) -> Result<()> {
        let hidden =
            std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|visible| matches!(visible.trim(), "" | "-1"));
        let has_driver = !cfg!(target_os = "linux")
            || ["/dev/nvidiactl", "/dev/dxg"].iter().any(|path| Path::new(path).exists());
        ensure!(
            has_driver && !hidden,
            "--device cuda needs a GPU, and finds no NVIDIA GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use --device cpu"
        );
        let mut count = 0;
        // SAFETY: the types are those of the function, as in every call in this file.
        unsafe { call!("cudaGetDeviceCount", &mut count => *mut c_int) }?;
        ensure!(self.0 < count, "--device names GPU {}, but the last one here is {}", self.0, count - 1);
        Ok(())
    }

    /// Makes it the GPU of this thread's next calls.
    fn select(self) -> Result<()> {
        unsafe { call!("cudaSetDevice", self.0 => c_int) }
    }

    /// The bytes of its memory that no program has taken.
    pub fn free_bytes(self) -> Result<usize> {
        self.require()?;
        self.select()?;
        let (mut free, mut total) = (0, 0);
        unsafe { call!("cudaMemGetInfo", &mut free => *mut usize, &mut total => *mut usize) }?;
        Ok(free)
    }

    /// The first part of its compute capability, such as 9 for an H100.
    pub(crate) fn major_version(self) -> Result<i32> {
        let mut major = 0;
        unsafe {
            call!("cudaDeviceGetAttribute", &mut major => *mut c_int, MAJOR_VERSION => c_int, self.0 => c_int)
        }?;
        Ok(major)
    }

    /// Waits until its memory has been zeroed and copied as asked. ONNX Runtime's streams do not wait for that.
    pub(crate) fn wait(self) -> Result<()> {
        self.select()?;
        unsafe { call!("cudaDeviceSynchronize") }
    }
}

/// Some rows of bytes in a buffer.
#[derive(Clone, Copy)]
pub struct Rows {
    /// The offset of the first row.
    pub start: usize,
    /// The bytes from one row to the next.
    pub pitch: usize,
}

/// Memory on a GPU. Its zeroing and its copies are complete only after [`Gpu::wait`].
pub struct GpuBuffer {
    pub gpu: Gpu,
    pub data: *mut c_void,
    pub bytes: usize,
}

// SAFETY: the buffer owns its memory, and the runtime may be called from any thread.
unsafe impl Send for GpuBuffer {}
// SAFETY: a shared buffer is only read.
unsafe impl Sync for GpuBuffer {}

impl GpuBuffer {
    pub fn zeros(gpu: Gpu, bytes: usize) -> Result<Self> {
        gpu.select()?;
        let mut data = null_mut();
        unsafe { call!("cudaMalloc", &mut data => *mut *mut c_void, bytes => usize) }.with_context(|| {
            let size = DecimalBytes(bytes as u64);
            format!(
                "GPU {} has no room for {size} more of KV cache; lower --batch-size or --max-new-tokens",
                gpu.0
            )
        })?;
        let buffer = Self { gpu, data, bytes };
        unsafe {
            call!("cudaMemsetAsync", data => *mut c_void, 0 => c_int, bytes => usize, null_mut() => *mut c_void)
        }?;
        Ok(buffer)
    }

    /// Copies `count` rows of `width` bytes from a buffer on the same GPU.
    pub fn copy_rows(
        &mut self,
        to: Rows,
        source: &Self,
        from: Rows,
        count: usize,
        width: usize,
    ) -> Result<()> {
        let end = |rows: Rows| rows.start + count.saturating_sub(1) * rows.pitch + width;
        assert!(self.gpu == source.gpu && end(to) <= self.bytes && end(from) <= source.bytes);
        self.gpu.select()?;
        // SAFETY: the rows lie within their buffers.
        unsafe {
            call!("cudaMemcpy2DAsync",
                self.data.byte_add(to.start) => *mut c_void, to.pitch => usize,
                source.data.byte_add(from.start) => *const c_void, from.pitch => usize,
                width => usize, count => usize, WITHIN_GPU => c_int, null_mut() => *mut c_void)
        }
    }

    fn free(&mut self) -> Result<()> {
        self.gpu.select()?;
        unsafe { call!("cudaFree", self.data => *mut c_void) }
    }
}

impl Drop for GpuBuffer {
    fn drop(&mut self) {
        // A GPU that fails here has failed in a call that could report it.
        self.free().ok();
    }
}
