//! Methods, each one SQL file, and the features that they add to a store.

mod catalogue;
mod features;
mod method;
mod values;

pub use catalogue::{Choice, DEFAULT_GAMMA, REFERENCE, STEP_CONTROLS, VOTING};
pub use features::{Features, Scores, StepScores};
pub use method::{Method, parameter};
pub use values::DEFAULT_RUN;
