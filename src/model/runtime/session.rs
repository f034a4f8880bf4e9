//! Starting an ONNX Runtime session for a graph in memory.

use std::path::Path;

use anyhow::{Result, anyhow};
use ort::environment::Environment;
use ort::ep::cuda::AttentionBackend;
use ort::session::Session;
use ort::session::builder::SessionBuilder;

use crate::Device;

/// The environment variable that a program should set to 1 before it starts any thread. It concerns only ONNX
/// exports: on a CPU, ONNX Runtime's plain attention takes up to 40% less time than its flash attention, and
/// only this variable selects it.
pub const PLAIN_ATTENTION: &str = "ORT_GQA_DISABLE_FLASH_ATTENTION";

/// The settings of a session whose graph has its external data in `folder`.
pub fn builder(
    environment: &Environment,
    folder: &Path,
    device: Device,
    threads: usize,
) -> Result<SessionBuilder> {
    let on_cpu = || -> ort::Result<SessionBuilder> {
        Ok(Session::builder(environment)?
            .with_intra_threads(threads)?
            // Shapes change with every call, so a memory plan for one shape would only waste memory.
            .with_memory_pattern(false)?
            // Idle threads must not spin: between calls the other graph and the caller need the cores.
            .with_config_entry("session.force_spinning_stop", "1")?
            .with_config_entry(
                "session.model_external_initializers_file_folder_path",
                folder.to_string_lossy(),
            )?)
    };
    let builder = on_cpu()?;
    let Some(gpu) = device.gpus().next() else { return Ok(builder) };
    // The weights bypass the arena, which grows by doubling and so could take twice their size.
    let builder = builder
        .with_config_entry("session.use_device_allocator_for_initializers", "1")
        .map_err(ort::Error::<()>::from)?;
    // Left to itself, ONNX Runtime prefers cuDNN's attention on newer GPUs. That builds and keeps a graph for each
    // new shape, and the lengths of our calls vary.
    let attention =
        AttentionBackend::FLASH_ATTENTION | AttentionBackend::EFFICIENT_ATTENTION | AttentionBackend::MATH;
    // Without `error_on_failure` and `with_disable_cpu_fallback`, ONNX Runtime would silently run some or all
    // of the graph on the CPU.
    let provider = ort::ep::CUDA::default()
        .with_device_id(gpu.0)
        .with_attention_backend(attention)
        .build()
        .error_on_failure();
    builder.with_execution_providers([provider]).and_then(SessionBuilder::with_disable_cpu_fallback).map_err(|error| {
        anyhow!("cannot start CUDA; it needs CUDA 13 with cuBLAS and cuRAND on the library path, and --device cuda for all of a command: {error}")
    })
}
