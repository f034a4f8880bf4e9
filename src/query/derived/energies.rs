//! The table `energies`, from `hidden`.

use anyhow::Result;
use cotlake_core::math::gram::{FEWEST_TOKENS, Gram, Points};
use cotlake_store::{EnergyRow, HiddenFile, ModelInfo, StoredFile, Table, TableWriter};
use rayon::prelude::*;

use super::cache::{DerivedCache, Group};

/// Whether `energies` must be derived. The dump leaves that to this stage when `hidden` has every layer.
pub fn is_due(group: &Group) -> bool {
    group.has_all_layers && group.has(Table::Hidden) && !group.has(Table::Energies)
}

/// The trace id, step index and Gram matrix, at one layer, of each step that has enough tokens.
fn grams(hidden: &HiddenFile, layer: usize, width: usize) -> Result<Vec<(i64, usize, Gram)>> {
    let (mut grams, mut current) = (Vec::new(), (0, 0));
    let mut finish_step = |(trace_id, step), states: &mut Points| {
        grams.extend((states.count() >= FEWEST_TOKENS).then(|| (trace_id, step, states.gram())));
        states.clear();
    };
    let mut states = Points::new(width);
    hidden.each_state(layer, |trace_id, step, state| {
        if (trace_id, step) != current {
            finish_step(std::mem::replace(&mut current, (trace_id, step)), &mut states);
        }
        states.push(state);
    })?;
    finish_step(current, &mut states);
    Ok(grams)
}

fn of_file(model: &ModelInfo, hidden: &HiddenFile) -> Result<Vec<EnergyRow>> {
    let grams = |&layer: &usize| Ok((layer, grams(hidden, layer, model.width)?));
    let (mut rows, mut lower) = (Vec::new(), Vec::<(i64, usize, Gram)>::new());
    // Only as many layers are in memory as there are threads.
    for layers in Vec::from_iter(1..model.layers).chunks(rayon::current_num_threads()) {
        for (layer, upper) in layers.par_iter().map(grams).collect::<Result<Vec<_>>>()? {
            // A layer is missing steps. A sum over only some layers would not be SARE, so no rows are
            // written.
            if layer > 1 && lower.len() != upper.len() {
                return Ok(Vec::new());
            }
            rows.par_extend(lower.par_iter().zip(&upper).map(|(&(trace_id, step, ref lower), upper)| {
                EnergyRow { trace_id, step, layer: layer - 1, energy: lower.energy(&upper.2) }
            }));
            lower = upper;
        }
    }
    Ok(rows)
}

pub fn write(cache: &DerivedCache, group: &Group, writer: &mut TableWriter) -> Result<()> {
    let store = cache.store;
    let files: Vec<&StoredFile> = group.files_of(Table::Hidden).collect();
    // Files are opened in parallel to verify checksums, but singly from S3, since each is copied to disk.
    let at_once = if cotlake_store::is_remote(store.root()) { 1 } else { rayon::current_num_threads() };
    for files in files.chunks(at_once) {
        for hidden in files.par_iter().map(|file| store.hidden(file)).collect::<Result<Vec<_>>>()? {
            writer.write_rows(&of_file(store.model(), &hidden)?)?;
        }
    }
    Ok(())
}
