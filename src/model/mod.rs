//! Finding a model, turning it into ONNX graphs and running those.

mod architecture;
mod checkpoint;
mod convert;
mod graph;
mod hub;
mod kv_cache;
mod library;
mod network;
mod onnx;
mod sampling;
mod tokenizer;
mod weights;

pub use architecture::Architecture;
pub use checkpoint::Checkpoint;
pub use kv_cache::KvCache;
pub use network::Network;
pub use sampling::Sampling;
pub use tokenizer::{Tokenizer, Transcript};
