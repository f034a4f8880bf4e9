//! Refusing a model that cannot fit, before it is fetched and converted.

use std::path::Path;

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;
use sysinfo::{ProcessesToUpdate, System};

use crate::{Checkpoint, Device, Precision, Setup};

/// The memory and swap space that this process may use: the machine's, or less under a cgroup's limit.
fn memory() -> Option<u64> {
    let (mut system, pid) = (System::new(), sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    system.refresh_processes(ProcessesToUpdate::Some(&[pid]), false);
    let cgroup = system.process(pid)?.cgroup_limits();
    Some(cgroup.map_or(system.total_memory(), |limits| limits.total_memory) + system.total_swap())
}

/// Fails if the converted weights would not fit in memory (on the CPU), or on the disk that holds `folder`.
pub fn require(checkpoint: &Checkpoint, setup: Setup, folder: &Path) -> Result<()> {
    let needed = checkpoint.architecture.weight_bytes(setup.precision) as u64;
    let size =
        format!("'{}' takes about {} in {}", checkpoint.name, DecimalBytes(needed), setup.precision.name());
    let memory = memory().filter(|_| setup.device == Device::Cpu).unwrap_or(u64::MAX);
    ensure!(
        needed < memory,
        "{size}, and this machine has {} of memory; use --precision int4 ({}), or capture its states elsewhere for `cotlake import`",
        DecimalBytes(memory),
        DecimalBytes(checkpoint.architecture.weight_bytes(Precision::Int4) as u64)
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
