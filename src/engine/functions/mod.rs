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

/// How each function is called, and what it gives.
pub const FUNCTIONS: [[&str; 2]; 18] = [
    ["norm(v)", "A vector's Euclidean length"],
    ["dot(a, b)", "The dot product"],
    ["distance(a, b)", "The Euclidean distance"],
    ["cosine(a, b)", "The cosine of the angle between two vectors"],
    ["angle(a, b)", "That angle, in radians"],
    ["vector_mean(v [, weight])", "A group's element-wise mean"],
    [
        "path_momentum(layer, v)",
        "Of the path through a group's vectors in the order of layer: its length over its chord",
    ],
    ["path_curvature(layer, v)", "The summed second differences of that path, over its chord"],
    ["path_chord(layer, v)", "The distance from that path's first point to its last"],
    ["path_coe_r(layer, v)", "Chain-of-Embedding's real score of that path"],
    ["path_coe_c(layer, v)", "Chain-of-Embedding's complex score of that path"],
    ["gram(position, v)", "A group's centred Gram matrix, of up to 4,096 vectors"],
    ["cka(a, b)", "The alignment of two results of gram"],
    ["operation(text)", "The arithmetic of a step"],
    ["auroc(score, positive)", "A group's chance that a positive outranks a negative, a tie counting half"],
    ["aupr(score, positive)", "A group's average precision"],
    ["fpr95(score, positive)", "A group's false-positive rate at 95% recall"],
    [
        "prr(score, positive)",
        "A group's prediction rejection ratio: 0 for a random order, 1 for a perfect one",
    ],
];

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
