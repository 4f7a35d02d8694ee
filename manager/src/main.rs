//! The `cgdev` command.

fn main() -> std::process::ExitCode {
    cgdev::cli::main()
}
