//! Stable hashes. Ids, orders, folds and seeds in every store depend on these staying as they are.

use std::fs::File;
use std::io;
use std::path::Path;

use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed, xxh3_128};

/// The XXH3 hash of a text.
pub fn of_text(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

/// Derives a new hash from `hash` and `salt`, which is statistically independent of both.
pub fn mix(hash: u64, salt: u64) -> u64 {
    xxh3_64_with_seed(&hash.to_le_bytes(), salt)
}

/// Maps a hash to a uniformly distributed number in [0, 1).
pub fn uniform(hash: u64) -> f64 {
    (hash >> 11) as f64 / (1u64 << 53) as f64
}

/// The 128-bit XXH3 hash of some bytes, in hexadecimal.
pub fn fingerprint(bytes: impl AsRef<[u8]>) -> String {
    format!("{:032x}", xxh3_128(bytes.as_ref()))
}

/// Computes the [`fingerprint`] of all the bytes that are written to it.
#[derive(Default)]
pub struct Fingerprinter(Xxh3);

impl Fingerprinter {
    /// Hashes the JSON serialisation of `value`.
    pub fn add(&mut self, value: &impl serde::Serialize) -> serde_json::Result<()> {
        serde_json::to_vec(value).map(|bytes| self.0.update(&bytes))
    }

    /// The fingerprint so far.
    pub fn finish(&self) -> String {
        format!("{:032x}", self.0.digest128())
    }
}

impl io::Write for Fingerprinter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The [`fingerprint`] of a file's contents.
pub fn of_file(path: &Path) -> io::Result<String> {
    let mut hasher = Fingerprinter::default();
    io::copy(&mut io::BufReader::with_capacity(1 << 18, File::open(path)?), &mut hasher)?;
    Ok(hasher.finish())
}
