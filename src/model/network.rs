//! Running a model: extend one sequence, advance a batch of slots, apply the head.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ort::memory::MemoryInfo;
use ort::session::Session;
use ort::value::{Tensor, TensorRef};

use super::{Architecture, Checkpoint, Family, KvCache, Patch, Variant, convert, graph, library, patch};
use crate::math::logits::{self, Summary};

/// What one call of the head may return.
const LOGITS_BYTES: usize = 64 << 20;

/// Rows of equal length that a graph gave, one for each token.
pub struct Rows {
    tensor: Tensor<f32>,
    width: usize,
}

impl Rows {
    /// All values, row after row.
    pub fn values(&self) -> &[f32] {
        self.tensor.extract_tensor().1
    }

    /// The rows in order.
    pub fn iter(&self) -> std::slice::Chunks<'_, f32> {
        self.values().chunks(self.width)
    }
}

/// A model loaded into ONNX Runtime.
pub struct Network {
    architecture: Architecture,
    variant: Variant,
    body: Session,
    head: Session,
}

fn session(path: &Path, threads: usize) -> Result<Session> {
    let environment = library::environment()?;
    let load = || -> ort::Result<Session> {
        Session::builder(environment)?
            .with_intra_threads(threads)?
            // Shapes change with every call, so a plan made for one would only hold memory.
            .with_memory_pattern(false)?
            // Between calls the cores are needed for the other graph and for our own work.
            .with_config_entry("session.force_spinning_stop", "1")?
            .commit_from_file(path)
    };
    load().with_context(|| {
        format!("cannot load {}; delete its folder to convert the model again", path.display())
    })
}

impl Network {
    /// Loads a checkpoint, converting it first if that was never done.
    pub fn load(checkpoint: &Checkpoint, variant: Variant, threads: usize) -> Result<Self> {
        library::environment()?;
        let graphs = convert::cached(checkpoint, variant)?;
        Ok(Self {
            architecture: checkpoint.architecture.clone(),
            variant,
            body: session(&graphs.body, threads)?,
            head: session(&graphs.head, threads)?,
        })
    }

    /// The model's shape.
    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    /// A cache of empty slots.
    pub fn cache(&self, slots: usize) -> Result<KvCache> {
        KvCache::new(&self.architecture, slots)
    }

    /// Appends tokens to the cache and gives their states, each token's layers side by side.
    ///
    /// A cache of one slot takes any number of tokens, and a larger one exactly one for each slot:
    /// the attention operator runs no other batch on top of a cache.
    pub fn extend(&mut self, cache: &mut KvCache, tokens: &[u32]) -> Result<Rows> {
        self.extend_patched(cache, tokens, &[])
    }

    /// The same with changes to those states.
    pub fn extend_patched(&mut self, cache: &mut KvCache, tokens: &[u32], patches: &[Patch]) -> Result<Rows> {
        let is_patchable = self.variant == Variant::Patchable;
        ensure!(
            is_patchable || patches.is_empty(),
            "this graph of the model cannot change its residual stream"
        );
        let (slots, new) = (cache.slots(), tokens.len() / cache.slots());
        assert!(slots * new == tokens.len() && (slots == 1 || new == 1));
        let longest = cache.lengths.iter().max().unwrap_or(&0) + new;
        cache.reserve(longest)?;
        let ids: Vec<i64> = tokens.iter().map(|&token| token.into()).collect();
        let last: Vec<i32> = cache.lengths.iter().map(|length| (length + new - 1) as i32).collect();
        let mut binding = self.body.create_binding()?;
        binding.bind_input(graph::TOKENS, &Tensor::from_array(([slots, new], ids))?)?;
        binding.bind_input(graph::LAST_POSITIONS, &Tensor::from_array(([slots], last))?)?;
        binding.bind_input(graph::LONGEST, &Tensor::from_array(([1usize], vec![longest as i32]))?)?;
        if matches!(self.architecture.family, Family::Gpt2(_)) {
            let positions: Vec<i64> =
                cache.lengths.iter().flat_map(|&length| length as i64..(length + new) as i64).collect();
            binding.bind_input(graph::POSITIONS, &Tensor::from_array(([slots, new], positions))?)?;
        }
        for layer in (0..=self.architecture.blocks).filter(|_| is_patchable) {
            let tensors = patch::tensors(patches, layer, [slots, new, self.architecture.width])?;
            for (name, tensor) in graph::patch_names(layer).into_iter().zip(&tensors) {
                binding.bind_input(name, tensor)?;
            }
        }
        binding.bind_output_to_device(graph::STATES, &MemoryInfo::default())?;
        for (index, tensor) in cache.tensors.iter_mut().enumerate() {
            let (past, present) = graph::cache_names(index);
            binding.bind_input(past, &*tensor)?;
            binding.bind_output(present, tensor)?;
        }
        let mut outputs = self.body.run_binding(&binding).context("the model failed")?;
        let tensor = outputs.remove(graph::STATES).context("the model gave no states")?.downcast()?;
        cache.lengths.iter_mut().for_each(|length| *length += new);
        Ok(Rows { tensor, width: self.architecture.state_values() })
    }

    /// The most values that one call of [`Self::logits`] should be given.
    pub fn head_chunk(&self) -> usize {
        (LOGITS_BYTES / size_of::<f32>() / self.architecture.vocabulary).max(1) * self.architecture.width
    }

    /// The logits that follow each of these last-layer states. Without the final norm in the body, any layer's will do.
    pub fn logits(&mut self, states: &[f32]) -> Result<Rows> {
        let width = self.architecture.width;
        let input = TensorRef::from_array_view(([states.len() / width, width], states))?;
        let mut outputs = self.head.run(ort::inputs![input]).context("the model's head failed")?;
        let tensor = outputs.remove(graph::LOGITS).context("the model gave no logits")?.downcast()?;
        Ok(Rows { tensor, width: self.architecture.vocabulary })
    }

    /// Summarises the logits that follow each of any number of states, with the token that is asked about there.
    pub fn summaries(
        &mut self,
        states: &[f32],
        mut tokens: impl Iterator<Item = u32>,
    ) -> Result<Vec<Summary>> {
        let mut summaries = Vec::new();
        for states in states.chunks(self.head_chunk()) {
            for (row, token) in self.logits(states)?.iter().zip(&mut tokens) {
                let summary = logits::summarise(row, token);
                summaries.push(summary.context("the logits are not finite; check the model's weights")?);
            }
        }
        Ok(summaries)
    }
}
