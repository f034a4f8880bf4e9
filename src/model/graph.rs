//! Builds a decoder's two ONNX graphs: the body, which outputs every layer's hidden states, and the LM head.
//!
//! The graphs are separate so that logits are computed only for the tokens that need them.

use std::collections::HashMap;

use cotlake_core::math::quantise::BLOCK;

use crate::onnx::{Element, Graph, MICROSOFT};
use crate::{Activation, Architecture, Family};

/// The external data file that holds the weights, because an ONNX file itself cannot exceed 2 GB.
pub const WEIGHTS_FILE: &str = "weights.bin";
/// The body's input of token ids, with a row for each slot (sequence) of the KV cache.
pub const TOKENS: &str = "tokens";
/// The body's input of the tokens' positions, for models with learnt position embeddings.
pub const POSITIONS: &str = "positions";
/// The body's input of each slot's last position, counting the new tokens.
pub const LAST_POSITIONS: &str = "last_positions";
/// The body's input of the longest slot's length, counting the new tokens.
pub const LONGEST: &str = "longest";
/// The body's output: each token's hidden states at all layers, concatenated. The head's input has this name
/// too, and holds one layer.
pub const STATES: &str = "cotlake.states";
/// The head's output.
pub const LOGITS: &str = "cotlake.logits";

/// The forms of a model's graphs, which share its weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    /// The body outputs the last layer's hidden states after the final norm.
    Normed,
    /// The final norm is in the head, so the head can decode any layer's hidden states.
    Raw,
    /// Like `Raw`, with extra inputs that patch the residual stream. It is separate because those cost time.
    Patchable,
}

impl Variant {
    /// The variant whose last layer matches a store's: after the final norm if `final_norm`, else before it.
    pub fn of_store(final_norm: bool) -> Self {
        if final_norm { Self::Normed } else { Self::Raw }
    }
}

/// The names of the two inputs that patch a layer: its states become `states * factor + term`.
pub fn patch_names(layer: usize) -> [String; 2] {
    [format!("factor.{layer}"), format!("term.{layer}")]
}

/// The input and output names of KV cache tensor `index`. Block b has its keys at 2b and its values at 2b +
/// 1.
pub fn cache_names(index: usize) -> (String, String) {
    (format!("past.{index}"), format!("present.{index}"))
}

/// Where a weight lies in [`WEIGHTS_FILE`].
#[derive(Clone)]
pub struct Placement {
    /// The weight's shape; a matrix has a row for each output.
    pub shape: Vec<usize>,
    /// The element type.
    pub element: Element,
    /// The number of input features, if the weight is a quantised matrix. Its scales are a separate weight.
    pub inputs: Option<usize>,
    /// The offset of the weight's first byte.
    pub offset: u64,
}

struct Builder<'a> {
    graph: Graph,
    model: &'a Architecture,
    weights: &'a HashMap<String, Placement>,
    /// The type that the graph computes in. Hidden states, patches and logits are always passed as float32.
    float: Element,
}

impl<'a> Builder<'a> {
    fn new(model: &'a Architecture, weights: &'a HashMap<String, Placement>) -> Self {
        Self { graph: Graph::default(), model, weights, float: weights["embedding"].element }
    }

    fn float_input(&mut self, name: &str, shape: &str) -> String {
        self.graph.input(name, Element::Float, shape);
        if self.float == Element::Float {
            return name.to_owned();
        }
        self.graph.cast(name, self.float, &format!("{name}.narrow"));
        format!("{name}.narrow")
    }

    /// Declares a float32 output. `compute` adds the nodes that produce it, under the name that it is passed.
    fn float_output(&mut self, name: &str, shape: &str, compute: impl FnOnce(&mut Self, &str)) {
        self.graph.output(name, Element::Float, shape);
        if self.float == Element::Float {
            return compute(self, name);
        }
        compute(self, &format!("{name}.narrow"));
        self.graph.cast(&format!("{name}.narrow"), Element::Float, name);
    }

    fn weight(&mut self, name: &str) {
        let Placement { shape, element, offset, .. } = &self.weights[name];
        self.graph.weight(name, *element, shape, WEIGHTS_FILE, *offset);
    }

    /// Declares the bias that goes with a weight, if the model has one.
    fn bias(&mut self, weight: &str) -> Option<String> {
        let name = Some(format!("{weight}.bias")).filter(|name| self.weights.contains_key(name))?;
        self.weight(&name);
        Some(name)
    }

    fn norm(&mut self, input: &str, weight: &str) -> String {
        self.norm_with(input, weight, self.model.epsilon)
    }

