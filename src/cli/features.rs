//! `cotlake features`

use std::path::PathBuf;

use crate::engine::{Engine, Resources};
use crate::methods::{Choice, Features};
use crate::store::Store;
use crate::terminal::{self, count};

#[derive(clap::Args)]
pub struct Arguments {
    /// The store
    store: PathBuf,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    resources: Resources,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        let (store, engine) = (Store::open(&self.store)?, Engine::new(&self.resources)?);
        let features = Features::all(&engine, &store, &self.choice)?;
        let methods = count(features.methods.len(), "method");
        terminal::note(format!("{methods} up to date; {} computed", count(features.computed(), "file")));
        Ok(())
    }
}
