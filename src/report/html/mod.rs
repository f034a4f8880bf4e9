//! `cotlake report`: one self-contained HTML file.

mod chart;
mod figures;
mod fragment;
mod models;
mod overview;
mod page;
mod section;
mod viewer;

pub use chart::Shape;
pub use figures::{Recipe, recipe};
pub use fragment::fragment;
pub use overview::Overview;
pub use page::{Page, PageSettings};
pub use section::Section;
