//! `cotlake run`

use std::path::PathBuf;

use super::Output;
use crate::pipeline::{self, Overrides};

#[derive(clap::Args)]
pub struct Arguments {
    /// A TOML file, whose keys are the other commands' flags
    pipeline: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    output: Output,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        pipeline::run(&self.pipeline, &self.overrides, self.output.format)
    }
}
