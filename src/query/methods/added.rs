//! The methods that were added to a store. Each is saved in its own file, so that concurrent jobs cannot
//! overwrite each other's additions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use cotlake_store::{Store, identity};
use serde::{Deserialize, Serialize};

const FOLDER: &str = "methods";
/// Stores of the first release keep all added methods in this one file, with no checksum. The next change to
/// the methods moves them into `FOLDER`.
const FIRST_RELEASE_FILE: &str = "methods.json";

/// Maps a method's name to its SQL for a user's method, and to `None` for a built-in one.
pub type Added = BTreeMap<String, Option<String>>;

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    sql: Option<String>,
}

fn path(store: &Store, name: &str) -> PathBuf {
    store.root().join(FOLDER).join(format!("{}.json", identity::file_stem(name)))
}

fn of_first_release(store: &Store) -> Result<Added> {
    let path = store.root().join(FIRST_RELEASE_FILE);
    let Some(bytes) = cotlake_store::read(&path)? else { return Ok(Added::new()) };
    serde_json::from_slice(&bytes)
        .with_context(|| format!("{} is damaged; delete it, and add its methods again", path.display()))
}

/// Loads the methods that were added to a store, except those that the store's view leaves out.
pub fn load(store: &Store) -> Result<Added> {
    let mut added = of_first_release(store)?;
    let entries = cotlake_store::read_all::<Entry>(&store.root().join(FOLDER));
    let entries =
        entries.map_err(|error| anyhow::anyhow!("{error:#}, or delete it and add its method again"))?;
    added.extend(entries.into_iter().map(|entry| (entry.name, entry.sql)));
    added.retain(|name, _| store.view().methods.as_ref().is_none_or(|names| names.contains(name)));
    Ok(added)
}

/// Writes and removes method files so that the store's added methods change from `before` to `after`.
pub fn save(store: &Store, before: &Added, after: &Added) -> Result<()> {
    if before == after {
        return Ok(());
    }
    for (name, sql) in of_first_release(store)? {
        cotlake_store::create_json(&path(store, &name), &Entry { name: name.clone(), sql })?;
    }
    cotlake_store::remove(&store.root().join(FIRST_RELEASE_FILE))?;
    for (name, sql) in after.iter().filter(|(name, sql)| before.get(*name) != Some(sql)) {
        let entry = cotlake_store::sealed(&Entry { name: name.clone(), sql: sql.clone() })?;
        cotlake_store::write_atomically(&path(store, name), &serde_json::to_vec_pretty(&entry)?)?;
    }
    let mut forgotten = before.keys().filter(|name| !after.contains_key(*name));
    forgotten.try_for_each(|name| cotlake_store::remove(&path(store, name)))
}
