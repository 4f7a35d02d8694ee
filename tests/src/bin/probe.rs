//! Asks the kernel for a device by making a real call.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use cgdev_tests::Node;
use cgdev_tests::probe::{Answer, Call, serve};
use clap::Parser;

/// Asks the kernel for a device. Exits 0 if the filters permit it, 1 if they deny it, and 2 if there is no verdict.
#[derive(Parser)]
enum Command {
    /// Opens a node; one with no driver counts as permitted
    Open {
        path: PathBuf,
        #[arg(default_value = "rw", value_parser = ["r", "w", "rw"])]
        access: String,
    },
    /// Calls access(2) on a node, which never reaches its driver
    Access {
        path: PathBuf,
        #[arg(default_value = "rw", value_parser = ["r", "w", "rw", "-"])]
        access: String,
    },
    /// Makes a node such as "c 60:1", and removes it
    Mknod { path: PathBuf, node: Node },
    /// Opens a node for reading, prints "holding", and waits to be killed
    Hold { path: PathBuf },
    /// Takes the harness's orders on standard input
    Serve,
}

fn main() -> ExitCode {
    let answer = match Command::parse() {
        Command::Open { path, access } => Call::Open(path, access).make(),
        Command::Access { path, access } => Call::Access(path, access).make(),
        Command::Mknod { path, node } => Call::Mknod(path, node).make(),
        Command::Hold { path } => match File::open(path) {
            Ok(_held) => {
                println!("holding");
                loop {
                    std::thread::park();
                }
            }
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => Answer::Denied,
            Err(error) => Answer::Failed(error.to_string()),
        },
        Command::Serve => match serve() {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error) => Answer::Failed(error.to_string()),
        },
    };
    match &answer {
        Answer::Permitted => println!("permitted"),
        Answer::Denied => println!("denied"),
        Answer::Failed(error) => eprintln!("probe: {error}"),
    }
    ExitCode::from(match answer {
        Answer::Permitted => 0,
        Answer::Denied => 1,
        Answer::Failed(_) => 2,
    })
}
