//! `cotlake check`

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;
use indicatif::DecimalBytes;
use rayon::prelude::*;

use crate::store::Store;
use crate::terminal::{self, count};

#[derive(clap::Args)]
pub struct Arguments {
    /// The store
    store: PathBuf,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        let store = Store::open_any(&self.store)?;
        store.datasets()?;
        store.runs()?;
        let files = store.files()?;
        let faults: Vec<anyhow::Error> =
            files.par_iter().filter_map(|file| store.verify(file).err()).collect();
        faults.iter().for_each(terminal::error);
        for stray in store.strays()? {
            terminal::warn(format!(
                "{} is in no commit, so only other tools read it; dump again, or remove it",
                stray.display()
            ));
        }
        ensure!(faults.is_empty(), "{} of {} damaged", faults.len(), count(files.len(), "file"));
        let bytes = DecimalBytes(files.iter().map(|file| file.bytes).sum());
        Ok(writeln!(std::io::stdout(), "{}, {bytes}: all checksums match", count(files.len(), "file"))?)
    }
}
