//! Where a row is in its input, for messages.

use std::rc::Rc;

use anyhow::Result;
use serde_json::{Map, Value};

/// The callback to which a file's reader passes each row, with the row's place.
pub type Accept<'a> = &'a mut dyn FnMut(Map<String, Value>, Place) -> Result<()>;

/// Where a row is, for messages.
#[derive(Clone)]
pub struct Place {
    file: Rc<str>,
    within: Option<(&'static str, u64)>,
}

impl Place {
    /// The place of a whole file, with no line or row number.
    pub fn whole(file: &str) -> Self {
        Self { file: file.into(), within: None }
    }

    /// A line, row or other numbered unit of this file.
    pub fn at(&self, unit: &'static str, number: u64) -> Self {
        Self { file: self.file.clone(), within: Some((unit, number)) }
    }

    /// The place of the member `name` of this archive.
    pub fn of_part(&self, name: &str) -> Self {
        Self::whole(&format!("{}, {name}", self.file))
    }

    /// The file's name, as messages show it.
    pub fn file(&self) -> &str {
        &self.file
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}", self.file)?;
        self.within.map_or(Ok(()), |(unit, number)| write!(out, ", {unit} {number}"))
    }
}
