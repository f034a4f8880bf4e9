//! The source of randomness of the built-in tasks.

use rand::rngs::ChaCha8Rng;

/// The random number generator of all built-in tasks. Its output is the same in every release.
pub type Random = ChaCha8Rng;
