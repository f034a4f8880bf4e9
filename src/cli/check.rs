//! `cotlake check`

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;
use indicatif::DecimalBytes;
use rayon::prelude::*;

use crate::store::{Replaced, Store};
use crate::terminal::{self, count};

#[derive(clap::Args)]
pub struct Arguments {
    /// The store
    store: PathBuf,
    /// First drops what is damaged, so that a rerun makes it again
    #[arg(long)]
    repair: bool,
}

fn repair(store: &Store) -> anyhow::Result<()> {
    let dropped = store.repair()?;
    for (names, remedy) in [
        (dropped.shards, "repeat the dump or import, and any `cotlake grade` that followed it"),
        (dropped.measured, "measure or train again"),
        (dropped.planned, "train again"),
        (dropped.derived, "it is computed again when needed"),
    ] {
        names.iter().for_each(|name| terminal::note(format!("Dropped {name}; {remedy}")));
    }
    Ok(())
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        let store = Store::open_any(&self.store)?;
        store.datasets()?;
        store.runs()?;
        if self.repair {
            repair(&store)?;
        }
        let files = store.files()?;
        let faults: Vec<anyhow::Error> = files
            .par_iter()
            .filter_map(|file| store.verify(file).err())
            .filter(|fault| !fault.is::<Replaced>())
            .collect();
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
