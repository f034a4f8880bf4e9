//! Turning a checkpoint into cached ONNX files.

mod file;
mod gpt2;
mod llama;
mod padding;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cotlake_core::{cache, hash, scratch};

use crate::graph::{self, Variant, WEIGHTS_FILE};
use crate::weights::Weights;
use crate::{Architecture, Checkpoint, Family, Precision, Setup, memory_check};
use file::WeightsFile;

/// Part of the cache key. Raise it whenever the graphs or the weights' layout change, so that stale
/// conversions are not reused.
const GRAPH_VERSION: u32 = 3;
/// The tensor name of an LM head that is stored separately from the embedding.
pub const HEAD: &str = "lm_head.weight";

/// The graph files of a checkpoint.
pub struct Graphs {
    /// The graph from token ids to the hidden states of all layers.
    pub body: PathBuf,
    /// The graph from the last layer's hidden states to logits.
    pub head: PathBuf,
}

fn graphs(folder: &Path, variant: Variant) -> Graphs {
    let variant = format!("-{variant:?}").to_lowercase();
    Graphs {
        body: folder.join(format!("body{variant}.onnx")),
        head: folder.join(format!("head{variant}.onnx")),
    }
}

/// The checkpoint's graph files in the cache. The first call for a revision and precision converts the model.
pub fn cached(checkpoint: &Checkpoint, setup: Setup) -> Result<Graphs> {
    let Setup { variant, precision, .. } = setup;
    let parent = cache::folder("models")?;
    let key = hash::fingerprint(format!("{GRAPH_VERSION} {} {}", checkpoint.revision, precision.name()));
    let folder = parent.join(&key);
    let cannot_write =
        || format!("cannot write to {}; free some space or set COTLAKE_CACHE", parent.display());
    if !folder.exists() {
        memory_check::require(checkpoint, setup, &parent)?;
        let weights = Weights::open(&checkpoint.weight_files()?)?;
        checkpoint.files.events.note(format!(
            "Converting {} to ONNX, once, in {}",
            checkpoint.name,
            folder.display()
        ));
        // Concurrent jobs each convert into their own folder, and the first to finish renames its into place.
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

/// The tensor name of the token embedding in a checkpoint.
pub fn embedding_name(model: &Architecture) -> &'static str {
    if matches!(model.family, Family::Gpt2(_)) {
        "transformer.wte.weight"
    } else {
        "model.embed_tokens.weight"
    }
}

/// The tensor name of the LM head in a checkpoint. A tied checkpoint may store the shared matrix under either
/// name; if it has both, `transformers` uses both.
pub fn head_name(model: &Architecture, weights: &Weights) -> &'static str {
    if model.tied && !weights.has(HEAD) { embedding_name(model) } else { HEAD }
}

fn write_tables(
    model: &Architecture,
    weights: &Weights,
    precision: Precision,
    out: &mut WeightsFile,
) -> Result<()> {
    let (shape, head) = ([model.vocabulary, model.hidden_size], head_name(model, weights));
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
    out.add_matrix("head", model.hidden_size, &table)
}

fn write(model: &Architecture, weights: &Weights, precision: Precision, folder: &Path) -> Result<()> {
    let mut out = WeightsFile::create(&folder.join(WEIGHTS_FILE), precision)?;
    match model.family {
        Family::Llama(llama) => llama::write(model, &llama, weights, &mut out)?,
        Family::Gpt2(_) => gpt2::write(model, weights, &mut out)?,
        Family::Export => bail!("an ONNX export needs no conversion"),
    }
    write_tables(model, weights, precision, &mut out)?;
    // Older checkpoints also hold buffers that are not needed: GPT-2's causal masks and Llama's `inv_freq`.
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
    use std::collections::BTreeMap;

    use prost::Message;

    use super::*;
    use crate::onnx::{Model, Tensor};
    use crate::{Device, ort_dylib};

    fn converted(name: &str, precision: Precision) -> tempfile::TempDir {
        let path = format!("{}/../../tests/data/{name}", env!("CARGO_MANIFEST_DIR"));
        let checkpoint = Checkpoint::find(&path, None, &Default::default()).unwrap();
        let weights = Weights::open(&checkpoint.weight_files().unwrap()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        write(&checkpoint.architecture, &weights, precision, folder.path()).unwrap();
        folder
    }

    /// A graph's operators apart from casts, and the bytes of each weight in the file of weights.
    fn contents(path: &Path) -> (Vec<String>, BTreeMap<String, Vec<u8>>) {
        let graph = Model::decode(&std::fs::read(path).unwrap()[..]).unwrap().graph.unwrap();
        let file = std::fs::read(path.with_file_name(WEIGHTS_FILE)).unwrap();
        let weight = |bytes| {
            let tensor = Tensor::decode(bytes).unwrap();
            let number =
                |key| tensor.external_data.iter().find(|entry| entry.key == key)?.value.parse::<usize>().ok();
            Some((tensor.name.clone(), file[number("offset")?..][..number("length")?].to_vec()))
        };
        let operators = graph.nodes.into_iter().map(|node| node.operator).filter(|name| name != "Cast");
        (operators.collect(), graph.initializers.into_iter().filter_map(weight).collect())
    }

    /// The CPU cannot run the bf16 graphs, so they are compared with the float32 ones, whose results other
    /// tests check.
    #[test]
    fn the_bf16_graphs_are_the_float32_ones_with_rounded_weights() {
        for name in ["architectures/qwen3", "architectures/llama-biased", "tiny-gpt2"] {
            let folders = [Precision::F32, Precision::Bf16].map(|precision| converted(name, precision));
            let [exact, rounded] = folders.each_ref().map(|folder| graphs(folder.path(), Variant::Patchable));
            for (exact, rounded) in [(exact.body, rounded.body), (exact.head, rounded.head)] {
                let ((operators, mut weights), found) = (contents(&exact), contents(&rounded));
                // Rounds float32 to the nearest bf16, with ties to even.
                let round = |bits: u32| ((bits + 0x7fff + (bits >> 16 & 1)) >> 16) as u16;
                for bytes in weights.values_mut() {
                    *bytes = bytes
                        .as_chunks()
                        .0
                        .iter()
                        .flat_map(|&word| round(u32::from_le_bytes(word)).to_le_bytes())
                        .collect();
                }
                assert!(!weights.is_empty() && found.1 == weights, "{name}");
                assert_eq!(found.0, operators);
                // ONNX Runtime checks all types and shapes before it looks for kernels, so a missing CPU
                // kernel is the only error allowed.
                let environment = ort_dylib::environment(Device::Cpu, &Default::default()).unwrap();
                if let Err(fault) =
                    ort::session::Session::builder(environment).unwrap().commit_from_file(rounded)
                {
                    assert!(
                        ["find an implementation", "find kernel"]
                            .iter()
                            .any(|end| fault.to_string().contains(end)),
                        "{fault}"
                    );
                }
            }
        }
    }
}
