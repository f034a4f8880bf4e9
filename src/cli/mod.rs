//! The command line: one file for each command.

mod check;
mod cluster;
mod dump;
mod examples;
mod features;
mod grade;
mod measure;
mod preview;
mod report;
mod run;
mod sql;
mod sweep;
mod table;
mod train;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::capture::{self, Import};
use crate::report::Format;
use crate::store::Store;
use crate::terminal;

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

/// Opens some stores, and runs `work` on them once their gradings are applied. It runs again if another job replaces a file that it reads.
fn with_stores<T>(
    paths: &[PathBuf],
    mut work: impl FnMut(&[Store]) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let stores = paths.iter().map(|path| Store::open_any(path)).collect::<anyhow::Result<Vec<_>>>()?;
    capture::when_graded(&stores, || work(&stores))
}

/// Opens a model's store, and applies the gradings that its shards lack.
fn graded_store(path: &Path) -> anyhow::Result<Store> {
    let store = Store::open(path)?;
    capture::finish_grading(&store).map(|()| store)
}

/// The flag of every command that prints rows.
#[derive(clap::Args)]
struct Output {
    /// How rows are printed
    #[arg(long, value_enum, default_value_t, help_heading = None)]
    format: Format,
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Run(arguments) => arguments.run(),
            Self::Dump(arguments) => arguments.run(),
            Self::Import(settings) => settings.run(),
            Self::Preview(arguments) => arguments.run(),
            Self::Grade(arguments) => arguments.run(),
            Self::Measure(arguments) => arguments.run(),
            Self::Train(arguments) => arguments.run(),
            Self::Features(arguments) => arguments.run(),
            Self::Table(arguments) => arguments.run(),
            Self::Sweep(arguments) => arguments.run(),
            Self::Sql(arguments) => arguments.run(),
            Self::Report(arguments) => arguments.run(),
            Self::Check(arguments) => arguments.run(),
            Self::Scheduler(arguments) => arguments.run(),
            Self::Executor(arguments) => arguments.run(),
            Self::Completions { shell } => {
                // The generator panics if it cannot write, as into a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut definition(), "cotlake", &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
        }
    }
}

/// Runs one command line, whose first word is the program's name.
///
/// Results go to standard output, and progress and errors to standard error. The code is 0 on
/// success, 1 on an error and 2 on a mistake in the arguments.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let matches = definition().try_get_matches_from(arguments.into_iter().map(Into::into));
    let command = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli.command,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(error.exit_code() as u8);
        }
    };
    let outcome = match std::thread::Builder::new().stack_size(STACK_BYTES).spawn(|| command.run()) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(error.into()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads our output, such as `head`, has all that it wants.
        Err(error)
            if error.chain().count() == 1
                && error
                    .downcast_ref::<std::io::Error>()
                    .is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            terminal::error(&error);
            ExitCode::FAILURE
        }
    }
}
