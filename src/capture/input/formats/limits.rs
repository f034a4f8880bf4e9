//! How much of a file is held at once.

/// The most bytes in one row.
pub const MAX_ROW_BYTES: u64 = 64 << 20;

/// How much of a file's start is looked at to tell its format.
pub const SAMPLE_BYTES: u64 = 1 << 18;

pub fn too_long() -> String {
    format!("a row is longer than the limit of {} MiB; put one record on each line", MAX_ROW_BYTES >> 20)
}
