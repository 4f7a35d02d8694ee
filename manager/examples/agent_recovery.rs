//! An agent is killed. Its filters stay in force; its successor recovers, and drops the owners that it does not know.
//!
//! Harmless devices stand in for the hardware. Run it as root:
//!
//! ```sh
//! cargo build --example agent_recovery && sudo target/debug/examples/agent_recovery
//! ```

mod workload;

use std::env;
use std::path::Path;
use std::process::Command;

use cgdev::{Change, Config, Manager, Owner, Policy, Verdict};
use nix::sys::signal::{Signal, raise};
use workload::Workload;

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

const GPU: &str = "/dev/zero";
const VOLUME: &str = "/dev/full";

fn main() -> Result {
    if let Some(task) = env::args_os().nth(1) {
        return first_agent(Path::new(&task));
    }
    let mut task = Workload::start("task")?;

    let end = Command::new(env::current_exe()?).arg(task.cgroup()).status()?;
    assert_eq!(end.code(), None, "the agent failed before it was killed");
    println!("The agent has died ({end}). The kernel goes on enforcing what it set.");
    assert!(task.can_open(GPU)? && task.can_open(VOLUME)? && !task.can_open("/dev/urandom")?);

    println!("The next agent knows of the GPU, but the volume has been withdrawn.");
    let manager = next_agent(task.cgroup(), &["gpu".parse()?])?;
    assert!(task.can_open(GPU)? && !task.can_open(VOLUME)?);

    let cgroup = task.cgroup().to_owned();
    drop(task);
    manager.remove(cgroup)?;
    Ok(())
}

/// Gives the task two devices, and dies with no chance to tidy up.
fn first_agent(task: &Path) -> Result {
    Manager::open(Config::from_env())?.batch([
        Change::set(task, Policy::new(Verdict::Deny)),
        Change::allow(task, [GPU.parse()?]).owner("gpu".parse()?),
        Change::allow(task, [VOLUME.parse()?]).owner("volume".parse()?),
    ])?;
    Ok(raise(Signal::SIGKILL)?)
}

/// What an agent does when it starts. One with a store of its own would go through all of `manager.list()`.
fn next_agent(task: &Path, known: &[Owner]) -> cgdev::Result<Manager> {
    let manager = Manager::open(Config::from_env())?;
    let report = manager.recover()?;
    report.findings.iter().for_each(|finding| println!("  {finding}"));
    assert!(report.is_complete(), "recovery left something to an operator");

    let owners = manager.state(task)?.policy.into_iter().flat_map(|policy| policy.edits.into_keys());
    let strangers = owners.filter(|owner| !known.contains(owner)).inspect(|owner| println!("  dropping owner {owner}"));
    manager.batch(strangers.map(|owner| Change::remove(task).owner(owner)))?;
    Ok(manager)
}
