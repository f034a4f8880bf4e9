//! Refusing a model that cannot fit, before it is fetched and converted.

use std::path::Path;

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;

use super::{Checkpoint, Device, Precision, Setup};

/// About the bytes of a model's matrices in a precision, with their scales.
fn matrix_bytes(checkpoint: &Checkpoint, precision: Precision) -> u64 {
    let bits = precision.bits().map_or(if precision == Precision::Bf16 { 16 } else { 32 }, |bits| bits + 1);
    (checkpoint.architecture.weight_bytes() / 32 * bits) as u64
}

/// The machine's memory with its swap space, where the system says so in a file.
fn memory() -> Option<u64> {
    let facts = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |name: &str| {
        facts.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    Some((kibibytes("MemTotal:")? + kibibytes("SwapTotal:").unwrap_or(0)) << 10)
}

/// Refuses weights that are more than the machine's memory, or than there is room for in `folder`.
pub fn require(checkpoint: &Checkpoint, setup: Setup, folder: &Path) -> Result<()> {
    let needed = matrix_bytes(checkpoint, setup.precision);
    let size =
        format!("'{}' takes about {} in {}", checkpoint.name, DecimalBytes(needed), setup.precision.name());
    let memory = memory().filter(|_| setup.device == Device::Cpu).unwrap_or(u64::MAX);
    ensure!(
        needed < memory,
        "{size}, and this machine has {} of memory; use --precision int4 ({}), or capture its states elsewhere for `cotlake import`",
        DecimalBytes(memory),
        DecimalBytes(matrix_bytes(checkpoint, Precision::Int4))
    );
    let free = fs4::available_space(folder).unwrap_or(u64::MAX);
    ensure!(
        needed < free,
        "{size}, and {} has {} free; free some space, or set COTLAKE_CACHE",
        folder.display(),
        DecimalBytes(free)
    );
    Ok(())
}
