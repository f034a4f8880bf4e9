//! The LM head's graph, with the nodes that reduce its logits.

use anyhow::Result;
use cotlake_core::math::logits::{Summary, TEMPERATURE};

use super::builder::Builder;
use super::names::{DIGESTS, HEAT, LOGITS, PICKED, STATES, SUMMARIES, TOKENS, Variant};
use crate::Architecture;
use crate::arch::LogitTransform;
use crate::digest::Digest;
use crate::onnx::{COTLAKE, Element};
use crate::weights_file::Converted;

impl Builder<'_> {
    fn exp(&mut self, input: &str) -> String {
        let output = format!("{input}.exp");
        self.graph.node("Exp", &[input], &[&output]);
        output
    }

    /// Adds the output of each row's [`Digest`], in the order in which [`Digest::from_values`] reads it.
    fn digests(&mut self) {
        let candidates = Digest::candidates_of(self.model.vocabulary);
        self.graph.input(TOKENS, Element::Int64, "scored 1");
        self.graph.input(HEAT, Element::Float, "1");
        for (name, value) in [("candidates", candidates as i64), ("first", 0), ("columns", 1)] {
            self.graph.integers(name, &[value]);
        }
        self.graph.node("TopK", &[LOGITS, "candidates"], &["top.logits", "top.indices"]);
        self.graph.cast("top.indices", Element::Float, "top.ids");
        self.graph.node("Gather", &["top.logits", "first"], &["largest"]).int("axis", 1);
        self.graph.node("GatherElements", &[LOGITS, TOKENS], &["given"]).int("axis", 1);

        let shifted = self.combine("Sub", LOGITS, "largest", "shifted".into());
        let weights = self.exp(&shifted);
        let weighted = self.combine("Mul", &shifted, &weights, "weighted".into());
        self.times(&shifted, TEMPERATURE.recip(), "cooled");
        let heated = self.combine("Mul", &shifted, HEAT, "heated".into());
        let terms = [weights, weighted, self.exp("cooled"), shifted, self.exp(&heated)];
        let sums = terms.map(|terms| self.combine("ReduceSum", &terms, "columns", format!("{terms}.sum")));

        let parts = Vec::from_iter(sums.iter().map(String::as_str).chain(["given", "top.logits", "top.ids"]));
        self.graph.node("Concat", &parts, &[DIGESTS]).int("axis", 1);
        self.graph.output(DIGESTS, Element::Float, "");
    }
}

/// Builds the head graph, as the bytes of an ONNX file. The head applies the final norm if the body does not.
pub fn head(model: &Architecture, weights: &Converted, variant: Variant) -> Result<Vec<u8>> {
    let mut builder = Builder::new(model, weights)?;
    let mut states = builder.float_input(STATES, &format!("rows {}", model.hidden_size));
    if !builder.is_packed {
        builder.graph.input(PICKED, Element::Int64, "scored");
        states = builder.combine("Gather", &states, PICKED, "picked.states".into());
    }
    let normed = if variant.is_normed() { states } else { builder.norm(&states, "final_norm") };
    let LogitTransform { scale, cap } = builder.spec.logits;
    let products = if scale == 1.0 && cap.is_none() { LOGITS } else { "products" };
    builder.graph.output(LOGITS, Element::Float, &format!("logit_rows {}", model.vocabulary));
    builder.widened(products, |builder, name| {
        builder.linear_into(&normed, "head", model.vocabulary, name);
    });
    if let Some(cap) = cap {
        builder.times(products, scale / cap, "uncapped");
        builder.graph.node("Tanh", &["uncapped"], &["capped"]);
        builder.times("capped", cap, LOGITS);
    } else if scale != 1.0 {
        builder.times(products, scale, LOGITS);
    }
    if builder.is_packed {
        builder.graph.input(TOKENS, Element::Int64, "scored");
        builder.graph.output(SUMMARIES, Element::Float, &format!("scored {}", Summary::VALUES));
        let node = builder.graph.node("Summarise", &[LOGITS, TOKENS], &[SUMMARIES]);
        node.domain(COTLAKE).int("width", Summary::VALUES as i64);
    } else {
        builder.digests();
    }
    Ok(builder.graph.into_file("head"))
}
