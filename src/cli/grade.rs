//! `cotlake grade`

use std::path::PathBuf;

use crate::capture::{self, Regrading};
use crate::store::Store;

#[derive(clap::Args)]
pub struct Arguments {
    /// The store
    store: PathBuf,
    #[command(flatten)]
    settings: Regrading,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        capture::regrade(&Store::open(&self.store)?, &self.settings)
    }
}
