//! The `cotlake` command.

/// ONNX Runtime offers this choice only through the environment. On a CPU its plain attention
/// took up to 40% less time than its tiled one, in reading and in generating.
const PLAIN_ATTENTION: &str = "ORT_GQA_DISABLE_FLASH_ATTENTION";

fn main() -> std::process::ExitCode {
    if std::env::var_os(PLAIN_ATTENTION).is_none() {
        // SAFETY: the process has no other thread yet.
        unsafe { std::env::set_var(PLAIN_ATTENTION, "1") };
    }
    cotlake::run(std::env::args_os())
}
