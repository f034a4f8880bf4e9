//! Where a row is in its input, for messages.

use std::rc::Rc;

use anyhow::Result;
use serde_json::{Map, Value};

/// Receives a file's rows.
pub type Accept<'a> = &'a mut dyn FnMut(Map<String, Value>, Place) -> Result<()>;

/// Where a row is, for messages.
#[derive(Clone)]
pub struct Place {
    file: Rc<str>,
    within: Option<(&'static str, u64)>,
}

impl Place {
    /// A whole file.
    pub fn whole(file: &str) -> Self {
        Self { file: file.into(), within: None }
    }

    /// A line, row or other numbered unit of this file.
    pub fn at(&self, unit: &'static str, number: u64) -> Self {
        Self { file: self.file.clone(), within: Some((unit, number)) }
    }

    /// One of the files in an archive.
    pub fn of_part(&self, name: &str) -> Self {
        Self::whole(&format!("{}, {name}", self.file))
    }

    /// The file.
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
