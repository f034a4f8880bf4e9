//! `cotlake report`

use std::path::PathBuf;

use crate::engine::{Engine, Resources};
use crate::methods::Choice;
use crate::report::{self, PageSettings};

#[derive(clap::Args)]
pub struct Arguments {
    /// The stores to show
    #[arg(required = true, value_name = "STORE")]
    stores: Vec<PathBuf>,
    /// The file to write
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
    #[command(flatten)]
    settings: PageSettings,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    resources: Resources,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        let engine = Engine::new(&self.resources)?;
        super::with_stores(&self.stores, |stores| {
            report::page(&engine, stores, &self.choice, &self.settings, &self.out)
        })
    }
}
