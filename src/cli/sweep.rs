//! `cotlake sweep`

use std::path::PathBuf;

use super::Output;
use crate::engine::{Engine, Resources};
use crate::report::{self, SweepSettings};

#[derive(clap::Args)]
pub struct Arguments {
    /// The stores to sweep
    #[arg(required = true, value_name = "STORE")]
    stores: Vec<PathBuf>,
    #[command(flatten)]
    settings: SweepSettings,
    /// Prints the best γ and its held-out AUROC in place of the curve
    #[arg(long)]
    best: bool,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    output: Output,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        let engine = Engine::new(&self.resources)?;
        let sweep =
            super::with_stores(&self.stores, |stores| report::sweep(&engine, stores, &self.settings))?;
        if self.best { sweep.best } else { sweep.curve }.print(self.output.format)
    }
}
