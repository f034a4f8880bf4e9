//! The `cotlake` command.

fn main() -> std::process::ExitCode {
    cotlake::run(std::env::args_os())
}
