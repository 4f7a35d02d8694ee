//! The `cgdev` command and its daemon. Both only translate to and from the library's public calls.

mod cli;
#[cfg(feature = "daemon")]
mod daemon;
mod error;

fn main() -> std::process::ExitCode {
    cli::main()
}
