//! The memory that there is, and refusing a model that cannot fit before it is fetched and converted.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::DecimalBytes;
use sysinfo::{ProcessesToUpdate, System};

use crate::{Architecture, Checkpoint, Device, Gpu, Precision, Setup};

/// The bytes of memory that this process may use: the machine's, or less under a container's limit.
pub fn memory_limit() -> Option<u64> {
    let (mut system, pid) = (System::new(), sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    system.refresh_processes(ProcessesToUpdate::Some(&[pid]), false);
    let cgroup = system.process(pid)?.cgroup_limits();
    Some(cgroup.map_or(system.total_memory(), |limits| limits.total_memory))
}

/// The memory that is kept free on a GPU for ONNX Runtime, activations and logits.
const GPU_WORKING_BYTES: usize = 3 << 30;

/// The bytes that a GPU with so many free has left for KV caches, once it holds the model.
fn spare_of(model: &Architecture, free: usize) -> Option<usize> {
    // The body and the head are separate sessions, so even a tied embedding is on the GPU twice.
    let embedding = 2 * model.vocabulary * model.hidden_size;
    free.checked_sub(model.weight_bytes(Precision::Bf16).saturating_add(embedding + GPU_WORKING_BYTES))
}

/// The bytes that each of the device's GPUs has left for KV caches once it holds the model; `None` for the CPU.
/// It fails if one has no room for the model.
pub fn gpu_cache_bytes(checkpoint: &Checkpoint, device: Device) -> Result<Option<usize>> {
    let spare = |gpu: Gpu| {
        let (model, free) = (&checkpoint.architecture, gpu.free_bytes()?);
        spare_of(model, free).with_context(|| {
            format!(
                "'{}' takes about {} in bf16 and {} more to work in, and GPU {} has {} free. A model is not divided \
                 among GPUs: load it with `transformers`, and pass it to `cotlake.capture` in Python",
                checkpoint.name,
                DecimalBytes(model.weight_bytes(Precision::Bf16) as u64),
                DecimalBytes(GPU_WORKING_BYTES as u64),
                gpu.0,
                DecimalBytes(free as u64)
            )
        })
    };
    Ok(device.gpus().map(spare).collect::<Result<Vec<_>>>()?.into_iter().min())
}

/// Fails if the converted weights would not fit in memory (on the CPU), or on the disk that holds `folder`.
pub fn require(checkpoint: &Checkpoint, setup: Setup, folder: &Path) -> Result<()> {
    let needed = checkpoint.architecture.weight_bytes(setup.precision) as u64;
    let size =
        format!("'{}' takes about {} in {}", checkpoint.name, DecimalBytes(needed), setup.precision.name());
    let memory = memory_limit().filter(|_| setup.device == Device::Cpu).unwrap_or(u64::MAX);
    ensure!(
        needed < memory,
        "{size}, and this machine has {} of memory; use --precision int4 ({}), or capture its states elsewhere for `cotlake import`",
        DecimalBytes(memory),
        DecimalBytes(checkpoint.architecture.weight_bytes(Precision::Int4) as u64)
    );
    // The file also holds the input embedding, unless that is the LM head too.
    let model = &checkpoint.architecture;
    let has_embedding = !model.tied || setup.precision.bits().is_some();
    let embedding = model.vocabulary * model.hidden_size * if model.is_bf16 { 2 } else { 4 };
    let needed = needed + if has_embedding { embedding as u64 } else { 0 };
    let free = fs4::available_space(folder).unwrap_or(u64::MAX);
    ensure!(
        needed < free,
        "{size}, and its file {}, but {} has {} free; free some space, or set COTLAKE_CACHE",
        DecimalBytes(needed),
        folder.display(),
        DecimalBytes(free)
    );
    Ok(())
}
