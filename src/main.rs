//! The `ppe` program.

fn main() -> std::process::ExitCode {
    ppe::cli::main(std::env::args_os().collect()).into()
}
