//! Finding a model, turning it into ONNX graphs and running those.

mod architecture;
mod card;
mod checkpoint;
mod convert;
mod graph;
mod hub;
mod kv_cache;
mod library;
mod network;
mod onnx;
mod sampling;
mod sequence;
mod tokenizer;
mod weights;

pub use architecture::{Activation, Architecture, Family};
pub use card::{Card, Objective};
pub use checkpoint::Checkpoint;
pub use kv_cache::KvCache;
pub use network::Network;
pub use sampling::Sampling;
pub use sequence::Sequence;
pub use tokenizer::{Tokenizer, Transcript};
pub use weights::Weights;
