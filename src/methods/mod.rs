//! Methods, most of them one SQL file, and the features that they add to a store.

mod added;
mod advantages;
mod catalogue;
mod commitment;
mod depot;
mod diagnostics;
mod energies;
mod features;
mod labels;
mod matrix;
mod method;
mod trained;
mod values;

pub use added::load as added_methods;
pub use catalogue::{Choice, DEFAULT_GAMMA, IMPORTANCE_LABELS, REFERENCE, STEP_CONTROLS, VOTING};
pub use commitment::{Classified, classifier};
pub use depot::Depot;
pub use diagnostics::Diagnostic;
pub use features::{Features, Scores, StepScores};
pub use labels::{Labels, Provenance};
pub use matrix::{Matrix, Span};
pub use method::{Importance, Method, parameter};
