//! An input as a data set: checked in full, graded, and split into segments and steps, all without a model.

pub mod chains;
pub mod load;
pub mod options;
pub mod preview;
pub mod replay;
pub mod rows;
pub mod segmentation;
pub mod survey;

pub use chains::{Chain, chains, questions};
pub use load::Responses;
pub use options::InputOptions;
pub use preview::{Preview, Previewed};
pub use rows::{Corpus, Entry};
pub use segmentation::Ends;
pub use survey::Disagreements;
