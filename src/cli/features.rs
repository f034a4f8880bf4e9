//! `cotlake features`

use std::path::PathBuf;

use crate::capture::when_graded;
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
        let (store, engine) = (Store::open_any(&self.store)?, Engine::new(&self.resources)?);
        if !store.has_model() {
            terminal::note("EBRM's runs have no features to compute");
            return Ok(());
        }
        let features =
            when_graded(std::slice::from_ref(&store), || Features::all(&engine, &store, &self.choice))?;
        let methods = count(features.methods.len(), "method");
        terminal::note(format!("{methods} up to date; {} computed", count(features.computed(), "file")));
        Ok(())
    }
}
