//! Methods, each one SQL file, and the features that they add to a store.

mod catalogue;
mod features;
mod method;

pub use catalogue::{Choice, DEFAULT_GAMMA, REFERENCE, VOTING};
pub use features::{Features, Scores};
pub use method::{Method, parameter};
