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
mod patch;
mod sampling;
mod sequence;
mod tokenizer;
mod tuned_lens;
mod weights;

pub use architecture::{Activation, Architecture, Family};
pub use card::{Card, Objective};
pub use checkpoint::Checkpoint;
pub use convert::Unembedding;
pub use graph::Variant;
pub use kv_cache::KvCache;
pub use network::Network;
pub use patch::{Edit, Patch};
pub use sampling::Sampling;
pub use sequence::Sequence;
pub use tokenizer::{Tokenizer, Transcript};
pub use tuned_lens::{LensCard, TunedLens};
pub use weights::Weights;
