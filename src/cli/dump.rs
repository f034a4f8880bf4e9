//! `cotlake dump`

use std::path::PathBuf;

use crate::capture::{Dumper, Settings};

#[derive(clap::Args)]
pub struct Arguments {
    /// A hub name, or a folder with config.json, tokenizer.json and safetensors
    #[arg(long, value_name = "NAME|DIR")]
    model: String,
    /// The store to create, resume or add to
    #[arg(long, value_name = "DIR")]
    store: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        Dumper::new(&self.model, &self.store).dump(&self.settings)
    }
}
