//! The passes that find when a model has decided on its answer, and that check the finding.

mod copying;
mod interventions;
mod lens;
mod others;
mod quiz;
mod reply;
mod settings;
mod tokens;

pub use interventions::measure as intervene;
pub use lens::{folder as lens_folder, measure as lens};
pub use settings::{Interventions, Lens};
pub use tokens::{Sampled, sample_states};
