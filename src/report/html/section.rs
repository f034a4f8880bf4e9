//! A section of the page: tables, each followed by the figures of the same model and data set.

use anyhow::Result;
use cotlake_eval::Table;
use cotlake_query::Catalog;
use serde::Serialize;

use super::figures::{self, Figure, Recipe};
use crate::sheet::{Sheet, sheets};

/// A table, some figures, or both.
#[derive(Serialize)]
struct Block {
    #[serde(flatten)]
    sheet: Sheet,
    figures: Vec<Figure>,
}

/// One section of the page.
#[derive(Default, Serialize)]
pub struct Section {
    id: &'static str,
    title: &'static str,
    about: &'static str,
    blocks: Vec<Block>,
    notes: Vec<String>,
}

impl Section {
    /// An empty section, whose first sentence is `about`.
    pub fn new(id: &'static str, title: &'static str, about: &'static str) -> Self {
        Self { id, title, about, ..Self::default() }
    }

    /// Adds a table's sheets and notes. A sheet with no title gets `title`.
    pub fn add(&mut self, table: &Table, title: &str) -> Result<()> {
        for mut sheet in sheets(table)?.into_iter().filter(|sheet| !sheet.headings.is_empty()) {
            sheet.title.resize(sheet.title.len().max(1), title.into());
            self.blocks.push(Block { sheet, figures: Vec::new() });
        }
        for note in &table.notes {
            self.notes.extend((!self.notes.contains(note)).then(|| note.clone()));
        }
        Ok(())
    }

    /// Draws a store's figures. Each goes below the first table whose subject is `prefix` followed by the
    /// figure's panel, or at the end of the section if there is no such table.
    pub fn add_figures(&mut self, catalog: &Catalog, recipes: &[Recipe], prefix: &str) -> Result<()> {
        for (panel, figures) in figures::draw(catalog, recipes)? {
            let subject = Some(format!("{prefix}{panel}"));
            match self.blocks.iter_mut().find(|block| block.sheet.subject == subject) {
                Some(block) => block.figures.extend(figures),
                None => self.blocks.push(Block {
                    sheet: Sheet { title: Vec::from_iter(subject.clone()), subject, ..Sheet::default() },
                    figures,
                }),
            }
        }
        Ok(())
    }
}
