//! A container runtime confines a cgroup, then grants and revokes a device while the container runs.
//!
//! `/dev/zero` stands in for the device. Run it as root:
//!
//! ```sh
//! cargo build --example container_runtime && sudo target/debug/examples/container_runtime
//! ```

mod workload;

use cgdev::{Config, Device, Manager, Policy, Verdict};
use workload::Workload;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let manager = Manager::open(Config::from_env())?;
    let mut container = Workload::start("container")?;
    let cgroup = container.cgroup().to_owned();
    let device: Device = "/dev/zero:rw".parse()?;

    println!("The container starts with /dev/null and nothing else.");
    manager.set(&cgroup, Policy::new(Verdict::Deny).allow("/dev/null".parse()?))?;
    assert!(container.can_open("/dev/null")?);
    assert!(!container.can_open("/dev/zero")?);

    println!("A device is plugged in.");
    manager.allow(&cgroup, [device.clone()])?;
    assert!(container.can_open("/dev/zero")?);

    println!("It is taken away again.");
    manager.deny(&cgroup, [device.clone()])?;
    assert!(!container.can_open("/dev/zero")?);
    for decision in manager.check(&cgroup, &device)?.decisions {
        println!("  {decision}");
    }

    // The cgroup goes first, so that it is never there without its filter.
    drop(container);
    manager.remove(&cgroup)?;
    Ok(())
}
