//! Pipeline files that train EBRM, and so name no language model and no data set.

use std::path::Path;

use anyhow::{Context, Result, bail};
use cotlake_ebrm::Ebrm;

use super::overrides::Overrides;
use super::section::Section;

/// The name of the EBRM store's folder in the pipeline's `out` folder.
pub const STORE: &str = "ebrm";

/// Parses a `[[train]]` section of kind `ebrm`. `defaults` are the keys above all sections of the file.
pub fn training(mut section: Section, defaults: &Section, out: &Path, overrides: &Overrides) -> Result<Ebrm> {
    section.take("kind");
    if let Some(name) = section.take("name") {
        section.set("run", name.values);
    }
    section.inherit(defaults);
    if let Some(entry) = section.take("store") {
        bail!("{}: the runs go into '{STORE}' below `out`; remove 'store'", entry.place);
    }
    section.set("store", vec![out.join(STORE).to_string_lossy().into_owned()]);
    for (key, value) in [("updates", overrides.updates), ("test-examples", overrides.limit)] {
        value.inspect(|value| section.set(key, vec![value.to_string()]));
    }
    let ebrm: Ebrm = section.parse()?;
    ebrm.check().context(section.place)?;
    Ok(ebrm)
}
