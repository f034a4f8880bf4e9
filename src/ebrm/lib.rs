//! EBRM (arXiv 2603.28248): reasoning as the minimisation of an energy over latent trajectories.

mod contrast;
mod diagnostics;
mod execute;
mod flags;
mod job;
mod network;
mod page;
mod planner;
mod puzzles;
mod runs;
mod settings;
mod table;
mod training;
mod trial;

pub use diagnostics::Diagnostic;
pub use flags::Ebrm;
pub use page::add_to_page;
pub use table::table;
