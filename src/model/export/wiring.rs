//! The dependencies between the nodes of an ONNX graph.

use std::collections::{HashMap, HashSet};

use crate::onnx::{Graph, Node};

/// A graph's nodes, which ONNX keeps in topological order, with the producer of each tensor.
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

    /// The index of the node that outputs a tensor.
    pub fn producer(&self, tensor: &str) -> Option<usize> {
        self.producers.get(tensor).copied()
    }

    /// Whether a node's output depends on its input's values, and not only on its shape.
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

    /// The indices of all nodes that are needed to compute these tensors.
    pub fn ancestors(&self, tensors: &[&str]) -> HashSet<usize> {
        self.search(tensors, |_| true)
    }

    /// The indices, from `first` on, of the nodes whose output values flow into a tensor.
    pub fn sources(&self, tensor: &str, first: usize) -> HashSet<usize> {
        self.search(&[tensor], |index| index >= first && self.passes_values(index))
    }

    /// For each node, whether its output depends on the values of the graph input `input`.
    pub fn reached_by(&self, input: &str) -> Vec<bool> {
        let mut reached = vec![false; self.nodes.len()];
        for index in (0..reached.len()).filter(|&index| self.passes_values(index)) {
            reached[index] = self.reads[index]
                .iter()
                .any(|tensor| tensor == input || self.producer(tensor).is_some_and(|at| reached[at]));
        }
        reached
    }

    /// Follows a tensor back through any consecutive nodes of these operator types, by their first inputs.
    pub fn before(&self, mut tensor: &'a str, operators: &[&str]) -> &'a str {
        // The walk is bounded because a damaged file may have a cycle.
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
