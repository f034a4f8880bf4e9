//! Stable hashes. Ids, orders, folds and seeds in every store depend on these staying as they are.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

/// The XXH3 hash of a text.
pub fn of_text(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

/// A new hash from a hash and a number, independent of both.
pub fn mix(hash: u64, salt: u64) -> u64 {
    xxh3_64_with_seed(&hash.to_le_bytes(), salt)
}

/// A hash as a number in [0, 1).
pub fn uniform(hash: u64) -> f64 {
    (hash >> 11) as f64 / (1u64 << 53) as f64
}

/// The 128-bit XXH3 hash of some bytes, in hexadecimal.
pub fn fingerprint(bytes: impl AsRef<[u8]>) -> String {
    format!("{:032x}", xxh3_128(bytes.as_ref()))
}

/// The [`fingerprint`] of a file's contents.
pub fn of_file(path: &std::path::Path) -> std::io::Result<String> {
    use std::io::Read;
    let mut file = std::fs::File::open(path)?;
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    let mut block = vec![0; 1 << 18];
    loop {
        match file.read(&mut block)? {
            0 => return Ok(format!("{:032x}", hasher.digest128())),
            read => hasher.update(&block[..read]),
        }
    }
}
