//! Which operators of a graph feed which.

use std::collections::{HashMap, HashSet};

use crate::onnx::{Graph, Node};

/// A graph's operators, which ONNX keeps in an order in which they can run.
pub struct Wiring<'a> {
    pub nodes: &'a [Node],
    reads: Vec<Vec<String>>,
    producers: HashMap<&'a str, usize>,
}

impl<'a> Wiring<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let outputs = |(index, node): (usize, &'a Node)| {
            node.outputs.iter().map(move |output| (output.as_str(), index))
        };
        let producers =
            graph.nodes.iter().enumerate().flat_map(outputs).filter(|(name, _)| !name.is_empty()).collect();
        Self { nodes: &graph.nodes, reads: graph.nodes.iter().map(Node::reads).collect(), producers }
    }

    /// The operator that makes a tensor.
    pub fn producer(&self, tensor: &str) -> Option<usize> {
        self.producers.get(tensor).copied()
    }

    /// Whether an operator passes on its input's values, and not only its size.
    fn passes_values(&self, index: usize) -> bool {
        !["Shape", "Size"].contains(&self.nodes[index].operator.as_str())
    }

    fn search(&self, tensors: &[&str], follows: impl Fn(usize) -> bool) -> HashSet<usize> {
        let (mut found, mut open) =
            (HashSet::new(), Vec::from_iter(tensors.iter().filter_map(|tensor| self.producer(tensor))));
        while let Some(index) = open.pop() {
            if follows(index) && found.insert(index) {
                open.extend(self.reads[index].iter().filter_map(|tensor| self.producer(tensor)));
            }
        }
        found
    }

    /// All operators that these tensors need.
    pub fn ancestors(&self, tensors: &[&str]) -> HashSet<usize> {
        self.search(tensors, |_| true)
    }

    /// Those from `first` on whose values reach a tensor.
    pub fn sources(&self, tensor: &str, first: usize) -> HashSet<usize> {
        self.search(&[tensor], |index| index >= first && self.passes_values(index))
    }

    /// For each operator, whether an input's values reach it.
    pub fn reached_by(&self, input: &str) -> Vec<bool> {
        let mut reached = vec![false; self.nodes.len()];
        for index in (0..reached.len()).filter(|&index| self.passes_values(index)) {
            reached[index] = self.reads[index]
                .iter()
                .any(|tensor| tensor == input || self.producer(tensor).is_some_and(|at| reached[at]));
        }
        reached
    }

    /// A tensor as it was before any run of these operators.
    pub fn before(&self, mut tensor: &'a str, operators: &[&str]) -> &'a str {
        // A damaged file may have a loop.
        for _ in self.nodes {
            let node = self
                .producer(tensor)
                .map(|index| &self.nodes[index])
                .filter(|node| operators.contains(&node.operator.as_str()));
            let Some(input) = node.and_then(|node| node.inputs.first()) else { break };
            tensor = input;
        }
        tensor
    }
}
