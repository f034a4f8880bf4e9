//! The report of which field of an input had which role, with notes for the user.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::{Result, bail};

use super::roles::{FieldFlag, Role};

#[derive(Default)]
struct FieldUsage {
    sources: BTreeMap<Role, BTreeSet<String>>,
    notes: BTreeSet<String>,
}

/// Collects which fields had which roles while an input is read. Clones share one report.
#[derive(Clone, Default)]
pub struct Mapping(Rc<RefCell<FieldUsage>>);

impl Mapping {
    pub(super) fn record(&self, role: Role, source: &str) {
        self.0.borrow_mut().sources.entry(role).or_default().insert(source.trim().to_owned());
    }

    /// Adds a note for the user. A repeated note is shown once.
    pub fn note(&self, note: impl Into<String>) {
        self.0.borrow_mut().notes.insert(note.into());
    }

    /// Adds a warning that the user should act on. A repeated warning is shown once.
    pub fn warn(&self, warning: String) {
        self.note(format!("warning: {warning}"));
    }

    /// Refuses a `--field` whose path no row had: it was probably mistyped.
    pub(super) fn require_found(&self, flags: &[FieldFlag]) -> Result<()> {
        let account = self.0.borrow();
        match flags.iter().find(|flag| !flag.path.is_empty() && !account.sources.contains_key(&flag.role)) {
            Some(flag) => bail!("no row has '{}'; correct --field {}", flag.path, flag.role.name()),
            None => Ok(()),
        }
    }

    /// The report as lines of text: one for the fields' roles, then one for each note.
    pub fn lines(&self) -> Vec<String> {
        let account = self.0.borrow();
        let role = |(role, sources): (&Role, &BTreeSet<String>)| {
            format!("{} ← {}", role.name(), Vec::from_iter(sources.iter().map(String::as_str)).join(" | "))
        };
        let roles: Vec<String> = account.sources.iter().map(role).collect();
        let fields = (!roles.is_empty()).then(|| format!("Fields: {}", roles.join(", ")));
        fields.into_iter().chain(account.notes.iter().cloned()).collect()
    }
}
