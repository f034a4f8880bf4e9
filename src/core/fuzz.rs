//! What the parsers' property tests share.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

/// A seeded generator for each case. `COTLAKE_FUZZ=N` gives N times as many, which begin with the same.
pub fn cases(count: u64) -> impl Iterator<Item = ChaCha8Rng> {
    let times = std::env::var("COTLAKE_FUZZ").map_or(1, |times| times.parse().unwrap());
    (0..count * times).map(ChaCha8Rng::seed_from_u64)
}
