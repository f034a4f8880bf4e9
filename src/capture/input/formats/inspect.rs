//! Inspect's `.eval` logs: zip archives with a JSON file for each sample.

use std::fs::File;
use std::io::BufReader;

use anyhow::{Context, Result, ensure};
use zip::ZipArchive;

use super::{json, unsupported};
use crate::input::Fields;
use crate::input::place::{Accept, Place};

pub fn read(file: File, fields: &Fields, place: &Place, accept: Accept) -> Result<()> {
    let foreign =
        || format!("{place} is a workbook or a zip archive; save the sheet as CSV, or unpack the archive");
    let mut archive = ZipArchive::new(file).ok().with_context(foreign)?;
    let names: Vec<String> = archive.file_names().flatten().map(String::from).collect();
    for (ending, is) in [("/data.pkl", "a PyTorch file"), (".npy", "a NumPy archive")] {
        ensure!(!names.iter().any(|name| name.ends_with(ending)), unsupported::foreign(place, is));
    }
    ensure!(names.iter().any(|name| name == "header.json" || name == "_journal/start.json"), foreign());
    let mut samples =
        Vec::from_iter(names.iter().filter(|name| name.starts_with("samples/") && name.ends_with(".json")));
    // Inspect writes samples in the order in which they finish. Sorting by length first puts 2 before 10.
    samples.sort_by_key(|name| (name.len(), *name));
    for name in samples {
        let sample = archive.by_name(name).with_context(|| format!("cannot read {name} in {place}"))?;
        json::read(BufReader::new(sample), fields, &place.of_part(name), accept)?;
    }
    Ok(())
}
