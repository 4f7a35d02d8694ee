//! The policies that are measured.

use cgdev::{Access, Device, DeviceType, Node, Policy, Verdict};

/// Default deny, and `count` allows of devices scattered over all majors and minors. Each seed gives another table.
pub fn scattered(count: usize, seed: usize) -> Policy {
    let mut random = fastrand::Rng::with_seed((seed << 20 | count) as u64);
    (0..count).fold(Policy::new(Verdict::Deny), |policy, _| {
        let node = Node::new(DeviceType::Char, random.u32(512..4096), random.u32(..1 << 20))
            .expect("the numbers are in range");
        policy.allow(Device::new(node, Access::READ | Access::WRITE))
    })
}

/// One device with no driver.
pub fn device(minor: usize) -> Device {
    Node::new(DeviceType::Char, 60, minor as u32).expect("the minor is in range").into()
}
