//! Running a model: prefill of one sequence, decoding of a batch, and the LM head.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use cotlake_core::math::logits::{self, Summary};
use ort::environment::Environment;
use ort::memory::MemoryInfo;
use ort::session::Session;
use ort::session::builder::SessionBuilder;
use ort::value::{Tensor, TensorRef};

use crate::export::Interface;
use crate::kv_cache::Layout;
use crate::{
    Architecture, Checkpoint, Device, Family, KvCache, Patch, Setup, Variant, convert, graph, ort_dylib,
    patch,
};

/// The environment variable that a program should set to 1 before it starts any thread. On a CPU, ONNX
/// Runtime's plain attention takes up to 40% less time than its flash attention, and only this variable
/// selects it.
pub const PLAIN_ATTENTION: &str = "ORT_GQA_DISABLE_FLASH_ATTENTION";
/// The most bytes of logits that one call of the LM head should return.
const LOGITS_BYTES: usize = 64 << 20;

/// A graph's output of hidden states or logits, with one row for each token.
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
    layout: Layout,
    body: Session,
    head: Session,
    /// How to call the body graph, if the model is an ONNX export.
    interface: Option<Interface>,
}

fn builder(environment: &Environment, device: Device, threads: usize) -> Result<SessionBuilder> {
    let on_cpu = || -> ort::Result<SessionBuilder> {
        Ok(Session::builder(environment)?
            .with_intra_threads(threads)?
            // Shapes change with every call, so a memory plan for one shape would only waste memory.
            .with_memory_pattern(false)?
            // Idle threads must not spin: between calls the other graph and the caller need the cores.
            .with_config_entry("session.force_spinning_stop", "1")?)
    };
    let builder = on_cpu()?;
    if device == Device::Cpu {
        return Ok(builder);
    }
    // Without `error_on_failure` and `with_disable_cpu_fallback`, ONNX Runtime would silently run some or all
    // of the graph on the CPU.
    let provider = ort::ep::CUDA::default().build().error_on_failure();
    builder.with_execution_providers([provider]).and_then(SessionBuilder::with_disable_cpu_fallback).map_err(|error| {
        anyhow!("cannot start CUDA; it needs CUDA 13 and cuDNN 9 on the library path, and --device cuda for all of a command: {error}")
    })
}

fn session(mut builder: SessionBuilder, path: &Path, device: Device) -> Result<Session> {
    builder.commit_from_file(path).with_context(|| match device {
        Device::Cpu => {
            format!("cannot load {}; delete its folder to convert the model again", path.display())
        }
        Device::Cuda => {
            format!("the GPU cannot run all of {}; it needs bf16, and room for the weights", path.display())
        }
    })
}

impl Network {
    /// Fetches ONNX Runtime and converts the model if need be. Call it before loading several copies in
    /// parallel, so that each does not repeat that work.
    pub fn prepare(checkpoint: &Checkpoint, setup: Setup) -> Result<()> {
        ort_dylib::environment(setup.device, &checkpoint.files.events)?;
        checkpoint.export.is_none().then(|| convert::cached(checkpoint, setup)).transpose().map(drop)
    }

    /// Loads a model. A safetensors checkpoint is first converted to ONNX, unless the cache has the
    /// conversion.
    pub fn load(checkpoint: &Checkpoint, setup: Setup, threads: usize) -> Result<Self> {
        let environment = ort_dylib::environment(setup.device, &checkpoint.files.events)?;
        let builder = || builder(environment, setup.device, threads);
        let (architecture, Setup { variant, device, .. }) = (checkpoint.architecture.clone(), setup);
        let Some(export) = &checkpoint.export else {
            let (graphs, Architecture { num_layers: blocks, kv_heads, context, .. }) =
                (convert::cached(checkpoint, setup)?, &architecture);
            let layout = Layout {
                tensors: 2 * blocks,
                heads: *kv_heads,
                head_dim: architecture.padded_head_dim(),
                context: *context,
                device,
            };
            let (body, head) =
                (session(builder()?, &graphs.body, device)?, session(builder()?, &graphs.head, device)?);
            return Ok(Self { architecture, variant, layout, body, head, interface: None });
        };
        ensure!(
            variant != Variant::Patchable,
            "'{}' is an ONNX export, whose residual stream cannot be patched; name its checkpoint, or use --checks truncation,donor",
            checkpoint.name
        );
        let load = || -> Result<Self> {
            let (graphs, interface) = export.split(&architecture, variant)?;
            let [body, head] = graphs.map(|bytes| {
                let folder = export.data_folder.to_string_lossy();
                let builder = builder()?
                    .with_config_entry("session.model_external_initializers_file_folder_path", folder);
                anyhow::Ok(builder.map_err(ort::Error::<()>::from)?.commit_from_memory(&bytes)?)
            });
            Ok(Self {
                layout: interface.layout,
                architecture,
                variant,
                body: body?,
                head: head?,
                interface: Some(interface),
            })
        };
        load().with_context(|| format!("cannot use {}", export.files[0].display()))
    }

