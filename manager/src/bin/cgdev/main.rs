//! The `cgdev` command and its daemon. Both only translate to and from the library's public calls.

#[cfg(feature = "daemon")]
mod allocator;
mod cli;
#[cfg(feature = "daemon")]
mod daemon;
mod error;

fn main() -> std::process::ExitCode {
    cli::main()
}
