//! Reading questions and responses from users' files, in many formats and layouts.
//!
//! A source names files, a format turns each into rows, a layout flattens the rows of a known tool,
//! and a table of aliases gives each field its role.

mod choices;
mod corrections;
mod doubts;
mod file;
mod finish_reasons;
mod formats;
mod gold;
mod layouts;
mod literal;
mod mapping;
mod place;
mod record;
mod remote;
mod responses;
mod roles;
mod row;
mod sources;
mod to_record;

use anyhow::{Context, Result, ensure};
use cotlake_core::{Events, tasks};

pub use choices::ChoiceSurvey;
pub use corrections::Correction;
pub use finish_reasons::was_cut_off;
use layouts::Layouts;
pub use mapping::Mapping;
use place::Place;
pub use record::{ChoiceGold, Doubt, Record, Response, Step};
pub use responses::label;
use roles::FieldFlag;
pub use roles::Fields;
use row::Row;
pub use sources::{default_name, is_path, is_remote, require_present};

/// Passes every row of the sources to `visit`, in order, with its layout flattened. Returns which fields were
/// used for which roles.
fn each_row(
    sources: &[String],
    fields: &Fields,
    events: &Events,
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<Mapping> {
    let (built_in, sources): (Vec<String>, Vec<String>) =
        sources.iter().cloned().partition(|source| tasks::name(source).is_some());
    let (flags, mapping) = (&fields.roles, Mapping::default());
    let files = sources::expand(&sources, &mapping, events)?;
    let mut layouts = Layouts::default();
    let mut deliver = |row: Row, place: &Place| visit(row).with_context(|| place.to_string());
    for source in &built_in {
        for (number, row) in tasks::rows(source)?.enumerate() {
            deliver(Row::new(serde_json::from_value(row)?, flags, number, &mapping), &Place::whole(source))?;
        }
    }
    for file in &files {
        let mut number = 0;
        let mut accept = |object, place: Place| {
            let mut row = Row::new(object, flags, number, &mapping);
            number += 1;
            if files.len() > 1 {
                row.set_default("file", file.label.clone().into());
            }
            match layouts.flatten(row, &place).with_context(|| place.to_string())? {
                Some(row) => deliver(row, &place),
                None => Ok(()),
            }
        };
        if file.path.is_dir() {
            accept(layouts::anchors::read(file)?, Place::whole(&file.shown))?;
        } else {
            formats::read(file, fields, &mut accept)?;
        }
        if number == 0 {
            mapping.warn(format!("{} holds no rows", file.shown));
        }
    }
    for (row, place) in layouts.finish(&mapping)? {
        deliver(row, &place)?;
    }
    mapping.require_found(flags).with_context(|| [built_in, sources].concat().join(", "))?;
    Ok(mapping)
}

/// Reads the sources and hands each record to `sink`, in order.
pub fn read(
    sources: &[String],
    fields: &Fields,
    events: &Events,
    mut sink: impl FnMut(Record) -> Result<()>,
) -> Result<Mapping> {
    let mut any = false;
    let mapping = each_row(sources, fields, events, |row| {
        let record = to_record::record(row)?;
        any = true;
        sink(record)
    })?;
    ensure!(any, "{} holds no rows; it needs at least one question", sources.join(", "));
    Ok(mapping)
}

/// Reads a file of gold answers or labels, whose rows need no question.
pub fn read_corrections(
    source: &str,
    fields: &Fields,
    labels: bool,
    events: &Events,
) -> Result<Vec<Correction>> {
    let mut corrections = Vec::new();
    each_row(&[source.to_owned()], fields, events, |row| {
        corrections.extend(corrections::corrections(row, labels)?);
        Ok(())
    })?;
    Ok(corrections)
}

#[cfg(test)]
mod tests;
