//! Stage 1: the passes that fill a store's tables.

mod anatomy;
mod chains;
mod corpus;
mod crew;
mod dump;
mod estimate;
mod generator;
mod geometry;
mod grade;
mod import;
mod layers;
pub mod measure;
mod migration;
mod plan;
mod preview;
mod progress;
mod prompts;
mod reader;
mod reduce;
mod replay;
mod settings;
mod share;
mod sink;
mod spool;
mod survey;
mod trace;

pub use chains::{Chain, chains, questions};
pub use crew::{cores, side_by_side};
pub use dump::Dumper;
pub use grade::{Regrading, finish_grading, regrade, regrade_for_pipeline, when_graded};
pub use import::Import;
pub use layers::Layers;
pub use preview::{Preview, Previewed};
pub use settings::{Job, Reading, Settings};
pub use trace::too_long;
