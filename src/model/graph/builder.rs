//! The nodes that all parts of a graph are made of: weights, norms, products and factors.

use anyhow::Result;

use crate::Architecture;
use crate::arch::{Norm, Spec};
use crate::onnx::{COTLAKE, Element, Graph, MICROSOFT, Node};
use crate::weights_file::{Converted, Placement, Placements, Storage, WEIGHTS_FILE};

pub struct Builder<'a> {
    pub graph: Graph,
    pub model: &'a Architecture,
    pub spec: &'a Spec,
    pub weights: &'a Placements,
    pub is_packed: bool,
    /// The type that the graph computes in. Hidden states, patches and logits are always passed as float32.
    pub float: Element,
}

impl<'a> Builder<'a> {
    pub fn new(model: &'a Architecture, converted: &'a Converted) -> Result<Self> {
        let plain = if let Storage::Plain(element) = converted.storage { Some(element) } else { None };
        Ok(Self {
            graph: Graph::default(),
            model,
            spec: model.spec()?,
            weights: &converted.placements,
            is_packed: plain.is_none(),
            float: plain.unwrap_or(Element::Float),
        })
    }

    pub fn float_input(&mut self, name: &str, shape: &str) -> String {
        self.graph.input(name, Element::Float, shape);
        if self.float == Element::Float {
            return name.to_owned();
        }
        self.graph.cast(name, self.float, &format!("{name}.narrow"));
        format!("{name}.narrow")
    }

    /// Makes a float32 tensor. `compute` adds the nodes that produce it, under the name that it is passed.
    pub fn widened(&mut self, name: &str, compute: impl FnOnce(&mut Self, &str)) {
        if self.float == Element::Float {
            return compute(self, name);
        }
        compute(self, &format!("{name}.narrow"));
        self.graph.cast(&format!("{name}.narrow"), Element::Float, name);
    }

    pub fn weight(&mut self, name: &str) {
        let Placement { shape, element, offset, .. } = &self.weights[name];
        self.graph.weight(name, *element, shape, WEIGHTS_FILE, *offset);
    }

    /// Declares the bias that goes with a weight, if the model has one.
    pub fn bias(&mut self, weight: &str) -> Option<String> {
        let name = Some(format!("{weight}.bias")).filter(|name| self.weights.contains_key(name))?;
        self.weight(&name);
        Some(name)
    }

    pub fn norm(&mut self, input: &str, weight: &str) -> String {
        self.norm_with(input, weight, self.model.epsilon)
    }

    /// Applies a norm that only some families have.
    pub fn norm_if_any(&mut self, input: &str, weight: &str) -> String {
        if self.weights.contains_key(weight) { self.norm(input, weight) } else { input.to_owned() }
    }

    pub fn norm_with(&mut self, input: &str, weight: &str, epsilon: f32) -> String {
        self.weight(weight);
        let output = format!("{weight}.output");
        let node = match self.bias(weight).filter(|_| self.spec.norm == Norm::Layer) {
            Some(bias) => self.graph.node("LayerNormalization", &[input, weight, &bias], &[&output]),
            None => self.graph.node("SimplifiedLayerNormalization", &[input, weight], &[&output]),
        };
        node.float("epsilon", epsilon).int("axis", -1);
        output
    }

    /// Adds one of cotlake's operators that reads a packed matrix, the second of its inputs.
    pub fn on_packed(&mut self, operator: &str, inputs: &[&str], width: usize, output: &str) -> &mut Node {
        let format = self.weights[inputs[1]].format.map_or(0, |format| format as i64);
        self.graph
            .node(operator, inputs, &[output])
            .domain(COTLAKE)
            .int("format", format)
            .int("width", width as i64)
    }

    /// Multiplies by a matrix and adds its bias, if any. `width` is that of the result.
    pub fn linear_into(&mut self, input: &str, weight: &str, width: usize, output: &str) -> &mut Node {
        self.weight(weight);
        let bias = self.bias(weight);
        if self.is_packed {
            return self.on_packed(
                "Linear",
                &[&[input, weight], bias.as_deref().as_slice()].concat(),
                width,
                output,
            );
        }
        let Some(bias) = bias else {
            return self
                .graph
                .node("FusedMatMul", &[input, weight], &[output])
                .domain(MICROSOFT)
                .int("transB", 1);
        };
        let product = format!("{weight}.product");
        self.graph.node("FusedMatMul", &[input, weight], &[&product]).domain(MICROSOFT).int("transB", 1);
        self.graph.node("Add", &[&product, &bias], &[output])
    }

    pub fn linear(&mut self, input: &str, weight: &str, width: usize) -> String {
        let output = format!("{weight}.output");
        self.linear_into(input, weight, width, &output);
        output
    }

    pub fn combine(&mut self, operator: &str, a: &str, b: &str, output: String) -> String {
        self.graph.node(operator, &[a, b], &[&output]);
        output
    }

    /// Multiplies a float32 tensor by a constant.
    pub fn times(&mut self, input: &str, factor: f32, output: &str) {
        let constant = format!("{output}.factor");
        self.graph.node("Constant", &[], &[&constant]).float("value_float", factor);
        self.graph.node("Mul", &[input, &constant], &[output]);
    }

    /// Multiplies by a constant, in float32 so that the constant is not rounded.
    pub fn scaled(&mut self, input: &str, factor: f32) -> String {
        let [wide, product, output] = ["wide", "product", "scaled"].map(|part| format!("{input}.{part}"));
        if factor == 1.0 {
            return input.to_owned();
        } else if self.float == Element::Float {
            self.times(input, factor, &output);
        } else {
            self.graph.cast(input, Element::Float, &wide);
            self.times(&wide, factor, &product);
            self.graph.cast(&product, self.float, &output);
        }
        output
    }
}
