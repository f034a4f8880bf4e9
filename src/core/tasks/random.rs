//! The source of randomness of the built-in tasks.

use rand::rngs::ChaCha8Rng;

/// The generator of all built-in tasks. Its stream is the same in every release.
pub type Random = ChaCha8Rng;
