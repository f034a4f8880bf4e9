//! Finding the residual stream in a graph by its wiring, whatever its tensors are called.
//!
//! The stream is a chain of sums, each of a tensor and of something that was computed from that tensor.

use anyhow::{Context, Result, bail, ensure};

use super::interface::TOKENS;
use super::wiring::Wiring;
use crate::onnx::Graph;

/// Operators that change no value.
const NEUTRAL: [&str; 4] = ["Cast", "Identity", "Dropout", "Reshape"];
/// Those by which exporters shape the normed states for the head, or keep only the last token's.
const SHAPING: [&str; 6] = ["Identity", "Reshape", "Slice", "Gather", "Squeeze", "Unsqueeze"];
const ROUNDING: [&str; 3] = ["DynamicQuantizeLinear", "QuantizeLinear", "DequantizeLinear"];
/// A sum and a norm in one operator, the same norm alone, and the number of its weights. A further input is the sum's bias.
const FUSED: [(&str, &str, usize); 2] = [
    ("SkipSimplifiedLayerNormalization", "SimplifiedLayerNormalization", 1),
    ("SkipLayerNormalization", "LayerNormalization", 2),
];
/// Ends the name of a sum before its bias is added.
const UNBIASED: &str = ".plain";
/// An error lists so many tensors.
const CANDIDATES: usize = 12;

/// The names of tensors.
pub struct Stream {
    /// From the embedding's output to the last block's.
    pub layers: Vec<String>,
    /// The last after the final norm.
    pub normed: String,
    pub logits: String,
}

/// Replaces each fused sum and norm by the two apart, so that every sum has a name.
fn unfuse(graph: &mut Graph) {
    for node in std::mem::take(&mut graph.nodes) {
        let fused = FUSED
            .iter()
            .find(|fused| fused.0 == node.operator && node.inputs.len() > 2 && !node.outputs.is_empty());
        let Some(&(_, norm, weights)) = fused else {
            graph.nodes.push(node);
            continue;
        };
        let inputs: Vec<&str> = node.inputs.iter().map(String::as_str).collect();
        let sum = node
            .outputs
            .get(3)
            .filter(|name| !name.is_empty())
            .cloned()
            .unwrap_or(format!("{}.sum", node.outputs[0]));
        let mut terms = [inputs[0], inputs[1]].map(str::to_owned);
        if let Some(bias) = inputs.get(2 + weights).filter(|bias| !bias.is_empty()) {
            // Exporters differ in which of the two is the stream, so the bias goes with their sum.
            graph.node("Add", &[&terms[0], &terms[1]], &[&format!("{sum}{UNBIASED}")]);
            terms = [format!("{sum}{UNBIASED}"), (*bias).to_owned()];
        }
        graph.node("Add", &[&terms[0], &terms[1]], &[&sum]);
        let read: Vec<&str> =
            [sum.as_str()].into_iter().chain(inputs[2..].iter().take(weights).copied()).collect();
        graph.node(norm, &read, &[&node.outputs[0]]).attributes = node.attributes.clone();
    }
}

/// Finds the sums of the stream.
struct Tracer<'a> {
    wiring: Wiring<'a>,
    /// Whether the tokens' values reach each operator.
    live: Vec<bool>,
}

impl<'a> Tracer<'a> {
    fn is_live(&self, tensor: &str) -> bool {
        self.wiring.producer(tensor).is_some_and(|index| self.live[index])
    }

    /// A tensor before all that is neutral, and before a bias.
    fn origin(&self, tensor: &'a str) -> &'a str {
        let plain = self.wiring.before(tensor, &NEUTRAL);
        match self.wiring.producer(plain).map(|index| &self.wiring.nodes[index]) {
            Some(node)
                if node.operator == "Add" && node.inputs.len() == 2 && node.inputs[0].ends_with(UNBIASED) =>
            {
                &node.inputs[0]
            }
            _ => plain,
        }
    }

    /// If an operator is such a sum, its input from the stream.
    fn carried(&self, index: usize) -> Option<&'a str> {
        let node = &self.wiring.nodes[index];
        let ("Add", [a, b]) = (node.operator.as_str(), &node.inputs[..]) else { return None };
        let feeds = |stream: &'a str, branch: &str| {
            let source = self.wiring.producer(self.wiring.before(stream, &NEUTRAL));
            self.is_live(stream)
                && source.is_some_and(|source| {
                    source < index && self.wiring.sources(branch, source).contains(&source)
                })
        };
        [(a, b), (b, a)]
            .into_iter()
            .find(|(stream, branch)| feeds(stream, branch))
            .map(|(stream, _)| stream.as_str())
    }

    /// The stream after each sum, from before the first, by the last one's output.
    fn chain(&self, last: &'a str) -> Vec<&'a str> {
        let earlier = |tensor: &&'a str| self.carried(self.wiring.producer(self.origin(tensor))?);
        let mut chain: Vec<&str> = std::iter::successors(Some(last), earlier).take(self.live.len()).collect();
        chain.reverse();
        chain
    }

    /// The outputs of the operators that might be of the stream, for an error.
    fn candidates(&self) -> String {
        let nodes = self
            .wiring
            .nodes
            .iter()
            .zip(&self.live)
            .filter(|&(node, &live)| live && ["Add", "If", "Gather"].contains(&node.operator.as_str()));
        let names: Vec<&str> =
            nodes.filter_map(|(node, _)| node.outputs.first().map(String::as_str)).collect();
        let more = if names.len() > CANDIDATES { ", …" } else { "" };
        format!("{}{more}", names[..names.len().min(CANDIDATES)].join(", "))
    }
}

