//! Thought Anchors: a folder for each trace, with its problem, its solution and its sentences.

use std::path::Path;

use anyhow::{Context, Result, bail};
use cotlake_core::read_text;
use serde_json::{Map, Value};

use crate::input::file::InputFile;
use crate::input::roles::Role;
use crate::input::row::Row;

pub fn is_trace_folder(folder: &Path) -> bool {
    folder.join("problem.json").is_file() && folder.join("base_solution.json").is_file()
}

fn json(path: &Path) -> Result<Value> {
    serde_json::from_str(&read_text(path)?).with_context(|| format!("{} is not valid JSON", path.display()))
}

/// Merges the JSON files of one trace's folder into one row.
pub fn read(folder: &InputFile) -> Result<Map<String, Value>> {
    let mut row = Map::new();
    for name in ["problem.json", "base_solution.json"] {
        let path = folder.path.join(name);
        let Value::Object(fields) = json(&path)? else {
            bail!("{} must hold one JSON object", path.display())
        };
        row.extend(fields);
    }
    let sentences = ["chunks_labeled.json", "chunks.json"].map(|name| folder.path.join(name));
    if let Some(path) = sentences.iter().find(|path| path.is_file()) {
        let mut sentences = json(path)?;
        row.insert("steps".into(), sentences.get_mut("chunks").map(Value::take).unwrap_or(sentences));
    }
    row.entry("id").or_insert(folder.label.clone().into());
    // The layout is MODEL/[SETTINGS/]{correct,incorrect}_base_solution/PROBLEM.
    let whole = folder.path.canonicalize()?;
    let mut above = whole.iter().rev().skip(1).map(|name| name.to_string_lossy());
    if above.next().is_some_and(|kind| kind.ends_with("_base_solution"))
        && let Some(model) = above.find(|name| !name.starts_with("temperature_"))
    {
        row.entry("generator").or_insert(model.into());
    }
    Ok(row)
}

pub fn is_trace(row: &Row) -> bool {
    row.get("full_cot").is_some() && row.get("solution").is_some() && row.get("prompt").is_some()
}

pub fn flatten(row: &mut Row) {
    // `full_cot` only repeats the prompt and the solution.
    row.remove("full_cot");
    row.assign(Role::Response, "solution");
}
