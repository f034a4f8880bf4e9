//! Finding the residual stream in an ONNX graph from its structure, whatever its tensors are named.
//!
//! The stream is a chain of residual additions `x + f(x)`: each `Add` sums a tensor and a branch computed
//! from it.

use anyhow::{Context, Result, bail, ensure};

use super::interface::TOKENS;
use super::wiring::Wiring;
use crate::onnx::Graph;

/// Operators that change no value.
const NEUTRAL: [&str; 4] = ["Cast", "Identity", "Dropout", "Reshape"];
/// Operators with which exporters reshape the normed states for the LM head, or keep only the last token's.
const SHAPING: [&str; 6] = ["Identity", "Reshape", "Slice", "Gather", "Squeeze", "Unsqueeze"];
const ROUNDING: [&str; 3] = ["DynamicQuantizeLinear", "QuantizeLinear", "DequantizeLinear"];
/// Each operator that fuses a residual addition with a norm, the plain norm that replaces it, and that norm's
/// number of weights. An input after the weights is a bias that is added to the sum.
const FUSED: [(&str, &str, usize); 2] = [
    ("SkipSimplifiedLayerNormalization", "SimplifiedLayerNormalization", 1),
    ("SkipLayerNormalization", "LayerNormalization", 2),
];
/// The suffix of the tensor that holds an unfused residual sum before its bias is added.
const UNBIASED: &str = ".plain";
/// The most candidate tensors that the error lists when the stream is not found.
const CANDIDATES: usize = 12;

/// The names of the tensors that hold a graph's residual stream and its logits.
pub struct Stream {
    /// The residual stream at each layer, from the embedding's output to the last block's.
    pub layers: Vec<String>,
    /// The last layer's hidden states after the final norm.
    pub normed: String,
    pub logits: String,
}

/// Splits each fused add-and-norm operator in two, so that every residual sum is a named tensor.
fn unfuse(graph: &mut Graph) {
    for node in std::mem::take(&mut graph.nodes) {
        let is_complete = node.inputs.len() > 2 && !node.outputs.is_empty();
        let fused = FUSED.iter().find(|fused| fused.0 == node.operator && is_complete);
        let Some(&(_, norm, weights)) = fused else {
            graph.nodes.push(node);
            continue;
        };
        let inputs: Vec<&str> = node.inputs.iter().map(String::as_str).collect();
        let named_sum = node.outputs.get(3).filter(|name| !name.is_empty());
        let sum = named_sum.cloned().unwrap_or(format!("{}.sum", node.outputs[0]));
        let mut terms = [inputs[0], inputs[1]].map(str::to_owned);
        if let Some(bias) = inputs.get(2 + weights).filter(|bias| !bias.is_empty()) {
            // Exporters differ in which input is the residual stream, so the bias is added to their sum.
            graph.node("Add", &[&terms[0], &terms[1]], &[&format!("{sum}{UNBIASED}")]);
            terms = [format!("{sum}{UNBIASED}"), (*bias).to_owned()];
        }
        graph.node("Add", &[&terms[0], &terms[1]], &[&sum]);
        let read: Vec<&str> =
            [sum.as_str()].into_iter().chain(inputs[2..].iter().take(weights).copied()).collect();
        graph.node(norm, &read, &[&node.outputs[0]]).attributes = node.attributes.clone();
    }
}

/// Finds the residual additions of a graph.
struct Tracer<'a> {
    wiring: Wiring<'a>,
    /// For each node, whether its output depends on the token ids' values, and not only on their shape.
    live: Vec<bool>,
}

impl<'a> Tracer<'a> {
    fn is_live(&self, tensor: &str) -> bool {
        self.wiring.producer(tensor).is_some_and(|index| self.live[index])
    }

    /// Follows a tensor back through `NEUTRAL` operators, and through a bias addition that `unfuse` made.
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

    /// If node `index` is a residual addition `x + f(x)`, returns the name of `x`.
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
        let (stream, _) = [(a, b), (b, a)].into_iter().find(|(stream, branch)| feeds(stream, branch))?;
        Some(stream.as_str())
    }

    /// Walks back from `last`, the final residual sum. Returns the stream before the first addition and after
    /// each addition, in that order.
    fn chain(&self, last: &'a str) -> Vec<&'a str> {
        let earlier = |tensor: &&'a str| self.carried(self.wiring.producer(self.origin(tensor))?);
        let mut chain: Vec<&str> = std::iter::successors(Some(last), earlier).take(self.live.len()).collect();
        chain.reverse();
        chain
    }

    /// Lists tensors that might belong to the residual stream, for an error message.
    fn candidates(&self) -> String {
        let live = self.wiring.nodes.iter().zip(&self.live).filter(|&(_, &live)| live);
        let nodes = live.filter(|(node, _)| ["Add", "If", "Gather"].contains(&node.operator.as_str()));
        let names: Vec<&str> =
            nodes.filter_map(|(node, _)| node.outputs.first().map(String::as_str)).collect();
        let more = if names.len() > CANDIDATES { ", …" } else { "" };
        format!("{}{more}", names[..names.len().min(CANDIDATES)].join(", "))
    }
}

impl Stream {
    /// Finds the residual stream of a model with `blocks` layers, and rewires the LM head to read the normed
    /// states of all tokens directly.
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
        let head = feeding.iter().rfind(is_product);
        let product = head.map(|&index| wiring.before(&wiring.nodes[index].inputs[0], &ROUNDING));
        let last_addition = feeding.iter().rfind(|&&index| tracer.carried(index).is_some());
        let sum = last_addition.and_then(|&index| wiring.nodes[index].outputs.first());
        // If the last sum had a fused bias, the stream continues from the `Add` of that bias.
        let sum = sum.map(|sum| {
            let biased = wiring.producer(sum.trim_end_matches(UNBIASED));
            biased.map_or(sum, |index| &wiring.nodes[index].outputs[0])
        });
        let chain = sum.map_or(Vec::new(), |sum| tracer.chain(sum));
        // A block has two residual additions, or one if its attention and its MLP run in parallel.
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
                assert_eq!(layers.len(), 3, "{layers:?}");
                assert!(layers.iter().all(|tap| wiring.producer(tap).is_some()), "{layers:?}");
                assert!(layers[0] != layers[1] && layers[1] != layers[2], "{layers:?}");
            }
        }
        assert!(outcomes.iter().all(|&count| count > 10), "{outcomes:?}");
    }
}
