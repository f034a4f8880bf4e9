//! Builds a decoder's two ONNX graphs: the body, which outputs hidden states, and the LM head.
//!
//! The graphs are separate so that logits are computed only for the tokens that need them. On packed weights,
//! the embedding, the products and the attention are cotlake's own operators; on plain ones, ONNX Runtime's.

use anyhow::Result;
use cotlake_core::math::logits::Summary;

use crate::Architecture;
use crate::arch::{Activation, Norm, Positions, Spec};
use crate::onnx::{COTLAKE, Element, Graph, MICROSOFT, Node};
use crate::weights_file::{Converted, Placement, Placements, Storage, WEIGHTS_FILE};

/// The body's input of token ids. With ONNX Runtime's attention it has a row for each slot of the KV cache;
/// with cotlake's, one row for all sequences. The head's input of the tokens to score has this name too.
pub const TOKENS: &str = "tokens";
/// The body's input of the tokens' positions, for models with learnt position embeddings.
pub const POSITIONS: &str = "positions";
/// The body's input of each token's cosines and sines, for cotlake's attention.
pub const ROTATION: &str = "rotation";
/// The body's input of each slot's last position, counting the new tokens.
pub const LAST_POSITIONS: &str = "last_positions";
/// The body's input of the longest slot's length, counting the new tokens.
pub const LONGEST: &str = "longest";
/// The body's output: each token's hidden states at all layers, concatenated. The head's input has this name
/// too, and holds one layer.
pub const STATES: &str = "cotlake.states";
/// The head's output of whole logits.
pub const LOGITS: &str = "cotlake.logits";
/// The head's output of the logits' statistics, if it has cotlake's operators.
pub const SUMMARIES: &str = "cotlake.summaries";

/// The forms of a model's graphs, which share its weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    /// The body outputs the last layer's hidden states after the final norm.
    Normed,
    /// Like `Normed`, but no other layer leaves the body.
    Output,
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

    /// Whether the final norm is in the body.
    pub(crate) fn is_normed(self) -> bool {
        matches!(self, Self::Normed | Self::Output)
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

struct Builder<'a> {
    graph: Graph,
    model: &'a Architecture,
    spec: &'a Spec,
    weights: &'a Placements,
    is_packed: bool,
    /// The type that the graph computes in. Hidden states, patches and logits are always passed as float32.
    float: Element,
}

impl<'a> Builder<'a> {
    fn new(model: &'a Architecture, converted: &'a Converted) -> Result<Self> {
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
        let node = match self.bias(weight).filter(|_| self.spec.norm == Norm::Layer) {
            Some(bias) => self.graph.node("LayerNormalization", &[input, weight, &bias], &[&output]),
            None => self.graph.node("SimplifiedLayerNormalization", &[input, weight], &[&output]),
        };
        node.float("epsilon", epsilon).int("axis", -1);
        output
    }

    /// Adds one of cotlake's operators that reads a packed matrix, the second of its inputs.
    fn on_packed(&mut self, operator: &str, inputs: &[&str], width: usize, output: &str) -> &mut Node {
        let format = self.weights[inputs[1]].format.map_or(0, |format| format as i64);
        self.graph
            .node(operator, inputs, &[output])
            .domain(COTLAKE)
            .int("format", format)
            .int("width", width as i64)
    }

