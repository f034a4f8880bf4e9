//! All that is trained, on `burn`.

mod batches;
mod ebrm;
mod examples;
mod gpt2;
mod lens;
mod optimiser;
mod origin;
mod probing;
mod schedule;
mod settings;
mod supervisor;
mod tensors;
mod trainer;

pub use ebrm::Ebrm;
pub use lens::Lens;
pub use probing::{Application, Critic, Probe};
pub use settings::Training;
pub use supervisor::train;
