//! The command line: one file for each command.

mod call;
mod check;
mod cluster;
mod command;
mod dump;
mod examples;
mod features;
mod grade;
mod measure;
mod output;
mod preview;
mod report;
mod run;
mod sql;
mod sweep;
mod table;
mod terminal;
mod train;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Error, anyhow};
use clap::FromArgMatches;
use cotlake_core::Events;

pub use call::{Keys, Returned, call, states};
use command::{Cli, Command, definition};
use output::Destination;
use terminal::{Terminal, print_error};

/// The stack of the thread that runs a command. SQL planning recurses in large frames.
pub const STACK_BYTES: usize = 64 << 20;

fn is_closed_pipe(error: &Error) -> bool {
    let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    error.chain().count() == 1 && kind == Some(ErrorKind::BrokenPipe)
}

/// The words of a command line. A query of `sql` that opens with a `--` comment would pass for a flag, so it gets a
/// space before it. Clap's `allow_hyphen_values` would take a mistyped flag for the query.
fn words(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Vec<OsString> {
    let mut words = Vec::from_iter(arguments.into_iter().map(Into::into));
    if words.get(1).is_some_and(|command| command == "sql") {
        for word in &mut words {
            if let Some(query) = word.to_str().filter(|text| text.starts_with("--") && text.contains('\n')) {
                *word = format!(" {query}").into();
            }
        }
    }
    words
}

/// Runs one command line, whose first word is the program's name.
///
/// Results go to standard output, and progress and errors to standard error. The exit code is 0 on success, 1
/// on an error and 2 on a mistake in the arguments.
///
/// This function installs a panic hook and signal handlers. A program that has its own should call the
/// `cotlake-*` crates instead.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let matches = definition().try_get_matches_from(words(arguments));
    let command = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli.command,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(error.exit_code() as u8);
        }
    };
    // The hook only records a panic. A panic that a damaged file can cause is caught where it happens; any
    // other is reported below as a one-line error.
    static LAST_PANIC: Mutex<String> = Mutex::new(String::new());
    let last_panic = || LAST_PANIC.lock().unwrap_or_else(PoisonError::into_inner);
    std::panic::set_hook(Box::new(move |panic| *last_panic() = panic.to_string()));
    let terminal = Arc::new(Terminal::new());
    let events = Events::new(terminal.clone());
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || match command {
        Command::Sql(arguments) => arguments.run(&events, &terminal),
        command => command.run(&mut Destination::Printed(0), &events),
    });
    let panicked = |_| Err(anyhow!("cotlake {}; please report this fault", last_panic()));
    let outcome = thread.map_err(Error::from).and_then(|thread| thread.join().unwrap_or_else(panicked));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // A closed pipe is success: the program that reads the output, such as `head`, has all it wants.
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            print_error(&error);
            ExitCode::FAILURE
        }
    }
}
