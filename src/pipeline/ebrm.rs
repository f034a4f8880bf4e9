//! Pipeline files that train EBRM, and so name no language model and no data set.

use std::path::Path;

use anyhow::{Context, Result, bail};
use cotlake_core::Events;
use cotlake_ebrm::Ebrm;

use super::overrides::Overrides;
use super::section::Section;
use crate::stores::TableRequest;

/// The name of the EBRM store's folder in the pipeline's `out` folder.
pub const STORE: &str = "ebrm";

/// Parses a `[[train]]` section of kind `ebrm`. `defaults` are the keys above all sections of the file.
pub fn training(mut section: Section, defaults: &Section, out: &Path, overrides: &Overrides) -> Result<Ebrm> {
    section.take("kind");
    section.rename("name", "run");
    section.inherit(defaults);
    if let Some(entry) = section.take("store") {
        bail!("{}: the runs go into '{STORE}' below `out`; remove 'store'", entry.place);
    }
    section.set("store", vec![out.join(STORE).to_string_lossy().into_owned()]);
    section.set_opt("updates", overrides.updates);
    section.set_opt("test-examples", overrides.limit);
    let ebrm: Ebrm = section.parse()?;
    ebrm.check().context(section.place)?;
    Ok(ebrm)
}

/// Parses a `[[table]]` section, in which the key `of` is `ebrm` by default.
pub fn table(mut section: Section) -> Result<TableRequest> {
    if section.get("of").is_none() {
        section.set("of", vec!["ebrm".into()]);
    }
    section.parse()
}

/// Warns if the command line has a flag that concerns only language models and their data sets.
pub fn warn_of_unused(overrides: &Overrides, events: &Events) {
    let Overrides { model, dataset, device, precision, max_new_tokens, think_budget, data, .. } = overrides;
    let of_model = !model.is_empty()
        || device.is_some()
        || precision.is_some()
        || max_new_tokens.or(*think_budget).is_some();
    if of_model || !dataset.is_empty() || data.is_some() {
        let flags = "--model, --device, --precision, --max-new-tokens, --think-budget, --dataset and --data";
        events.warn(format!("EBRM has no model and no data set, so {flags} change nothing"));
    }
}