    fn norm_with(&mut self, input: &str, weight: &str, epsilon: f32) -> String {
        self.weight(weight);
        let output = format!("{weight}.output");
        let node = match self.bias(weight) {
            Some(bias) => self.graph.node("LayerNormalization", &[input, weight, &bias], &[&output]),
            None => self.graph.node("SimplifiedLayerNormalization", &[input, weight], &[&output]),
        };
        node.float("epsilon", epsilon).int("axis", -1);
        output
    }

    fn linear_into(&mut self, input: &str, weight: &str, output: &str) {
        self.weight(weight);
        let bias = self.bias(weight);
        let product = if bias.is_some() { &format!("{weight}.product") } else { output };
        if let Placement { shape, inputs: Some(inputs), .. } = &self.weights[weight] {
            let scales = format!("{weight}.scales");
            self.weight(&scales);
            let node =
                self.graph.node("MatMulNBits", &[input, weight, &scales], &[product]).domain(MICROSOFT);
            for (name, size) in
                [("K", *inputs), ("N", shape[0]), ("bits", shape[2] * 8 / BLOCK), ("block_size", BLOCK)]
            {
                node.int(name, size as i64);
            }
            // Level 4 quantises the activations to int8 too. Each block of each token has its own scale, so
            // results do not depend on the other tokens in the batch.
            node.int("accuracy_level", 4);
        } else {
            self.graph.node("FusedMatMul", &[input, weight], &[product]).domain(MICROSOFT).int("transB", 1);
        }
        if let Some(bias) = bias {
            self.graph.node("Add", &[product, &bias], &[output]);
        }
    }

    fn linear(&mut self, input: &str, weight: &str) -> String {
        let output = format!("{weight}.output");
        self.linear_into(input, weight, &output);
        output
    }

    fn combine(&mut self, operator: &str, a: &str, b: &str, output: String) -> String {
        self.graph.node(operator, &[a, b], &[&output]);
        output
    }

    /// Splits the fused projection into queries, keys and values, and applies QK norm to each head.
    fn normed_heads(&mut self, block: usize, qkv: &str) -> [String; 3] {
        let (model, padded) = (self.model, self.model.padded_head_dim());
        let named = |part: &str| format!("{block}.{part}");
        let ([sizes, apart, together], mut parts) =
            (["sizes", "apart", "together"].map(named), ["q", "k", "v"].map(named));
        self.graph.integers(
            &sizes,
            &[model.heads, model.kv_heads, model.kv_heads].map(|heads| (heads * padded) as i64),
        );
        self.graph.integers(&apart, &[0, 0, -1, padded as i64]);
        self.graph.integers(&together, &[0, 0, -1]);
        self.graph.node("Split", &[qkv, &sizes], &parts.each_ref().map(String::as_str)).int("axis", -1);
        for part in &mut parts[..2] {
            let heads = self.combine("Reshape", part, &apart, format!("{part}.heads"));
            // Zero padding lowers a head's mean square, so ε is scaled to match, as the norm's weights are.
            let normed = self.norm_with(
                &heads,
                &format!("{part}_norm"),
                model.epsilon * model.head_dim as f32 / padded as f32,
            );
            *part = self.combine("Reshape", &normed, &together, format!("{part}.normed"));
        }
        parts
    }

    fn attention(&mut self, block: usize, input: &str) -> String {
        let model = self.model;
        let qkv = self.linear(input, &format!("{block}.qkv"));
        let (keys, values) = (cache_names(2 * block), cache_names(2 * block + 1));
        let shape = format!("slots {} capacity {}", model.kv_heads, model.padded_head_dim());
        for (past, present) in [&keys, &values] {
            self.graph.input(past, self.float, &shape);
            self.graph.output(present, self.float, &shape);
        }
        let heads = format!("{block}.heads");
        let rotary = matches!(model.family, Family::Llama(_));
        let [q, k, v] = match model.family {
            Family::Llama(llama) if llama.qk_norm => self.normed_heads(block, &qkv),
            _ => [qkv, String::new(), String::new()],
        };
        let mut inputs = vec![&*q, &k, &v, &keys.0, &values.0, LAST_POSITIONS, LONGEST];
        if rotary {
            inputs.extend(["cos", "sin"]);
        }
        self.graph
            .node("GroupQueryAttention", &inputs, &[&heads, &keys.1, &values.1])
            .domain(MICROSOFT)
            .int("num_heads", model.heads as i64)
            .int("kv_num_heads", model.kv_heads as i64)
            .int("do_rotary", rotary.into())
            .int(
                "local_window_size",
                model.windows.get(block).copied().flatten().map_or(-1, |window| window as i64),
            )
            .float("scale", (model.head_dim as f32).sqrt().recip());
        self.linear(&heads, &format!("{block}.o_proj"))
    }

