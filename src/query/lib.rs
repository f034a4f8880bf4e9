//! Stage 2: SQL over a store, the methods that score its traces and steps, and the scores that are fitted.

mod derived;
pub mod engine;
mod features;
pub mod fit;
pub mod methods;

pub use derived::commitment::{Classified, classifier};
pub use features::{Features, Scores, StepScores};
