//! Makes one batch of changes through the library, so that tests can interrupt it. The command has no batches.
//!
//! The arguments are triples of `allow` or `deny`, a cgroup and a device. It exits as the command would.

use std::process::ExitCode;

use cgdev::{Change, Config, Manager, Target, Verdict};

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let change = |[verdict, cgroup, device]: &[String; 3]| -> cgdev::Result<Change> {
        let (cgroup, devices) = (Target::parse(cgroup)?, [device.parse()?]);
        Ok(match verdict.parse()? {
            Verdict::Allow => Change::allow(cgroup, devices),
            Verdict::Deny => Change::deny(cgroup, devices),
        })
    };
    let changes: cgdev::Result<Vec<_>> = args.as_chunks().0.iter().map(change).collect();
    match changes.and_then(|changes| Manager::open(Config::from_env())?.batch(changes)) {
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(error.kind() as u8)
        }
    }
}