    fn feed_forward(&mut self, block: usize, input: &str) -> String {
        let up = self.linear(input, &format!("{block}.up"));
        let mut activated = format!("{block}.activated");
        match self.model.family {
            Family::Llama(_) | Family::Export => {
                let gate = self.linear(input, &format!("{block}.gate"));
                // x·sigmoid(αx), which at α = 1 is SiLU.
                self.graph.node("QuickGelu", &[&gate], &[&activated]).domain(MICROSOFT).float("alpha", 1.0);
                activated = self.combine("Mul", &activated, &up, format!("{block}.gated"));
            }
            Family::Gpt2(activation) => {
                let (operator, domain) = match activation {
                    Activation::GeluTanh => ("FastGelu", MICROSOFT),
                    Activation::Gelu => ("Gelu", ""),
                    Activation::Relu => ("Relu", ""),
                };
                self.graph.node(operator, &[&up], &[&activated]).domain(domain);
            }
        }
        self.linear(&activated, &format!("{block}.down"))
    }

    fn embedding(&mut self) -> String {
        self.weight("embedding");
        let tokens = self.combine("Gather", "embedding", TOKENS, "embedded".into());
        if matches!(self.model.family, Family::Llama(_)) {
            self.weight("cos");
            self.weight("sin");
            return tokens;
        }
        self.weight("position_embedding");
        self.graph.input(POSITIONS, Element::Int64, "slots new");
        let position_embedding =
            self.combine("Gather", "position_embedding", POSITIONS, "position_embeddings".into());
        self.combine("Add", &tokens, &position_embedding, "layer.0".into())
    }

    fn patched(&mut self, layer: usize, input: &str) -> String {
        let [factor, term] = patch_names(layer);
        // ONNX takes symbolic dimensions of one name to be equal. Each layer gets its own names, so that an
        // unpatched layer can pass size 1 and broadcast.
        let factor = self.float_input(&factor, &format!("slots.{layer} new.{layer} 1"));
        let term = self.float_input(&term, &format!("slots.{layer} new.{layer} width.{layer}"));
        let kept = self.combine("Mul", input, &factor, format!("kept.{layer}"));
        self.combine("Add", &kept, &term, format!("patched.{layer}"))
    }

    fn block(&mut self, block: usize, input: &str) -> String {
        let normed = self.norm(input, &format!("{block}.attention_norm"));
        let attended = self.attention(block, &normed);
        let middle = self.combine("Add", input, &attended, format!("{block}.middle"));
        let normed = self.norm(&middle, &format!("{block}.mlp_norm"));
        let fed = self.feed_forward(block, &normed);
        self.combine("Add", &middle, &fed, format!("layer.{}", block + 1))
    }
}

/// Builds the body graph, as the bytes of an ONNX file.
pub fn body(model: &Architecture, weights: &HashMap<String, Placement>, variant: Variant) -> Vec<u8> {
    let mut builder = Builder::new(model, weights);
    builder.graph.input(TOKENS, Element::Int64, "slots new");
    builder.graph.input(LAST_POSITIONS, Element::Int32, "slots");
    builder.graph.input(LONGEST, Element::Int32, "1");
    let mut layers = vec![builder.embedding()];
    for layer in 0..=model.num_layers {
        if variant == Variant::Patchable {
            layers[layer] = builder.patched(layer, &layers[layer]);
        }
        if layer < model.num_layers {
            layers.push(builder.block(layer, &layers[layer]));
        }
    }
    if variant == Variant::Normed {
        layers[model.num_layers] = builder.norm(&layers[model.num_layers], "final_norm");
    }
    let layers: Vec<&str> = layers.iter().map(String::as_str).collect();
    builder.float_output(STATES, &format!("slots new {}", model.state_values()), |builder, name| {
        builder.graph.node("Concat", &layers, &[name]).int("axis", -1);
    });
    builder.graph.into_file("body")
}

/// Builds the head graph, as the bytes of an ONNX file. The head applies the final norm if the body does not.
pub fn head(model: &Architecture, weights: &HashMap<String, Placement>, variant: Variant) -> Vec<u8> {
    let mut builder = Builder::new(model, weights);
    let states = builder.float_input(STATES, &format!("rows {}", model.hidden_size));
    let normed = if variant == Variant::Normed { states } else { builder.norm(&states, "final_norm") };
    builder.float_output(LOGITS, &format!("rows {}", model.vocabulary), |builder, name| {
        builder.linear_into(&normed, "head", name)
    });
    builder.graph.into_file("head")
}
