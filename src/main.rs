//! The `cotlake` command.

use cotlake_model::PLAIN_ATTENTION;

fn main() -> std::process::ExitCode {
    if std::env::var_os(PLAIN_ATTENTION).is_none() {
        // SAFETY: the process has no other thread yet.
        unsafe { std::env::set_var(PLAIN_ATTENTION, "1") };
    }
    cotlake::run(std::env::args_os())
}
