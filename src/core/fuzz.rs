//! Seeded random number generators for the parsers' property tests.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

/// One seeded generator for each of `count` test cases. `COTLAKE_FUZZ=N` runs N times as many cases, of which
/// the first `count` are the default ones.
pub fn cases(count: u64) -> impl Iterator<Item = ChaCha8Rng> {
    let times = std::env::var("COTLAKE_FUZZ").map_or(1, |times| times.parse().unwrap());
    (0..count * times).map(ChaCha8Rng::seed_from_u64)
}
