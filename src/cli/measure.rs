//! `cotlake measure`

use std::path::PathBuf;

use crate::capture::measure::{self, Kind};
use crate::store::Store;

#[derive(clap::Args)]
#[command(subcommand_value_name = "KIND", subcommand_help_heading = "Kinds")]
pub struct Arguments {
    /// The store
    store: PathBuf,
    #[command(subcommand)]
    kind: Kind,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        measure::measure(&Store::open(&self.store)?, &self.kind)
    }
}
