//! The passes that find when a model has decided on its answer, and that check the finding.

mod answer_query;
mod answer_tokens;
mod donors;
mod interventions;
mod lens;
mod lens_sample;
mod patchscopes;
mod settings;

pub use interventions::measure as intervene;
pub use lens::{folder as lens_folder, measure as lens};
pub use lens_sample::{Sampled, sample_states};
pub use settings::{Interventions, Lens};
