//! Turning a checkpoint into cached ONNX files.

mod gpt2;
mod llama;

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::graph::{self, Placement, Variant, WEIGHTS_FILE};
use super::weights::Weights;
use super::{Architecture, Checkpoint, Family};
use crate::math::hash;
use crate::{cache, terminal};

/// Raised whenever the graphs or the layout of the weights change, so that none is reused.
const GRAPH_VERSION: u32 = 2;
/// ONNX Runtime maps weights into memory; this suits every system's page size.
const ALIGNMENT: u64 = 1 << 16;
const HEAD: &str = "lm_head.weight";

/// The graph files of a checkpoint.
pub struct Graphs {
    /// From tokens to the states of all layers.
    pub body: PathBuf,
    /// From the last layer's states to logits.
    pub head: PathBuf,
}

fn graphs(folder: &Path, variant: Variant) -> Graphs {
    let variant = format!("-{variant:?}").to_lowercase();
    Graphs {
        body: folder.join(format!("body{variant}.onnx")),
        head: folder.join(format!("head{variant}.onnx")),
    }
}

/// The checkpoint's graphs, from the cache or else written there now.
pub fn cached(checkpoint: &Checkpoint, variant: Variant) -> Result<Graphs> {
    let parent = cache::folder("models")?;
    let key = hash::fingerprint(format!("{GRAPH_VERSION} {}", checkpoint.revision));
    let folder = parent.join(&key);
    let cannot_write =
        || format!("cannot write to {}; free some space or set COTLAKE_CACHE", parent.display());
    // Jobs that start together convert once. Where there are no locks, they must start one by one.
    let lock = File::create(parent.join(format!("{key}.lock"))).with_context(cannot_write)?;
    let _ = lock.lock();
    if !folder.exists() {
        let weights = Weights::open(&checkpoint.weight_files()?)?;
        terminal::note(format!("Converting {} to ONNX, once, in {}", checkpoint.name, folder.display()));
        let unfinished = parent.join(format!("{key}.unfinished"));
        std::fs::create_dir_all(&unfinished).with_context(cannot_write)?;
        let written = write(&checkpoint.architecture, &weights, &unfinished)
            .and_then(|()| Ok(std::fs::rename(&unfinished, &folder)?));
        if written.is_err() {
            let _ = std::fs::remove_dir_all(&unfinished);
        }
        written.with_context(|| format!("cannot convert {} into {}", checkpoint.name, parent.display()))?;
    }
    Ok(graphs(&folder, variant))
}

struct WeightsFile {
    file: BufWriter<File>,
    length: u64,
    placements: HashMap<String, Placement>,
}

impl WeightsFile {
    fn add(&mut self, name: &str, shape: &[usize], values: &[f32]) -> Result<()> {
        let offset = self.length.next_multiple_of(ALIGNMENT);
        self.file.write_all(&vec![0; (offset - self.length) as usize])?;
        self.file.write_all(bytemuck::cast_slice(values))?;
        self.length = offset + size_of_val(values) as u64;
        self.placements.insert(name.to_owned(), Placement { shape: shape.to_vec(), offset });
        Ok(())
    }
}

/// Widens each head's run of `unit`-sized items to the padded width. Rotation pairs item i with
/// item i + half, so each half is padded on its own.
fn pad_heads(model: &Architecture, values: Vec<f32>, unit: usize) -> Vec<f32> {
    if model.padded_head_width() == model.head_width {
        return values;
    }
    let zeros = vec![0.0; (model.padded_head_width() - model.head_width) / 2 * unit];
    values.chunks(model.head_width / 2 * unit).flat_map(|half| [half, &zeros].concat()).collect()
}

/// The embedding's name. A tied checkpoint may hold the one table under the head's.
fn embedding(model: &Architecture, weights: &Weights) -> &'static str {
    let name = match model.family {
        Family::Llama { .. } => "model.embed_tokens.weight",
        Family::Gpt2(_) => "transformer.wte.weight",
    };
    if model.tied && !weights.has(name) { HEAD } else { name }
}

/// The weights from the last layer to the logits, for what is trained through them.
pub struct Unembedding {
    /// The final norm's weight.
    pub gain: Vec<f32>,
    /// Its bias, if it is a layer norm; an RMS norm has none.
    pub bias: Option<Vec<f32>>,
    /// A row for each token.
    pub table: Vec<f32>,
}

impl Unembedding {
    /// That of a checkpoint.
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let (model, weights) = (&checkpoint.architecture, Weights::open(&checkpoint.weight_files()?)?);
        let vector = |name: &str| weights.read(name, &[model.width]);
        let (gain, bias) = match model.family {
            Family::Llama { .. } => (vector("model.norm.weight")?, None),
            Family::Gpt2(_) => (vector("transformer.ln_f.weight")?, Some(vector("transformer.ln_f.bias")?)),
        };
        let head = if model.tied { embedding(model, &weights) } else { HEAD };
        Ok(Self { gain, bias, table: weights.read(head, &[model.vocabulary, model.width])? })
    }
}

fn write(model: &Architecture, weights: &Weights, folder: &Path) -> Result<()> {
    let file = BufWriter::new(File::create(folder.join(WEIGHTS_FILE))?);
    let mut out = WeightsFile { file, length: 0, placements: HashMap::new() };
    let table = [model.vocabulary, model.width];
    match model.family {
        Family::Llama { rope_base } => llama::write(model, rope_base, weights, &mut out)?,
        Family::Gpt2(_) => gpt2::write(model, weights, &mut out)?,
    }
    out.add("embedding", &table, &weights.read(embedding(model, weights), &table)?)?;
    if model.tied {
        out.placements.insert("head".into(), out.placements["embedding"].clone());
    } else {
        out.add("head", &table, &weights.read(HEAD, &table)?)?;
    }
    out.file.into_inner()?.sync_all()?;
    for variant in [Variant::Normed, Variant::Raw, Variant::Patchable] {
        let Graphs { body, head } = graphs(folder, variant);
        for (path, bytes) in [
            (body, graph::body(model, &out.placements, variant)),
            (head, graph::head(model, &out.placements, variant)),
        ] {
            let mut file = File::create(path)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
        }
    }
    Ok(())
}
