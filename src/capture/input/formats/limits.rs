//! Limits on how much of a file is held in memory at once.

/// The most bytes in one row.
pub const MAX_ROW_BYTES: u64 = 64 << 20;

/// The number of bytes at the start of a file from which its format is detected.
pub const SAMPLE_BYTES: u64 = 1 << 18;

pub fn too_long() -> String {
    format!("a row is longer than the limit of {} MiB; put one record on each line", MAX_ROW_BYTES >> 20)
}
