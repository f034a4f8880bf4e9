//! The parts of the page, and filling its template with them.

use anyhow::Result;
use cotlake_core::escape_controls;
use cotlake_core::stats::Bootstrap;
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::overview::Overview;
use super::section::Section;
use super::viewer::Viewer;

/// The settings of a report.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct PageSettings {
    /// The traces of each store that the viewer holds; 0 for no viewer [default: what fits in 5 MB, up to 2000]
    #[arg(long, value_name = "N")]
    pub traces: Option<u32>,
    /// How intervals are found.
    #[command(flatten)]
    pub bootstrap: Bootstrap,
}

/// A report.
#[derive(Default)]
pub struct Page {
    /// Each store's overview, for the top of the page.
    pub stores: Vec<Overview>,
    /// The sections, in order.
    pub sections: Vec<Section>,
    pub(super) viewer: Viewer,
}

impl Page {
    /// The page as HTML.
    pub fn render(&self) -> Result<String> {
        let context = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "stores": self.stores,
            "sections": self.sections,
            "viewer": self.viewer,
            "style": include_str!("assets/style.css"),
            "scripts": [include_str!("assets/page.js"), include_str!("assets/trace.js"), include_str!("assets/list.js")],
        });
        render(include_str!("assets/page.html"), &context)
    }
}

/// Fills an HTML template. Its filter `inert` escapes control characters.
pub(super) fn render(template: &str, context: &Value) -> Result<String> {
    // The template's name ends in .html, which turns on minijinja's auto-escaping.
    let mut environment = Environment::new();
    environment.add_filter("inert", |text: &str| escape_controls(text));
    Ok(environment.render_named_str("page.html", template, Serde(context))?)
}
