//! Copying a checkpoint's tensors into the names and the layout that the graphs use.

use anyhow::Result;
use cotlake_core::hash;

use super::experts::Experts;
use super::projection::Projection;
use crate::arch::{Norm, Positions, QkNorms, Qkv, Rope, Spec};
use crate::kernels::Format;
use crate::weights_file::{Storage, WeightsFile};
use crate::{Architecture, Weights};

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
    /// Pads each attention head in `values` with zeros; one dimension of a head spans `unit` values.
    ///
    /// The graphs rotate each dimension of a padded head's first half with its match in the second. So each half
    /// gets half of the dimensions that rotate, then half of those that do not, and then its zeros.
    fn pad_heads(&self, values: &[f32], unit: usize) -> Vec<f32> {
        let head_dim = self.model.head_dim;
        let zeros = vec![0.0; (self.model.padded_head_dim() - head_dim) / 2 * unit];
        let rotating = self.spec.ropes().first().map_or(head_dim, |rope| rope.dimensions) * unit;
        let parts = values.chunks(head_dim * unit).flat_map(|head| {
            let [turned, still] =
                [&head[..rotating], &head[rotating..]].map(|part| part.split_at(part.len() / 2));
            [turned.0, still.0, &zeros, turned.1, still.1, &zeros]
        });
        Vec::from_iter(parts).concat()
    }

    fn read(&self, module: &str, outputs: usize, inputs: usize, has_bias: bool) -> Result<Projection> {
        Projection::read(self.weights, module, [outputs, inputs], self.spec.tensors.transposed, has_bias)
    }

    fn write(&mut self, name: &str, projection: Projection) -> Result<()> {
        self.write_as(name, projection, true)
    }

    fn write_as(
        &mut self,
        name: &str,
        Projection { inputs, matrix, bias }: Projection,
        quantised: bool,
    ) -> Result<()> {
        self.out.add_matrix(name, inputs, &matrix, quantised)?;
        if bias.is_empty() { Ok(()) } else { self.out.add(&format!("{name}.bias"), &[bias.len()], &bias) }
    }

    fn norm(&mut self, name: &str, module: &str) -> Result<()> {
        let shape = [self.model.hidden_size];
        self.out.add(
            name,
            &shape,
            &self.spec.norm.gains(self.weights.read(&format!("{module}.weight"), &shape)?),
        )?;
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
        let read = |name, heads: usize| self.read(&module(name), heads * head_dim, hidden_size, biases.qkv);
        let parts = match tensors.qkv {
            Qkv::Separate([q, k, v]) => vec![read(q, heads)?, read(k, kv_heads)?, read(v, kv_heads)?],
            Qkv::Fused(all) => vec![read(all, heads + 2 * kv_heads)?],
            Qkv::ByHead(all) => read(all, 3 * heads)?.split::<3>(head_dim).into(),
        };
        let mut qkv = Projection { inputs: hidden_size, ..Projection::default() };
        for part in parts {
            qkv.matrix.extend(self.pad_heads(&part.matrix, hidden_size));
            qkv.bias.extend(self.pad_heads(&part.bias, 1));
        }
        self.write(&format!("{block}.qkv"), qkv)?;
        let padded = self.model.padded_head_dim();
        let norms = match tensors.qk_norms {
            Some(QkNorms::EachHead([q, k])) => vec![("q_norm", q, 1), ("k_norm", k, 1)],
            Some(QkNorms::AllHeads([q, k])) => vec![("q_norm", q, heads), ("k_norm", k, kv_heads)],
            None => Vec::new(),
        };
        for (name, source, heads) in norms {
            let weights = self.weights.read(&(module(source) + ".weight"), &[heads * head_dim])?;
            let mut gains = self.pad_heads(&self.spec.norm.gains(weights), 1);
            // Zero padding lowers a head's mean square, which the norm divides by; the gains compensate.
            gains.iter_mut().for_each(|gain| *gain *= (head_dim as f32 / padded as f32).sqrt());
            self.out.add(&format!("{block}.{name}"), &[gains.len()], &gains)?;
        }
        if let Some(sinks) = tensors.sinks {
            self.out.add(
                &format!("{block}.sinks"),
                &[heads],
                &self.weights.read(&module(sinks), &[heads])?,
            )?;
        }
        let o_proj = self.read(&module(tensors.o_proj), hidden_size, heads * head_dim, biases.o_proj)?;
        let matrix = self.pad_heads(&o_proj.matrix, 1);
        self.write(&format!("{block}.o_proj"), Projection { inputs: heads * padded, matrix, ..o_proj })
    }

    fn mlp(&mut self, block: usize, module: impl Fn(&str) -> String) -> Result<()> {
        let Architecture { hidden_size, intermediate_size, .. } = *self.model;
        let Spec { tensors, biases, activation, .. } = self.spec;
        if let Some(mixture) = self.spec.mixture_of(block) {
            // The router is never quantised, since a small error there chooses other experts.
            let router = self.read(&module(mixture.router), mixture.experts, hidden_size, biases.mlp)?;
            self.write_as(&format!("{block}.router"), router, false)?;
            return Experts { weights: self.weights, module: module("mlp.experts"), mixture, hidden_size }
                .write(block, self.out);
        }
        let read =
            |name, parts: usize| self.read(&module(name), parts * intermediate_size, hidden_size, biases.mlp);
        let up = if activation.gate().is_none() {
            read(tensors.up, 1)?
        } else {
            let both = match tensors.gate {
                Some(gate) => [read(gate, 1)?, read(tensors.up, 1)?],
                None => read(tensors.up, 2)?.split(intermediate_size),
            };
            if let Storage::Plain(_) = self.out.storage {
                let [gate, up] = both;
                self.write(&format!("{block}.gate"), gate)?;
                up
            } else {
                Projection::in_panels(&both)
            }
        };
        self.write(&format!("{block}.up"), up)?;
        let down = self.read(&module(tensors.down), hidden_size, intermediate_size, biases.mlp)?;
        self.write(&format!("{block}.down"), down)
    }

    /// ONNX Runtime's attention takes tables for the whole context. With LongRoPE, the rows for short sequences
    /// come first, and then those for long ones.
    fn rotation_tables(&mut self, index: usize, rope: &Rope) -> Result<()> {
        let short = (0..rope.short_context().unwrap_or(0)).map(|position| (position, false));
        let pairs = self.model.padded_head_dim() / 2;
        let table = rope.table(pairs, short.chain((0..self.model.context).map(|position| (position, true))));
        ["cos", "sin"].into_iter().enumerate().try_for_each(|(half, name)| {
            let values = Vec::from_iter(table.chunks(pairs).skip(half).step_by(2)).concat();
            self.out.add(&format!("{name}.{index}"), &[values.len() / pairs, pairs], &values)
        })
    }

    fn positions(&mut self) -> Result<()> {
        let Architecture { context, hidden_size, .. } = *self.model;
        match (&self.spec.positions, self.out.storage) {
            (Positions::Learned(module), _) => {
                let shape = [context, hidden_size];
                self.out.add(
                    "position_embedding",
                    &shape,
                    &self.weights.read(&format!("{module}.weight"), &shape)?,
                )
            }
            (Positions::Rotary(ropes), Storage::Plain(_)) => {
                ropes.iter().enumerate().try_for_each(|(index, rope)| self.rotation_tables(index, rope))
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
        for (place, norms) in [("norm", spec.tensors.norms_before), ("output_norm", spec.tensors.norms_after)]
        {
            for (branch, norm) in ["attention", "mlp"].into_iter().zip(norms.into_iter().flatten()) {
                converter.norm(&format!("{block}.{branch}_{place}"), &module(norm))?;
            }
        }
        converter.mlp(block, module)?;
        converter.attention(block, module)?;
    }
    converter.positions()?;
    converter.tables()
}
