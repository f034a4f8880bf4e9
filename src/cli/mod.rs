//! The command line: one file for each command.

mod check;
mod cluster;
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
use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Error, anyhow};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use cotlake_capture::Import;
use cotlake_core::Events;

use terminal::{Terminal, print_error};

/// The stack of the thread that runs a command. SQL planning recurses in large frames.
const STACK_BYTES: usize = 64 << 20;

/// Measure a language model's reasoning from the inside.
#[derive(Parser)]
#[command(name = "cotlake", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run all stages of a pipeline file, skipping those that are current
    Run(run::Arguments),
    /// Run a model over an input, and write its states to a store
    Dump(Box<dump::Arguments>),
    /// Make a store of states that were captured elsewhere, as by vLLM or `transformers`
    Import(Box<Import>),
    /// Show how an input is understood and graded, with no model
    Preview(preview::Arguments),
    /// Grade a store again, with no model
    Grade(grade::Arguments),
    /// Run a model over a store's traces again, and add a table
    Measure(Box<measure::Arguments>),
    /// Train a supervisor, an outcome model, a probe, a critic, a lens or EBRM
    Train(Box<train::Arguments>),
    /// Compute every score that a store's tables allow
    Features(features::Arguments),
    /// Print each method's metrics, with intervals
    Table(table::Arguments),
    /// Print the metrics of kinetics over a range of γ
    Sweep(sweep::Arguments),
    /// Write one HTML file with the tables, the figures and a viewer of the traces
    Report(report::Arguments),
    /// Query a store
    Sql(sql::Arguments),
    /// Verify every file of a store against its checksum
    Check(check::Arguments),
    /// Run the scheduler of a cluster, for commands with --scheduler
    Scheduler(cluster::Scheduler),
    /// Run one of a cluster's executors
    Executor(cluster::Executor),
    /// Print a shell's script for completing commands and flags
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn definition() -> clap::Command {
    examples::add(Cli::command(), &[])
}

impl Command {
    fn run(self, terminal: &Arc<Terminal>) -> anyhow::Result<()> {
        let events = &Events::new(terminal.clone());
        match self {
            Self::Run(arguments) => arguments.run(events),
            Self::Dump(arguments) => arguments.run(events),
            Self::Import(settings) => settings.run(events),
            Self::Preview(arguments) => arguments.run(events),
            Self::Grade(arguments) => arguments.run(events),
            Self::Measure(arguments) => arguments.run(events),
            Self::Train(arguments) => arguments.run(events),
            Self::Features(arguments) => arguments.run(events),
            Self::Table(arguments) => arguments.run(events),
            Self::Sweep(arguments) => arguments.run(events),
            Self::Sql(arguments) => arguments.run(events, terminal),
            Self::Report(arguments) => arguments.run(events),
            Self::Check(arguments) => arguments.run(events),
            Self::Scheduler(arguments) => arguments.run(events),
            Self::Executor(arguments) => arguments.run(events),
            Self::Completions { shell } => {
                // `clap_complete` panics if it cannot write, as into a closed pipe, so it writes to a buffer.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut definition(), "cotlake", &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
        }
    }
}

fn is_closed_pipe(error: &Error) -> bool {
    let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    error.chain().count() == 1 && kind == Some(ErrorKind::BrokenPipe)
}

/// Runs one command line, whose first word is the program's name.
///
/// Results go to standard output, and progress and errors to standard error. The exit code is 0 on success, 1
/// on an error and 2 on a mistake in the arguments.
///
/// This function installs a panic hook and signal handlers. A program that has its own should call the
/// `cotlake-*` crates instead.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let matches = definition().try_get_matches_from(arguments.into_iter().map(Into::into));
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
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || command.run(&terminal));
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
