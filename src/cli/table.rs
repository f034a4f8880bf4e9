//! `cotlake table`

use std::path::PathBuf;

use super::Output;
use crate::engine::{Engine, Resources};
use crate::methods::Choice;
use crate::report::{self, TableSettings};

#[derive(clap::Args)]
pub struct Arguments {
    /// The stores to compare
    #[arg(required = true, value_name = "STORE")]
    stores: Vec<PathBuf>,
    #[command(flatten)]
    settings: TableSettings,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    output: Output,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        let engine = Engine::new(&self.resources)?;
        super::with_stores(&self.stores, |stores| {
            report::table(&engine, stores, &self.choice, &self.settings)
        })?
        .print(self.output.format)
    }
}
