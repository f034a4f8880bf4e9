//! Running an ONNX export's body graph, one sequence at a time, with the inputs that exporters expect.

use anyhow::{Context, Result, bail, ensure};
use ort::memory::Allocator;
use ort::session::Session;
use ort::value::{DynValue, Tensor};

use crate::Architecture;
use crate::graph::STATES;
use crate::onnx::{Element, Graph};
use crate::runtime::{DenseCache, Layout};

/// The name of an export's input of token ids.
pub const TOKENS: &str = "input_ids";
const MASK: &str = "attention_mask";
const POSITIONS: &str = "position_ids";

/// One tensor of an export's KV cache, with its input and output names.
struct Past {
    input: String,
    output: String,
    /// The tensor's dimensions before the position axis.
    leading: Vec<usize>,
}

/// An export's inputs and outputs.
pub struct Interface {
    /// The names and ONNX element types of the inputs for token ids, attention mask and positions.
    integers: Vec<(String, i32)>,
    pasts: Vec<Past>,
    /// The shape of the KV cache. If the export has no cache, [`DenseCache`] holds the token ids instead, and
    /// every call recomputes the whole sequence.
    pub(crate) layout: Layout,
    width: usize,
    /// Whether the export quantises activations with one scale for all tokens of a call, so that a token's
    /// hidden states depend on the other tokens.
    pub depends_on_batch: bool,
}

fn integers(values: Vec<i64>, element: i32) -> Result<DynValue> {
    let shape = [1, values.len()];
    Ok(match element {
        _ if element == Element::Int32 as i32 => {
            Tensor::from_array((shape, Vec::from_iter(values.iter().map(|&value| value as i32))))?.into()
        }
        _ if element == Element::Float as i32 => {
            Tensor::from_array((shape, Vec::from_iter(values.iter().map(|&value| value as f32))))?.into()
        }
        _ => Tensor::from_array((shape, values))?.into(),
    })
}

impl Interface {
    /// Reads the interface from the inputs and outputs of a body graph that `Export::split` made.
    pub fn new(body: &Graph, model: &Architecture, depends_on_batch: bool) -> Result<Self> {
        let layout = Layout { tensors: 1, heads: 1, head_dim: 1, context: model.context, gpu: None };
        let mut own = Self {
            integers: Vec::new(),
            pasts: Vec::new(),
            layout,
            width: model.state_values(),
            depends_on_batch,
        };
        for input in &body.inputs {
            let (name, (element, sizes)) = (input.name.clone(), input.layout());
            if [TOKENS, MASK, POSITIONS].contains(&name.as_str()) {
                own.integers.push((name, element));
                continue;
            }
            let output = name.replacen("past_key_values", "present", 1).replacen("past", "present", 1);
            // Some exports hold a block's keys and values in one tensor.
            let (leading, head_dim) = match sizes[..] {
                _ if body.outputs.iter().all(|known| known.name != output) => {
                    bail!("its input {name} is not one that cotlake can fill")
                }
                [_, heads, _, width] => (vec![1, heads.unwrap_or(model.kv_heads)], width),
                [Some(2), _, heads, _, width] => (vec![2, 1, heads.unwrap_or(model.kv_heads)], width),
                _ => bail!("its cache {name} has an unknown shape"),
            };
            ensure!(
                element == Element::Float as i32,
                "its cache is not float32, and states overflow float16; export it in fp32, or int4 for the CPU"
            );
            let shape = (leading.iter().product(), head_dim.unwrap_or(model.head_dim));
            ensure!(
                own.pasts.is_empty() || shape == (own.layout.heads, own.layout.head_dim),
                "its cache {name} differs in shape from the others"
            );
            own.pasts.push(Past { input: name, output, leading });
            own.layout = Layout { tensors: own.pasts.len(), heads: shape.0, head_dim: shape.1, ..layout };
        }
        Ok(own)
    }

    /// Copies KV cache tensor `index` of a slot into the shape that the export takes as input.
    fn past(&self, cache: &mut DenseCache, index: usize, slot: usize) -> Result<DynValue> {
        let (length, width) = (cache.lengths[slot], self.layout.head_dim);
        let mut past = Tensor::<f32>::new(
            &Allocator::default(),
            [&self.pasts[index].leading[..], &[length, width]].concat(),
        )?;
        if length > 0 {
            for (target, held) in
                past.extract_tensor_mut().1.chunks_mut(length * width).zip(cache.heads(index, slot)?)
            {
                target.copy_from_slice(&held[..length * width]);
            }
        }
        Ok(past.into())
    }

    /// Runs `tokens` after those in a slot, and appends their hidden states to `states`.
    pub fn extend(
        &self,
        body: &mut Session,
        cache: &mut DenseCache,
        slot: usize,
        tokens: &[u32],
        states: &mut Vec<f32>,
    ) -> Result<()> {
        let (length, total) = (cache.lengths[slot], cache.lengths[slot] + tokens.len());
        cache.reserve(total)?;
        let mut ids: Vec<i64> = tokens.iter().map(|&token| token.into()).collect();
        if self.pasts.is_empty() {
            let held = cache.heads(0, slot)?.next().context("the cache has no room")?;
            held[length..total].iter_mut().zip(tokens).for_each(|(held, &token)| *held = token as f32);
            ids = held[..total].iter().map(|&token| token as i64).collect();
        }
        let mut inputs = Vec::new();
        for (name, element) in &self.integers {
            let values = match name.as_str() {
                TOKENS => ids.clone(),
                MASK => vec![1; total],
                _ => ((total - ids.len()) as i64..total as i64).collect(),
            };
            inputs.push((name.as_str(), integers(values, *element)?));
        }
        for (index, past) in self.pasts.iter().enumerate() {
            inputs.push((past.input.as_str(), self.past(cache, index, slot)?));
        }
        let outputs = body.run(inputs)?;
        let values = |name: &str, expected: usize| {
            let values = outputs
                .get(name)
                .with_context(|| format!("it gave no {name}"))?
                .try_extract_tensor::<f32>()?
                .1;
            ensure!(
                values.len() == expected,
                "its output {name} does not have the sizes that its configuration gives"
            );
            Ok(values)
        };
        states.extend_from_slice(
            &values(STATES, ids.len() * self.width)?[(ids.len() - tokens.len()) * self.width..],
        );
        let (width, heads) = (self.layout.head_dim, self.layout.heads);
        for (index, past) in self.pasts.iter().enumerate() {
            for (held, present) in cache
                .heads(index, slot)?
                .zip(values(&past.output, heads * total * width)?.chunks(total * width))
            {
                held[length * width..total * width].copy_from_slice(&present[length * width..]);
            }
        }
        cache.lengths[slot] = total;
        Ok(())
    }
}
