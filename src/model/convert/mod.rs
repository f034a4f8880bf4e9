//! Converting a checkpoint's weights, once, into a file in the cache that ONNX Runtime maps into memory.

mod experts;
mod projection;
mod tensors;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use cotlake_core::{cache, hash, scratch};

use crate::kernels::Format;
use crate::onnx::Element;
use crate::weights::Weights;
use crate::weights_file::{Converted, Storage, WEIGHTS_FILE, WeightsFile};
use crate::{Architecture, Checkpoint, Device, Precision, Setup, memory};
pub use tensors::head_name;

/// Part of the cache key. Raise it whenever the layout of the weights changes, so that stale conversions are
/// not reused.
const LAYOUT_VERSION: u32 = 5;
const PLACEMENTS_FILE: &str = "weights.json";

impl Storage {
    /// The storage that a setup needs. A bf16 checkpoint has one file for both `f32` and `bf16`.
    fn of(model: &Architecture, setup: Setup) -> Self {
        match setup.precision {
            _ if setup.device == Device::Emulated => Self::Plain(Element::Float),
            _ if setup.device != Device::Cpu => Self::Plain(Element::Bfloat16),
            Precision::Int8 => Self::Rounded(Format::Int8),
            Precision::Int4 => Self::Rounded(Format::Int4),
            Precision::Bf16 if !model.is_bf16 => Self::Rounded(Format::Bf16),
            _ => Self::Exact,
        }
    }
}

/// The checkpoint's weights in the cache. The first call for a revision and a storage converts them.
pub fn cached(checkpoint: &Checkpoint, setup: Setup) -> Result<Converted> {
    let storage = Storage::of(&checkpoint.architecture, setup);
    let parent = cache::folder("models")?;
    let key = hash::fingerprint(format!("{LAYOUT_VERSION} {} {storage:?}", checkpoint.revision));
    let folder = parent.join(&key);
    let cannot_write =
        || format!("cannot write to {}; free some space or set COTLAKE_CACHE", parent.display());
    if !folder.exists() {
        memory::require(checkpoint, setup, &parent)?;
        let weights = checkpoint.weights(|_| true)?;
        let note = format!("Converting {} to ONNX, once, in {}", checkpoint.name, folder.display());
        checkpoint.files.events.note(note);
        // Concurrent jobs each convert into their own folder, and the first to finish renames its into place.
        let scratch = scratch::folder(&parent).with_context(cannot_write)?;
        let unfinished = scratch.path().join(&key);
        std::fs::create_dir(&unfinished).with_context(cannot_write)?;
        let written = write(&checkpoint.architecture, &weights, storage, &unfinished).and_then(|_| {
            Ok(std::fs::rename(&unfinished, &folder)
                .or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?)
        });
        written.with_context(|| format!("cannot convert {} into {}", checkpoint.name, parent.display()))?;
    }
    let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(folder.join(PLACEMENTS_FILE))?)?);
    let placements = read().with_context(|| damaged(&folder))?;
    Ok(Converted { folder, storage, placements })
}

/// The message for a conversion that cannot be loaded.
pub fn damaged(folder: &Path) -> String {
    format!("cannot load {}; delete that folder to convert the model again", folder.display())
}

/// Converts a model's weights into `folder`.
pub fn write(model: &Architecture, weights: &Weights, storage: Storage, folder: &Path) -> Result<Converted> {
    let mut out = WeightsFile::create(&folder.join(WEIGHTS_FILE), storage)?;
    tensors::write(model, weights, &mut out)?;
    // Older checkpoints also hold buffers that are not needed: causal masks, and the rotary embedding's `inv_freq`.
    let is_buffer = |name: &&str| {
        [".attn.bias", ".attention.bias", ".masked_bias", ".inv_freq"]
            .iter()
            .any(|ending| name.ends_with(ending))
    };
    if let Some(name) = weights.unread().into_iter().find(|name| !is_buffer(name)) {
        bail!(
            "the weights hold {name}, for which config.json has no place; check that both are of one model"
        );
    }
    let placements = out.finish()?;
    std::fs::write(folder.join(PLACEMENTS_FILE), serde_json::to_vec(&placements)?)?;
    File::options().write(true).open(folder.join(PLACEMENTS_FILE))?.sync_all()?;
    Ok(Converted { folder: folder.to_owned(), storage, placements })
}