impl Stream {
    /// Finds the stream of so many blocks, and has the head read the normed states of all tokens directly.
    pub fn expose(graph: &mut Graph, blocks: usize) -> Result<Self> {
        let has_input = |name: &str| graph.inputs.iter().any(|input| input.name == name);
        ensure!(has_input(TOKENS), "it has no input {TOKENS}; export a whole causal language model");
        ensure!(
            !has_input("use_cache_branch"),
            "it merges two graphs in one; name decoder_model.onnx, or export with a current Optimum"
        );
        let logits =
            graph.outputs.iter().find(|output| output.name == "logits").map(|output| output.name.clone());
        let logits = logits.context("it has no output logits; export it for text generation")?;
        unfuse(graph);
        let wiring = Wiring::new(graph);
        let tracer = Tracer { live: wiring.reached_by(TOKENS), wiring };
        let (Tracer { wiring, .. }, mut feeding) =
            (&tracer, Vec::from_iter(tracer.wiring.sources(&logits, 0)));
        feeding.sort_unstable();
        let is_product = |&&index: &&usize| {
            let node = &wiring.nodes[index];
            (node.operator.contains("MatMul") || node.operator == "Gemm")
                && node.inputs.first().is_some_and(|input| tracer.is_live(input))
        };
        let product = feeding
            .iter()
            .rfind(is_product)
            .map(|&index| wiring.before(&wiring.nodes[index].inputs[0], &ROUNDING));
        let sum = feeding
            .iter()
            .rfind(|&&index| tracer.carried(index).is_some())
            .and_then(|&index| wiring.nodes[index].outputs.first());
        // With a fused bias, the stream goes on only after that.
        let sum = sum.map(|sum| {
            wiring
                .producer(sum.trim_end_matches(UNBIASED))
                .map_or(sum, |index| &wiring.nodes[index].outputs[0])
        });
        let chain = sum.map_or(Vec::new(), |sum| tracer.chain(sum));
        // A block has two sums, or one if its attention and its feed-forward part run side by side.
        let (Some(read), Some(each)) =
            (product, [2, 1].into_iter().find(|each| chain.len() == each * blocks + 1))
        else {
            bail!(
                "its residual stream was not found: {} sums are in a chain, and {blocks} blocks need {}; \
                 capture its states elsewhere for `cotlake import`. The candidates were: {}",
                chain.len().saturating_sub(1),
                2 * blocks,
                tracer.candidates()
            );
        };
        let (read, normed) = (read.to_owned(), wiring.before(read, &SHAPING).to_owned());
        let layers = chain.into_iter().step_by(each).map(str::to_owned).collect();
        for input in graph.nodes.iter_mut().flat_map(|node| &mut node.inputs).filter(|input| **input == read)
        {
            input.clone_from(&normed);
        }
        Ok(Self { layers, normed, logits })
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use rand::RngExt;
    use rand::seq::IndexedRandom;

    use super::*;
    use crate::onnx::Model;

    #[test]
    fn a_miswired_graph_is_refused_or_gives_a_tap_for_each_layer() {
        let graphs = ["genai", "genai-int4", "optimum", "optimum-dynamic", "optimum-no-cache"].map(|name| {
            let file = format!("{}/../../tests/data/exports/{name}/model.onnx", env!("CARGO_MANIFEST_DIR"));
            Model::decode(&std::fs::read(file).unwrap()[..]).unwrap().graph.unwrap()
        });
        let mut outcomes = [0; 2];
        for mut random in cotlake_core::fuzz::cases(300) {
            let mut graph = graphs.choose(&mut random).unwrap().clone();
            for _ in 0..random.random_range(1..8) {
                let [a, b] = [(); 2].map(|()| random.random_range(0..graph.nodes.len()));
                let (other, node) = (graph.nodes[b].clone(), &mut graph.nodes[a]);
                match random.random_range(0..7) {
                    0 => node.inputs.clear(),
                    1 => node.outputs.clear(),
                    2 => node.operator = other.operator,
                    3 => node.outputs = other.outputs,
                    4 => drop(node.inputs.splice(..node.inputs.len().min(1), other.outputs)),
                    5 => graph.nodes.swap(a, b),
                    _ => drop(graph.nodes.remove(a)),
                }
            }
            let found = Stream::expose(&mut graph, 2);
            outcomes[usize::from(found.is_ok())] += 1;
            if let Ok(Stream { layers, .. }) = found {
                let wiring = Wiring::new(&graph);
                assert!(
                    layers.len() == 3 && layers.iter().all(|tap| wiring.producer(tap).is_some()),
                    "{layers:?}"
                );
                assert!(layers[0] != layers[1] && layers[1] != layers[2], "{layers:?}");
            }
        }
        assert!(outcomes.iter().all(|&count| count > 10), "{outcomes:?}");
    }
}
