//! A block's MLP, or its mixture of experts.

use super::builder::Builder;
use crate::arch::{Activation, Mixture};
use crate::kernels::Gate;
use crate::onnx::{COTLAKE, MICROSOFT, Node};

impl Builder<'_> {
    /// Declares a block's matrices `up` and `down`. Returns their names, and then those of their biases, if any.
    fn matrices(&mut self, block: usize) -> [String; 4] {
        let [up, down] = ["up", "down"].map(|part| format!("{block}.{part}"));
        let [up_bias, down_bias] = [&up, &down].map(|weight| {
            self.weight(weight);
            self.bias(weight).unwrap_or_default()
        });
        [up, down, up_bias, down_bias]
    }

    /// Adds one of cotlake's operators that runs gated MLPs. The block's matrices follow `inputs`.
    fn gated(
        &mut self,
        operator: &str,
        block: usize,
        inputs: &[&str],
        gate: Gate,
        inner: usize,
    ) -> &mut Node {
        let (matrices, Gate { linear, cubic, limit, shift }) = (self.matrices(block), gate);
        let [format, down_format] =
            [0, 1].map(|at| self.weights[&matrices[at]].format.map_or(0, |own| own as i64));
        let inputs = [inputs, &matrices.each_ref().map(String::as_str)].concat();
        let node = self.graph.node(operator, &inputs, &[&format!("{block}.fed")]).domain(COTLAKE);
        node.float("linear", linear).float("cubic", cubic).float("limit", limit).float("shift", shift);
        node.int("format", format).int("down_format", down_format);
        node.int("width", self.model.hidden_size as i64).int("inner", inner as i64)
    }

    fn mixture(&mut self, block: usize, input: &str, mixture: Mixture) -> String {
        let Mixture { experts, chosen, width, normalises, gate, .. } = mixture;
        let [rows, output] = ["router.rows", "fed"].map(|part| format!("{block}.{part}"));
        let router = self.linear(input, &format!("{block}.router"), experts);
        if self.is_packed {
            let node = self.gated("Experts", block, &[input, &router], gate, width);
            node.int("chosen", chosen as i64).int("normalises", normalises.into());
            return output;
        }
        let [up, down, up_bias, down_bias] = self.matrices(block);
        self.graph.node("Flatten", &[&router], &[&rows]).int("axis", 2);
        self.graph
            .node("MoE", &[input, &rows, &up, &up_bias, &down, &down_bias], &[&output])
            .domain(MICROSOFT)
            .int("k", chosen as i64)
            .int("normalize_routing_weights", normalises.into())
            .text("activation_type", "swiglu")
            .int("swiglu_fusion", 1)
            .float("activation_alpha", gate.linear)
            .float("activation_beta", gate.shift)
            .float("swiglu_limit", gate.limit);
        output
    }

    /// Applies ONNX Runtime's operator for the model's activation, without any gate.
    fn activated(&mut self, input: &str) -> String {
        let output = format!("{input}.activated");
        let (operator, domain) = match self.spec.activation {
            Activation::GeluTanh | Activation::GatedGeluTanh => ("FastGelu", MICROSOFT),
            Activation::Gelu => ("Gelu", ""),
            Activation::Relu => ("Relu", ""),
            Activation::GatedSilu => ("QuickGelu", MICROSOFT),
        };
        let node = self.graph.node(operator, &[input], &[&output]).domain(domain);
        if self.spec.activation == Activation::GatedSilu {
            // QuickGelu is x·sigmoid(αx), which at α = 1 is SiLU.
            node.float("alpha", 1.0);
        }
        output
    }

    pub fn mlp(&mut self, block: usize, input: &str) -> String {
        if let Some(mixture) = self.spec.mixture_of(block) {
            return self.mixture(block, input, mixture);
        }
        let [up, gate, gated] = ["up", "gate", "gated"].map(|part| format!("{block}.{part}"));
        let width = self.model.intermediate_size;
        let inner = match self.spec.activation.gate() {
            Some(gate) if self.is_packed => {
                return self.gated("Mlp", block, &[input], gate, width).outputs[0].clone();
            }
            Some(_) => {
                let [gate, up] = [gate, up].map(|weight| self.linear(input, &weight, width));
                let gate = self.activated(&gate);
                self.combine("Mul", &gate, &up, gated)
            }
            None => {
                let up = self.linear(input, &up, width);
                self.activated(&up)
            }
        };
        self.linear(&inner, &format!("{block}.down"), self.model.hidden_size)
    }
}
