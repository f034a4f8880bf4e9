//! The SQL functions that methods and users share. What is undefined is NULL.

mod geometry;
mod metrics;
mod operation;
mod path;
#[cfg(test)]
mod tests;
mod unpack;
mod vector_mean;

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::prelude::SessionContext;

pub use unpack::unpack;

/// Adds every function to a session.
pub fn register(context: &SessionContext) {
    geometry::all().chain([operation::function()]).for_each(|function| context.register_udf(function));
    let aggregates = path::all().chain(metrics::all()).chain([vector_mean::function()]);
    aggregates.for_each(|function| context.register_udaf(function));
}

/// DataFusion leaves DISTINCT to the function, and one that ignored it would be silently wrong.
fn refuse_distinct(function: &str, arguments: &AccumulatorArgs) -> Result<()> {
    if arguments.is_distinct { plan_err!("{function} does not take DISTINCT") } else { Ok(()) }
}
