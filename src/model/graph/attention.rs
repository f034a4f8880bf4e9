//! A block's attention, from its projections to its output.

use super::builder::Builder;
use super::names::{LAST_POSITIONS, LONGEST, POSITIONS, cache_names, rotation_name};
use crate::arch::QkNorms;
use crate::onnx::{COTLAKE, MICROSOFT, Node};

impl Builder<'_> {
    /// Norms the queries and the keys of the fused projection.
    fn normed_heads(&mut self, block: usize, qkv: &str, norms: QkNorms) -> String {
        let (model, padded) = (self.model, self.model.padded_head_dim());
        let named = |part: &str| format!("{block}.{part}");
        let ([sizes, apart, together], mut parts) =
            (["sizes", "apart", "together"].map(named), ["q", "k", "v"].map(named));
        self.graph.integers(
            &sizes,
            &[model.heads, model.kv_heads, model.kv_heads].map(|heads| (heads * padded) as i64),
        );
        // The last dimension is what one norm spans.
        let last = if let QkNorms::EachHead(_) = norms { [-1, padded as i64] } else { [1, -1] };
        self.graph.integers(&apart, &[[0, 0], last].concat());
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
    fn dense_attention(&mut self, block: usize, qkv: &str, sinks: &str, output: &str) -> &mut Node {
        let (model, own) = (self.model, self.spec.blocks[block]);
        let (keys, values) = (cache_names(2 * block), cache_names(2 * block + 1));
        let shape = format!("slots {} capacity {}", model.kv_heads, model.padded_head_dim());
        for (past, present) in [&keys, &values] {
            self.graph.input(past, self.float, &shape);
            self.graph.output(present, self.float, &shape);
        }
        let [cos, sin] =
            ["cos", "sin"].map(|table| own.rope.map_or(String::new(), |rope| format!("{table}.{rope}")));
        let rows = if model.short_context().is_some() { POSITIONS } else { "" };
        let inputs = [qkv, "", "", &keys.0, &values.0, LAST_POSITIONS, LONGEST, &cos, &sin, rows, "", sinks];
        self.graph
            .node("GroupQueryAttention", &inputs, &[output, &keys.1, &values.1])
            .domain(MICROSOFT)
            .int("num_heads", model.heads as i64)
            .int("kv_num_heads", model.kv_heads as i64)
            .int("do_rotary", own.rope.is_some().into())
            .int("local_window_size", own.window.map_or(-1, |window| window as i64))
    }

    pub fn attention(&mut self, block: usize, input: &str) -> String {
        let (model, spec, head_dim) = (self.model, self.spec, self.model.padded_head_dim());
        let mut qkv =
            self.linear(input, &format!("{block}.qkv"), (model.heads + 2 * model.kv_heads) * head_dim);
        if let Some(norms) = spec.tensors.qk_norms {
            qkv = self.normed_heads(block, &qkv, norms);
        }
        let sinks = spec.tensors.sinks.map(|_| format!("{block}.sinks"));
        let sinks = sinks.inspect(|sinks| self.weight(sinks)).unwrap_or_default();
        let (heads, own) = (format!("{block}.heads"), spec.blocks[block]);
        let node = if self.is_packed {
            let rotation = own.rope.map(rotation_name).unwrap_or_default();
            let node = self.graph.node("Attention", &[&qkv, &rotation, &sinks], &[&heads]).domain(COTLAKE);
            node.int("window", own.window.unwrap_or(model.context) as i64);
            node.int("layer", block as i64).int("width", (model.heads * head_dim) as i64)
        } else {
            self.dense_attention(block, &qkv, &sinks, &heads)
        };
        node.float("scale", spec.scales.attention.unwrap_or((model.head_dim as f32).sqrt().recip()));
        if let Some(cap) = spec.attention_cap {
            node.float("softcap", cap);
        }
        self.linear(&heads, &format!("{block}.o_proj"), model.hidden_size)
    }
}
