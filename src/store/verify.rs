//! Checking files against their commits.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{Derived, Measured, Store, StoredFile, Table, files};
use crate::math::hash;

impl Store {
    fn damaged(&self, file: &StoredFile, fault: &str) -> Result<()> {
        let stem = file.name.split('.').next().unwrap_or_default();
        let remedy = if self.commit_path::<Measured>(stem).exists() {
            format!("restore it from a copy, or delete commits/measured/{stem}.json and measure again")
        } else if file.table.is_of_ebrm() {
            format!("restore it from a copy, or delete commits/planned/{stem}.json and train again")
        } else if self.commit_path::<Derived>(stem).exists() {
            "delete it and run `cotlake features`".to_owned()
        } else {
            format!("restore it from a copy, or delete commits/shards/{stem}.json and dump again")
        };
        bail!("{} {fault}; {remedy}", self.path_of(file).display())
    }

    /// The quick check that a file is there and has its size.
    pub fn verify_size(&self, file: &StoredFile) -> Result<()> {
        match std::fs::metadata(self.path_of(file)) {
            Ok(found) if found.len() == file.bytes => Ok(()),
            Ok(found) => {
                self.damaged(file, &format!("is damaged: it has {} bytes, not {}", found.len(), file.bytes))
            }
            Err(error) => self.damaged(file, &format!("is missing ({error})")),
        }
    }

    /// Checks every byte of a file.
    pub fn verify(&self, file: &StoredFile) -> Result<()> {
        self.verify_size(file)?;
        match hash::of_file(&self.path_of(file)) {
            Ok(checksum) if checksum == file.checksum => Ok(()),
            Ok(_) => self.damaged(file, "is damaged: its checksum differs"),
            Err(error) => self.damaged(file, &format!("cannot be read ({error})")),
        }
    }

    /// The Parquet files in the tables' folders that no commit names.
    pub fn strays(&self) -> Result<Vec<PathBuf>> {
        let committed: HashSet<PathBuf> = self.files()?.iter().map(|file| self.path_of(file)).collect();
        let mut strays = Vec::new();
        for table in Table::ALL {
            strays.extend(files::list(&self.root.join(table.name()), "parquet")?);
        }
        strays.retain(|path| !committed.contains(path));
        Ok(strays)
    }
}
