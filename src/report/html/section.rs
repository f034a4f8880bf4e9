//! A section of the page: tables, each followed by the figures of the same model and data set.

use serde::Serialize;

use super::figures::Figure;
use crate::report::printer::{Report, Sheet, plain};
use crate::terminal::inert;

#[derive(Serialize)]
struct Cell {
    text: String,
    /// An estimate's interval and count, which are set lighter.
    interval: Option<String>,
    is_best: bool,
}

/// A table, some figures, or both.
#[derive(Default, Serialize)]
pub struct Block {
    title: Vec<String>,
    columns: Vec<String>,
    rows: Vec<Vec<Cell>>,
    figures: Vec<Figure>,
}

impl From<&Sheet> for Block {
    fn from(sheet: &Sheet) -> Self {
        let cell = |row: usize, column: usize| {
            let text = inert(&plain(&sheet.rows[row][column]));
            let split = text.split_once([' ', ',']).filter(|(value, _)| value.parse::<f64>().is_ok());
            let split = split.filter(|(_, rest)| rest.starts_with('[') || rest.starts_with(" n = "));
            let (text, interval) =
                split.map_or((text.clone(), None), |(value, rest)| (value.into(), Some(rest.trim().into())));
            Cell { text, interval, is_best: sheet.best.contains(&(row, column)) }
        };
        let rows = (0..sheet.rows.len())
            .map(|row| (0..sheet.columns.len()).map(|column| cell(row, column)).collect());
        let inert_all = |texts: &[String]| texts.iter().map(|text| inert(text)).collect();
        Self {
            title: inert_all(&sheet.title),
            columns: inert_all(&sheet.columns),
            rows: rows.collect(),
            figures: Vec::new(),
        }
    }
}

#[derive(Default, Serialize)]
pub struct Section {
    id: &'static str,
    title: &'static str,
    about: &'static str,
    blocks: Vec<Block>,
    notes: Vec<String>,
}

impl Section {
    pub fn new(id: &'static str, title: &'static str, about: &'static str) -> Self {
        Self { id, title, about, ..Self::default() }
    }

    /// Adds a result's tables and notes. A table with no title gets `title`.
    pub fn add(&mut self, report: &Report, title: &str) {
        for mut block in report.sheets.iter().map(Block::from) {
            block.title.resize(block.title.len().max(1), title.into());
            self.blocks.push(block);
        }
        for note in report.notes.iter().map(|note| inert(note)) {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }

    /// Adds figures below the first table that has this heading, or else at the end.
    pub fn illustrate(&mut self, heading: &str, figures: Vec<Figure>) {
        let heading = inert(heading);
        let is_about = |block: &&mut Block| {
            let title = block.title[0].replacen(" † on ", " on ", 1);
            title.strip_prefix(&heading).is_some_and(|rest| rest.is_empty() || rest.starts_with([',', ':']))
        };
        match self.blocks.iter_mut().find(is_about) {
            Some(block) => block.figures.extend(figures),
            None => self.blocks.push(Block { title: vec![heading], figures, ..Block::default() }),
        }
    }
}
