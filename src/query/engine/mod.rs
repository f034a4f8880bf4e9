//! DataFusion over a store's committed files, with cotlake's SQL functions.

mod catalog;
mod cluster;
mod copy;
mod direct;
mod functions;
mod listing;
mod object_stores;
mod runtime;
mod session;
mod statement;
mod tables;
mod vectors;

pub use catalog::Catalog;
pub use cluster::{Address, Cluster};
pub use functions::{names as function_names, register as register_functions, text_map, unpack};
pub use object_stores::environment;
pub use runtime::{Engine, Resources, size, threads};
pub use session::{Parameters, Session};
pub use statement::{Query, plain};
pub(crate) use vectors::{Vector, Vectors};
