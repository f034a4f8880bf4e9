//! `cotlake report`: one self-contained HTML file.

mod chart;
mod figures;
mod models;
mod overview;
mod page;
mod section;
mod viewer;

pub use chart::Shape;
pub use figures::{Recipe, recipe};
pub use overview::Overview;
pub use page::{Page, PageSettings};
pub use section::Section;
