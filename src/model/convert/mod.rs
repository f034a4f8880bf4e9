//! Turning a checkpoint into cached ONNX files.

mod file;
mod gpt2;
mod llama;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::graph::{self, Variant, WEIGHTS_FILE};
use super::weights::Weights;
use super::{Architecture, Checkpoint, Family, Precision, Setup, room};
use crate::math::hash;
use crate::{cache, scratch, terminal};
use file::WeightsFile;

/// Raised whenever the graphs or the layout of the weights change, so that none is reused.
const GRAPH_VERSION: u32 = 3;
/// The name of a head that is apart from the embedding.
pub const HEAD: &str = "lm_head.weight";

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
pub fn cached(checkpoint: &Checkpoint, setup: Setup) -> Result<Graphs> {
    let Setup { variant, precision, .. } = setup;
    let parent = cache::folder("models")?;
    let key = hash::fingerprint(format!("{GRAPH_VERSION} {} {}", checkpoint.revision, precision.name()));
    let folder = parent.join(&key);
    let cannot_write =
        || format!("cannot write to {}; free some space or set COTLAKE_CACHE", parent.display());
    if !folder.exists() {
        room::require(checkpoint, setup, &parent)?;
        let weights = Weights::open(&checkpoint.weight_files()?)?;
        terminal::note(format!("Converting {} to ONNX, once, in {}", checkpoint.name, folder.display()));
        // Jobs that start together each write a folder of their own, and the first to finish puts its in place.
        let scratch = scratch::folder(&parent).with_context(cannot_write)?;
        let unfinished = scratch.path().join(&key);
        std::fs::create_dir(&unfinished).with_context(cannot_write)?;
        let written = write(&checkpoint.architecture, &weights, precision, &unfinished).and_then(|()| {
            Ok(std::fs::rename(&unfinished, &folder)
                .or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?)
        });
        written.with_context(|| format!("cannot convert {} into {}", checkpoint.name, parent.display()))?;
    }
    Ok(graphs(&folder, variant))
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

/// The embedding's name in a checkpoint.
pub fn embedding_name(model: &Architecture) -> &'static str {
    if matches!(model.family, Family::Gpt2(_)) {
        "transformer.wte.weight"
    } else {
        "model.embed_tokens.weight"
    }
}

/// The head's. A tied checkpoint may hold the one table under either name; if it has both, `transformers` uses both.
pub fn head_name(model: &Architecture, weights: &Weights) -> &'static str {
    if model.tied && !weights.has(HEAD) { embedding_name(model) } else { HEAD }
}

fn write_tables(
    model: &Architecture,
    weights: &Weights,
    precision: Precision,
    out: &mut WeightsFile,
) -> Result<()> {
    let (shape, head) = ([model.vocabulary, model.width], head_name(model, weights));
    let embedding =
        Some(embedding_name(model)).filter(|name| !model.tied || weights.has(name)).unwrap_or(head);
    let mut table = weights.read(embedding, &shape)?;
    out.add("embedding", &shape, &table)?;
    let fingerprint = |table: &[f32]| hash::fingerprint(bytemuck::cast_slice(table));
    let first = fingerprint(&table);
    if head != embedding {
        drop(table);
        table = weights.read(head, &shape)?;
    }
    if precision.bits().is_none() && fingerprint(&table) == first {
        out.placements.insert("head".into(), out.placements["embedding"].clone());
        return Ok(());
    }
    out.add_matrix("head", model.width, &table)
}

fn write(model: &Architecture, weights: &Weights, precision: Precision, folder: &Path) -> Result<()> {
    let mut out = WeightsFile::create(&folder.join(WEIGHTS_FILE), precision)?;
    match model.family {
        Family::Llama(llama) => llama::write(model, &llama, weights, &mut out)?,
        Family::Gpt2(_) => gpt2::write(model, weights, &mut out)?,
        Family::Export => bail!("an ONNX export needs no conversion"),
    }
    write_tables(model, weights, precision, &mut out)?;
    // Older checkpoints also hold GPT-2's causal masks, and Llama's frequencies.
    let is_buffer = |name: &&str| {
        [".attn.bias", ".attn.masked_bias", ".inv_freq"].iter().any(|ending| name.ends_with(ending))
    };
    if let Some(name) = weights.unread().into_iter().find(|name| !is_buffer(name)) {
        bail!(
            "the weights hold {name}, for which config.json has no place; check that both are of one model"
        );
    }
    let placements = out.finish()?;
    for variant in [Variant::Normed, Variant::Raw, Variant::Patchable] {
        let Graphs { body, head } = graphs(folder, variant);
        for (path, bytes) in [
            (body, graph::body(model, &placements, variant)),
            (head, graph::head(model, &placements, variant)),
        ] {
            let mut file = File::create(path)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Device, library};

    /// The CPU has no kernels in bf16, but the runtime checks all of a graph's types and shapes before it looks for any.
    #[test]
    fn the_graphs_for_a_card_are_well_formed() {
        for name in ["architectures/qwen3", "architectures/llama-biased", "tiny-gpt2"] {
            let checkpoint =
                Checkpoint::find(&format!("{}/tests/data/{name}", env!("CARGO_MANIFEST_DIR")), None).unwrap();
            let (folder, weights) =
                (tempfile::tempdir().unwrap(), Weights::open(&checkpoint.weight_files().unwrap()).unwrap());
            write(&checkpoint.architecture, &weights, Precision::Bf16, folder.path()).unwrap();
            let Graphs { body, head } = graphs(folder.path(), Variant::Patchable);
            for path in [body, head] {
                let mut builder =
                    ort::session::Session::builder(library::environment(Device::Cpu).unwrap()).unwrap();
                let fault = builder.commit_from_file(path).err().map(|error| error.to_string());
                assert!(
                    fault.as_ref().is_none_or(
                        |fault| fault.contains("find an implementation") || fault.contains("find kernel")
                    ),
                    "{fault:?}"
                );
            }
        }
    }
}
