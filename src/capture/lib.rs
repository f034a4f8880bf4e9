//! Stage 1: reading inputs, running the model on them, and writing the results to a store's tables.

mod corpus;
mod dump;
mod generate;
mod grade;
mod import;
pub mod input;
mod job;
pub mod measure;
mod openai;

pub use corpus::chains::{Chain, chains, questions};
pub use corpus::options::InputOptions;
pub use corpus::preview::{Preview, Previewed};
pub use dump::dumper::Dumper;
pub use dump::layers::Layers;
pub use dump::settings::Settings;
pub use dump::trace::too_long;
pub use grade::{Regrading, finish_grading, regrade, regrade_for_pipeline, when_graded};
pub use import::Import;
pub use job::options::Job;
pub use job::workers::{cores, run_workers};