    /// Multiplies by a matrix and adds its bias, if any. `width` is that of the result.
    fn linear_into(&mut self, input: &str, weight: &str, width: usize, output: &str) -> &mut Node {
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

    fn linear(&mut self, input: &str, weight: &str, width: usize) -> String {
        let output = format!("{weight}.output");
        self.linear_into(input, weight, width, &output);
        output
    }

    fn combine(&mut self, operator: &str, a: &str, b: &str, output: String) -> String {
        self.graph.node(operator, &[a, b], &[&output]);
        output
    }

    /// Applies QK norm to each query head and each key head of the fused projection.
    fn normed_heads(&mut self, block: usize, qkv: &str) -> String {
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
        self.graph.node("Concat", &parts.each_ref().map(String::as_str), &[&named("normed")]).int("axis", -1);
        named("normed")
    }

    /// ONNX Runtime's attention, with its part of the KV cache as inputs and outputs of the graph.
    fn dense_attention(&mut self, block: usize, qkv: &str, output: &str) -> &mut Node {
        let (model, own) = (self.model, self.spec.blocks[block]);
        let (keys, values) = (cache_names(2 * block), cache_names(2 * block + 1));
        let shape = format!("slots {} capacity {}", model.kv_heads, model.padded_head_dim());
        for (past, present) in [&keys, &values] {
            self.graph.input(past, self.float, &shape);
            self.graph.output(present, self.float, &shape);
        }
        let mut inputs = vec![qkv, "", "", &keys.0, &values.0, LAST_POSITIONS, LONGEST];
        if own.rotates {
            inputs.extend(["cos", "sin"]);
        }
        self.graph
            .node("GroupQueryAttention", &inputs, &[output, &keys.1, &values.1])
            .domain(MICROSOFT)
            .int("num_heads", model.heads as i64)
            .int("kv_num_heads", model.kv_heads as i64)
            .int("do_rotary", own.rotates.into())
            .int("local_window_size", own.window.map_or(-1, |window| window as i64))
    }

    fn attention(&mut self, block: usize, input: &str) -> String {
        let (model, own, head_dim) = (self.model, self.spec.blocks[block], self.model.padded_head_dim());
        let mut qkv =
            self.linear(input, &format!("{block}.qkv"), (model.heads + 2 * model.kv_heads) * head_dim);
        if self.spec.tensors.qk_norms.is_some() {
            qkv = self.normed_heads(block, &qkv);
        }
        let heads = format!("{block}.heads");
        let node = if self.is_packed {
            let inputs: &[&str] = if own.rotates { &[&qkv, ROTATION] } else { &[&qkv] };
            let node = self.graph.node("Attention", inputs, &[&heads]).domain(COTLAKE);
            node.int("window", own.window.unwrap_or(model.context) as i64);
            node.int("layer", block as i64).int("width", (model.heads * head_dim) as i64)
        } else {
            self.dense_attention(block, &qkv, &heads)
        };
        node.float("scale", (model.head_dim as f32).sqrt().recip());
        self.linear(&heads, &format!("{block}.o_proj"), model.hidden_size)
    }

    fn mlp(&mut self, block: usize, input: &str) -> String {
        let [up, gate, mut activated] = ["up", "gate", "activated"].map(|part| format!("{block}.{part}"));
        let width = self.model.intermediate_size;
        let (activation, is_packed) = (self.spec.activation, self.is_packed);
        let mut activate = |weight: &str, operator: &str, domain: &str| {
            let product = self.linear(input, weight, width);
            let node = self.graph.node(operator, &[&product], &[&activated]).domain(domain);
            if operator == "QuickGelu" {
                // It is x·sigmoid(αx), which at α = 1 is SiLU.
                node.float("alpha", 1.0);
            }
        };
        match activation {
            Activation::GeluTanh => activate(&up, "FastGelu", MICROSOFT),
            Activation::Gelu => activate(&up, "Gelu", ""),
            Activation::Relu => activate(&up, "Relu", ""),
            Activation::GatedSilu if is_packed => {
                self.linear_into(input, &up, width, &activated).int("gated", 1);
            }
            Activation::GatedSilu => {
                activate(&gate, "QuickGelu", MICROSOFT);
                let up = self.linear(input, &up, width);
                activated = self.combine("Mul", &activated, &up, format!("{block}.gated"));
            }
        }
        self.linear(&activated, &format!("{block}.down"), self.model.hidden_size)
    }

    /// Declares the body's inputs, and returns the states of layer 0.
    fn embedding(&mut self) -> String {
        self.graph.input(TOKENS, Element::Int64, "slots new");
        self.weight("embedding");
        if self.is_packed {
            self.on_packed("Embed", &[TOKENS, "embedding"], self.model.hidden_size, "embedded");
        } else {
            self.graph.input(LAST_POSITIONS, Element::Int32, "slots");
            self.graph.input(LONGEST, Element::Int32, "1");
            self.graph.node("Gather", &["embedding", TOKENS], &["embedded"]);
        }
        match self.spec.positions {
            Positions::Rotary(_) if self.is_packed => self.graph.input(ROTATION, Element::Float, "new head"),
            Positions::Rotary(_) => ["cos", "sin"].into_iter().for_each(|table| self.weight(table)),
            Positions::Learned(_) => {
                self.weight("position_embedding");
                self.graph.input(POSITIONS, Element::Int64, "slots new");
                let positions = self.combine("Gather", "position_embedding", POSITIONS, "positioned".into());
                return self.combine("Add", "embedded", &positions, "layer.0".into());
            }
        }
        "embedded".into()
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
        let fed = self.mlp(block, &normed);
        self.combine("Add", &middle, &fed, format!("layer.{}", block + 1))
    }
}

/// Builds the body graph, as the bytes of an ONNX file.
pub fn body(model: &Architecture, weights: &Converted, variant: Variant) -> Result<Vec<u8>> {
    let mut builder = Builder::new(model, weights)?;
    let mut layers = vec![builder.embedding()];
    for layer in 0..=model.num_layers {
        if variant == Variant::Patchable {
            layers[layer] = builder.patched(layer, &layers[layer]);
        }
        if layer < model.num_layers {
            layers.push(builder.block(layer, &layers[layer]));
        }
    }
    if variant.is_normed() {
        layers[model.num_layers] = builder.norm(&layers[model.num_layers], "final_norm");
    }
    let first = if variant == Variant::Output { model.num_layers } else { 0 };
    let layers: Vec<&str> = layers[first..].iter().map(String::as_str).collect();
    builder.float_output(
        STATES,
        &format!("slots new {}", layers.len() * model.hidden_size),
        |builder, name| {
            builder.graph.node("Concat", &layers, &[name]).int("axis", -1);
        },
    );
    Ok(builder.graph.into_file("body"))
}

/// Builds the head graph, as the bytes of an ONNX file. The head applies the final norm if the body does not.
pub fn head(model: &Architecture, weights: &Converted, variant: Variant) -> Result<Vec<u8>> {
    let mut builder = Builder::new(model, weights)?;
    let states = builder.float_input(STATES, &format!("rows {}", model.hidden_size));
    let normed = if variant.is_normed() { states } else { builder.norm(&states, "final_norm") };
    builder.float_output(LOGITS, &format!("rows {}", model.vocabulary), |builder, name| {
        builder.linear_into(&normed, "head", model.vocabulary, name);
    });
    if builder.is_packed {
        builder.graph.input(TOKENS, Element::Int64, "scored");
        builder.graph.output(SUMMARIES, Element::Float, &format!("scored {}", Summary::VALUES));
        let node = builder.graph.node("Summarise", &[LOGITS, TOKENS], &[SUMMARIES]);
        node.domain(COTLAKE).int("width", Summary::VALUES as i64);
    }
    Ok(builder.graph.into_file("head"))
}