    /// Whether a token's hidden states depend on the other tokens of a call, so that a cached prefix cannot
    /// be reused. That is the case for dynamically quantised exports.
    pub fn depends_on_batch(&self) -> bool {
        self.interface.as_ref().is_some_and(|interface| interface.depends_on_batch)
    }

    /// The model's shape.
    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    /// A KV cache with `slots` empty sequences.
    pub fn cache(&self, slots: usize) -> Result<KvCache> {
        KvCache::new(self.layout, slots)
    }

    /// Appends tokens to the KV cache. Returns a row for each token: its hidden states at all layers,
    /// concatenated.
    ///
    /// A cache of one slot takes any number of tokens (prefill), and a larger one exactly one for each slot
    /// (decoding), because `GroupQueryAttention` supports no other batch on top of a cache.
    pub fn extend(&mut self, cache: &mut KvCache, tokens: &[u32]) -> Result<Rows> {
        self.extend_patched(cache, tokens, &[])
    }

    /// Like [`Self::extend`], with patches to the new tokens' hidden states. Patches need
    /// [`Variant::Patchable`].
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
        let width = self.architecture.state_values();
        if let Some(interface) = &self.interface {
            let mut states = Vec::new();
            for (slot, tokens) in tokens.chunks(new).enumerate() {
                interface
                    .extend(&mut self.body, cache, slot, tokens, &mut states)
                    .context("the model failed")?;
            }
            return Ok(Rows { tensor: Tensor::from_array(([tokens.len(), width], states))?, width });
        }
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
        for layer in (0..=self.architecture.num_layers).filter(|_| is_patchable) {
            let tensors = patch::tensors(patches, layer, [slots, new, self.architecture.hidden_size])?;
            for (name, tensor) in graph::patch_names(layer).into_iter().zip(&tensors) {
                binding.bind_input(name, tensor)?;
            }
        }
        binding.bind_output_to_device(graph::STATES, &MemoryInfo::default())?;
        let tensor = cache.with_views(move |tensors| {
            for (index, tensor) in tensors.iter_mut().enumerate() {
                let (past, present) = graph::cache_names(index);
                binding.bind_input(past, &*tensor)?;
                binding.bind_output(present, tensor)?;
            }
            let mut outputs = self.body.run_binding(&binding).context("the model failed")?;
            Ok(outputs.remove(graph::STATES).context("the model gave no states")?.downcast()?)
        })?;
        cache.lengths.iter_mut().for_each(|length| *length += new);
        Ok(Rows { tensor, width })
    }

    /// The most hidden-state values (tokens × `hidden_size`) to pass to one call of [`Self::logits`].
    pub fn head_chunk(&self) -> usize {
        (LOGITS_BYTES / size_of::<f32>() / self.architecture.vocabulary).max(1)
            * self.architecture.hidden_size
    }

    /// The next-token logits for each of these last-layer hidden states. Unless the variant is
    /// [`Variant::Normed`], the head applies the final norm and so accepts any layer's states.
    pub fn logits(&mut self, states: &[f32]) -> Result<Rows> {
        let width = self.architecture.hidden_size;
        let input = TensorRef::from_array_view(([states.len() / width, width], states))?;
        let mut outputs = self.head.run(ort::inputs![input]).context("the model's head failed")?;
        let tensor = outputs.remove(graph::LOGITS).context("the model gave no logits")?.downcast()?;
        let rows = Rows { tensor, width: self.architecture.vocabulary };
        ensure!(
            rows.values().len() == states.len() / width * rows.width,
            "the model's logits do not have the configuration's vocab_size"
        );
        Ok(rows)
    }

    /// Summarises the next-token distribution after each hidden state, with the log-probability of the
    /// matching item of `tokens`. The head runs in chunks, so any number of states may be passed.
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
