//! Calling the body graph that has cotlake's operators. One call takes any new tokens of any sequences.

use anyhow::{Context as _, Result};
use ort::session::Session;
use ort::value::{DynValue, Tensor};

use super::operators::{Context, lock};
use super::span::Span;
use crate::kernels::Pages;
use crate::{Architecture, graph};

/// Runs the spans, whose tokens are one row of the graph's inputs. `inputs` holds any patches, and `is_long`
/// says for each slot whether LongRoPE takes it as long.
pub fn forward(
    body: &mut Session,
    context: &Context,
    model: &Architecture,
    slots: &mut [Pages],
    is_long: &[bool],
    spans: &[Span],
    mut inputs: Vec<(String, DynValue)>,
) -> Result<Tensor<f32>> {
    let tokens = Vec::from_iter(spans.iter().flat_map(|span| span.tokens).map(|&token| i64::from(token)));
    let shape = [1, tokens.len()];
    inputs.push((graph::TOKENS.into(), Tensor::from_array((shape, tokens))?.into()));
    let positions = spans.iter().flat_map(|span| {
        (slots[span.slot].length()..).take(span.tokens.len()).map(|position| (position, is_long[span.slot]))
    });
    let (spec, head_dim) = (model.spec()?, model.padded_head_dim());
    for (index, rope) in spec.ropes().iter().enumerate() {
        let table = ([shape[1], head_dim], rope.table(head_dim / 2, positions.clone()));
        inputs.push((graph::rotation_name(index), Tensor::from_array(table)?.into()));
    }
    if graph::takes_positions(model, true) {
        let positions = Vec::from_iter(positions.map(|(position, _)| position as i64));
        inputs.push((graph::POSITIONS.into(), Tensor::from_array((shape, positions))?.into()));
    }
    let lend = |span: &Span| {
        let mut pages = std::mem::take(&mut slots[span.slot]);
        pages.grow(&context.layout, span.tokens.len());
        (pages, span.tokens.len())
    };
    *lock(&context.sequences) = spans.iter().map(lend).collect();
    let outputs = body.run(inputs);
    for (span, (pages, _)) in spans.iter().zip(lock(&context.sequences).drain(..)) {
        slots[span.slot] = pages;
    }
    Ok(outputs?.remove(graph::STATES).context("it gave no states")?.downcast()?)
}
