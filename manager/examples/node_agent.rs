//! A node agent's GPU and disk isolators share one manager. Each is an owner, so neither undoes the other's work.
//!
//! Harmless devices stand in for the hardware. Run it as root:
//!
//! ```sh
//! cargo build --example node_agent && sudo target/debug/examples/node_agent
//! ```

mod workload;

use std::path::Path;

use cgdev::{AsyncManager, Change, Config, Device, Manager, Owner, Policy, Verdict};
use workload::Workload;

const GPU: &str = "/dev/zero";
const DISK: &str = "/dev/full";
/// A control node that both isolators need.
const CONTROL: &str = "/dev/urandom";

/// Hands out one kind of device.
struct Isolator {
    manager: AsyncManager,
    owner: Owner,
    devices: Vec<Device>,
}

impl Isolator {
    fn new(manager: &AsyncManager, name: &str, device: &str) -> cgdev::Result<Self> {
        Ok(Self { manager: manager.clone(), owner: name.parse()?, devices: vec![device.parse()?, CONTROL.parse()?] })
    }

    async fn grant(&self, task: &Path) -> cgdev::Result<()> {
        self.manager.apply(self.granting(task)).await.map(drop)
    }

    async fn revoke(&self, task: &Path) -> cgdev::Result<()> {
        self.manager.apply(self.revoking(task)).await.map(drop)
    }

    /// One batch: the devices are never open to both tasks, and a crash leaves them with just one.
    async fn hand_over(&self, from: &Path, to: &Path) -> cgdev::Result<()> {
        self.manager.batch([self.granting(to), self.revoking(from)]).await.map(drop)
    }

    fn granting(&self, task: &Path) -> Change {
        Change::allow(task, self.devices.clone()).owner(self.owner.clone())
    }

    fn revoking(&self, task: &Path) -> Change {
        Change::remove(task).owner(self.owner.clone())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let manager = AsyncManager::from(Manager::open(Config::from_env())?);
    let (gpus, disks) = (Isolator::new(&manager, "gpu", GPU)?, Isolator::new(&manager, "disk", DISK)?);
    let (mut first, mut second) = (Workload::start("first")?, Workload::start("second")?);
    let cgroups = [&first, &second].map(|task| task.cgroup().to_owned());
    manager.batch(cgroups.clone().map(|task| Change::set(task, Policy::new(Verdict::Deny)))).await?;

    println!("Both isolators prepare the first task at once.");
    tokio::try_join!(gpus.grant(first.cgroup()), disks.grant(first.cgroup()))?;
    assert!(first.can_open(GPU)? && first.can_open(DISK)?);

    println!("The GPU moves on. The first task keeps the control node, which its disk needs.");
    gpus.hand_over(first.cgroup(), second.cgroup()).await?;
    assert!(!first.can_open(GPU)? && first.can_open(CONTROL)?);
    println!("The second task has the GPU, and no disk.");
    assert!(second.can_open(GPU)? && !second.can_open(DISK)?);

    println!("With its disk, the first task loses the control node too.");
    disks.revoke(first.cgroup()).await?;
    assert!(!first.can_open(DISK)? && !first.can_open(CONTROL)?);

    drop((first, second));
    manager.batch(cgroups.map(Change::remove)).await?;
    Ok(())
}
