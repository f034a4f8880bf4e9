//! Running a command for another program, which gives its flags by name and gets its results.

use std::path::Path;

use anyhow::Result;
use arrow::array::RecordBatch;
use clap::{Args, FromArgMatches};
use cotlake_core::Events;
use cotlake_eval::Table;
use cotlake_query::{Resources, StateSelection, States};

use super::command::{Cli, Command, definition};
use super::output::Destination;
use crate::pipeline::section::{Entry, Section};

/// Flags by their names, as the keys of a pipeline file give them.
pub struct Keys(Section);

impl Keys {
    /// `caller` is what an error begins with. A name may have underscores in place of hyphens.
    pub fn new(caller: &str, keys: Vec<(String, Vec<String>)>) -> Self {
        let entry = |(key, values): (String, _)| Entry {
            key: key.replace('_', "-"),
            values,
            place: caller.to_owned(),
        };
        Self(Section { entries: keys.into_iter().map(entry).collect(), place: caller.to_owned() })
    }

    /// The settings that these flags give.
    pub fn parse<T: Args + FromArgMatches>(&self) -> Result<T> {
        self.0.parse()
    }
}

/// A result of a command.
pub enum Returned {
    /// A table with its layouts and notes.
    Table(Table),
    /// The rows of a query. The first batch is empty, and gives the columns.
    Rows(Vec<RecordBatch>),
}

/// Runs a command. `leading` are its words up to the flags, such as `measure STORE answers`, and `trailing` its
/// other arguments, which may begin with a hyphen. The thread needs a stack of `STACK_BYTES`.
pub fn call(leading: &[String], keys: &Keys, trailing: &[String], events: &Events) -> Result<Vec<Returned>> {
    let root = definition().no_binary_name(true);
    let own = leading.iter().fold(&root, |command, word| command.find_subcommand(word).unwrap_or(command));
    let words = [leading, &keys.0.words(own)?, &["--".into()], trailing].concat();
    let parsed = root.try_get_matches_from(words).and_then(|matches| Cli::from_arg_matches(&matches));
    let mut destination = Destination::Kept(Vec::new());
    match parsed.map_err(|error| keys.0.explain(&error))?.command {
        Command::Sql(arguments) => return Ok(vec![Returned::Rows(arguments.rows(events)?)]),
        command => command.run(&mut destination, events)?,
    }
    Ok(if let Destination::Kept(tables) = destination {
        tables.into_iter().map(Returned::Table).collect()
    } else {
        Vec::new()
    })
}

/// Selects some of a store's hidden states. The keys are those of [`StateSelection`].
pub fn states(store: &Path, keys: &Keys, events: &Events) -> Result<States> {
    let (selection, store): (StateSelection, _) =
        (keys.parse()?, crate::stores::graded_store(store, events)?);
    store.warn_of_gaps()?;
    States::select(crate::engine::start(&Resources::default(), events)?, store, selection)
}
