//! cotlake's SQL functions, for methods and users' queries alike. An undefined result is NULL.

mod declaration;
mod geometry;
mod metrics;
mod operation;
mod path;
#[cfg(test)]
mod tests;
mod unpack;
mod vector_mean;

use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::prelude::SessionContext;

pub use unpack::unpack;

fn scalars() -> impl Iterator<Item = ScalarUDF> {
    geometry::all().chain([operation::function()])
}

fn aggregates() -> impl Iterator<Item = AggregateUDF> {
    [vector_mean::function()].into_iter().chain(path::all()).chain(metrics::all())
}

/// Adds every function to a session.
pub fn register(context: &SessionContext) {
    scalars().for_each(|function| context.register_udf(function));
    aggregates().for_each(|function| context.register_udaf(function));
}

/// The names of cotlake's own functions, with related ones together.
pub fn names() -> impl Iterator<Item = String> {
    scalars().map(|own| own.name().to_owned()).chain(aggregates().map(|own| own.name().to_owned()))
}
