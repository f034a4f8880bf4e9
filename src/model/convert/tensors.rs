//! Copying a checkpoint's tensors into the names and the layout that the graphs use.

use anyhow::Result;
use cotlake_core::hash;

use crate::arch::{Activation, Norm, Positions, Qkv, Spec};
use crate::kernels::{Format, interleave_gate};
use crate::weights_file::{Storage, WeightsFile};
use crate::{Architecture, Weights};

/// A linear layer's matrix, with a row for each output, and its bias if it has one.
#[derive(Default)]
struct Projection {
    inputs: usize,
    matrix: Vec<f32>,
    bias: Vec<f32>,
}

struct Converter<'a> {
    model: &'a Architecture,
    spec: &'a Spec,
    weights: &'a Weights,
    out: &'a mut WeightsFile,
}

/// The tensor name of the LM head in a checkpoint. A tied checkpoint may store the shared matrix under either
/// name; if it has both, `transformers` uses both.
pub fn head_name(model: &Architecture, spec: &Spec, weights: &Weights) -> String {
    let [embedding, head] = [spec.tensors.embedding, spec.tensors.head].map(|name| format!("{name}.weight"));
    if model.tied && !weights.has(&head) { embedding } else { head }
}

impl Converter<'_> {
    /// Pads each attention head in `values` with zeros; one dimension of a head spans `unit` values. The
    /// rotary embedding pairs dimension i with i + `head_dim` / 2, so each half is padded on its own.
    fn pad_heads(&self, values: &[f32], unit: usize) -> Vec<f32> {
        let zeros = vec![0.0; (self.model.padded_head_dim() - self.model.head_dim) / 2 * unit];
        Vec::from_iter(values.chunks(self.model.head_dim / 2 * unit).flat_map(|half| [half, &zeros])).concat()
    }

    fn read(&self, module: &str, outputs: usize, inputs: usize, has_bias: bool) -> Result<Projection> {
        let name = format!("{module}.weight");
        let matrix = if self.spec.tensors.transposed {
            let values = self.weights.read(&name, &[inputs, outputs])?;
            (0..outputs).flat_map(|output| values[output..].iter().step_by(outputs).copied()).collect()
        } else {
            self.weights.read(&name, &[outputs, inputs])?
        };
        let bias = has_bias.then(|| self.weights.read(&format!("{module}.bias"), &[outputs])).transpose()?;
        Ok(Projection { inputs, matrix, bias: bias.unwrap_or_default() })
    }

    fn write(&mut self, name: &str, Projection { inputs, matrix, bias }: Projection) -> Result<()> {
        self.out.add_matrix(name, inputs, &matrix, true)?;
        if bias.is_empty() { Ok(()) } else { self.out.add(&format!("{name}.bias"), &[bias.len()], &bias) }
    }

    fn norm(&mut self, name: &str, module: &str) -> Result<()> {
        let shape = [self.model.hidden_size];
        self.out.add(name, &shape, &self.weights.read(&format!("{module}.weight"), &shape)?)?;
        if self.spec.norm == Norm::Layer {
            self.out.add(
                &format!("{name}.bias"),
                &shape,
                &self.weights.read(&format!("{module}.bias"), &shape)?,
            )?;
        }
        Ok(())
    }

    fn attention(&mut self, block: usize, module: impl Fn(&str) -> String) -> Result<()> {
        let Architecture { hidden_size, heads, kv_heads, head_dim, .. } = *self.model;
        let Spec { tensors, biases, .. } = self.spec;
        let parts = match tensors.qkv {
            Qkv::Separate([q, k, v]) => vec![(q, heads), (k, kv_heads), (v, kv_heads)],
            Qkv::Fused(all) => vec![(all, heads + 2 * kv_heads)],
        };
        let mut qkv = Projection { inputs: hidden_size, ..Projection::default() };
        for (name, heads) in parts {
            let part = self.read(&module(name), heads * head_dim, hidden_size, biases.qkv)?;
            qkv.matrix.extend(self.pad_heads(&part.matrix, hidden_size));
            qkv.bias.extend(self.pad_heads(&part.bias, 1));
        }
        self.write(&format!("{block}.qkv"), qkv)?;
        let padded = self.model.padded_head_dim();
        for (name, source) in ["q_norm", "k_norm"].into_iter().zip(tensors.qk_norms.into_iter().flatten()) {
            let mut gains =
                self.pad_heads(&self.weights.read(&(module(source) + ".weight"), &[head_dim])?, 1);
            // Zero padding lowers a head's mean square, which the norm divides by; the gains compensate.
            gains.iter_mut().for_each(|gain| *gain *= (head_dim as f32 / padded as f32).sqrt());
            self.out.add(&format!("{block}.{name}"), &[padded], &gains)?;
        }
        let o_proj = self.read(&module(tensors.o_proj), hidden_size, heads * head_dim, biases.o_proj)?;
        let matrix = self.pad_heads(&o_proj.matrix, 1);
        self.write(&format!("{block}.o_proj"), Projection { inputs: heads * padded, matrix, ..o_proj })
    }

    fn mlp(&mut self, block: usize, module: impl Fn(&str) -> String) -> Result<()> {
        let Architecture { hidden_size, intermediate_size, .. } = *self.model;
        let Spec { tensors, biases, activation, .. } = self.spec;
        let mut up = self.read(&module(tensors.up), intermediate_size, hidden_size, biases.mlp)?;
        if *activation == Activation::GatedSilu {
            let gate = self.read(&module(tensors.gate), intermediate_size, hidden_size, biases.mlp)?;
            if let Storage::Plain(_) = self.out.storage {
                self.write(&format!("{block}.gate"), gate)?;
            } else {
                up.matrix = interleave_gate(&gate.matrix, &up.matrix, hidden_size);
                up.bias = interleave_gate(&gate.bias, &up.bias, 1);
            }
        }
        self.write(&format!("{block}.up"), up)?;
        let down = self.read(&module(tensors.down), hidden_size, intermediate_size, biases.mlp)?;
        self.write(&format!("{block}.down"), down)
    }

    fn positions(&mut self) -> Result<()> {
        let Architecture { context, hidden_size, .. } = *self.model;
        match (self.spec.positions, self.out.storage) {
            (Positions::Learned(module), _) => {
                let shape = [context, hidden_size];
                self.out.add(
                    "position_embedding",
                    &shape,
                    &self.weights.read(&format!("{module}.weight"), &shape)?,
                )
            }
            // ONNX Runtime's attention takes tables for the whole context.
            (Positions::Rotary(rope), Storage::Plain(_)) => {
                let (table, pairs) =
                    (self.model.rotations(rope, 0..context), self.model.padded_head_dim() / 2);
                ["cos", "sin"].into_iter().enumerate().try_for_each(|(half, name)| {
                    let values = Vec::from_iter(table.chunks(pairs).skip(half).step_by(2)).concat();
                    self.out.add(name, &[context, pairs], &values)
                })
            }
            (Positions::Rotary(_), _) => Ok(()),
        }
    }

    /// Writes the embedding and the LM head, as one matrix if they are equal.
    fn tables(&mut self) -> Result<()> {
        let Self { model, weights, .. } = *self;
        let (shape, head) = ([model.vocabulary, model.hidden_size], head_name(model, self.spec, weights));
        let embedding = format!("{}.weight", self.spec.tensors.embedding);
        let embedding = if model.tied && !weights.has(&embedding) { &head } else { &embedding };
        let mut table = weights.read(embedding, &shape)?;
        self.out.add_matrix("embedding", model.hidden_size, &table, false)?;
        let fingerprint = |table: &[f32]| hash::fingerprint(bytemuck::cast_slice(table));
        let first = fingerprint(&table);
        if head != *embedding {
            drop(table);
            table = weights.read(&head, &shape)?;
        }
        if matches!(self.out.storage, Storage::Rounded(Format::Int8 | Format::Int4))
            || fingerprint(&table) != first
        {
            return self.out.add_matrix("head", model.hidden_size, &table, true);
        }
        self.out.placements.insert("head".into(), self.out.placements["embedding"].clone());
        Ok(())
    }
}

/// Writes all of a model's weights.
pub fn write(model: &Architecture, weights: &Weights, out: &mut WeightsFile) -> Result<()> {
    let spec = model.spec()?;
    let mut converter = Converter { model, spec, weights, out };
    converter.norm("final_norm", spec.tensors.final_norm)?;
    for block in 0..model.num_layers {
        let module = |name: &str| format!("{}.{block}.{name}", spec.tensors.blocks);
        converter.norm(&format!("{block}.attention_norm"), &module(spec.tensors.attention_norm))?;
        converter.norm(&format!("{block}.mlp_norm"), &module(spec.tensors.mlp_norm))?;
        converter.mlp(block, module)?;
        converter.attention(block, module)?;
    }
    converter.positions()?;
    converter.tables()
}
