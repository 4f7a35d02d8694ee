//! The policies that are measured.

use cgdev::{Access, Device, DeviceType, Node, Policy, Selector, Verdict};

/// Devices scattered over all majors and minors. Each seed gives others.
pub fn scattered_nodes(count: usize, seed: usize) -> impl Iterator<Item = Node> {
    let mut random = fastrand::Rng::with_seed((seed << 20 | count) as u64);
    let mut node = move || Node::new(DeviceType::Char, random.u32(512..4096), random.u32(..1 << 20));
    (0..count).map(move |_| node().expect("the numbers are in range"))
}

/// Default deny, and an allow of each of the [`scattered_nodes`].
pub fn scattered(count: usize, seed: usize) -> Policy {
    allowing(scattered_nodes(count, seed).map(Selector::from))
}

/// Rules `*:N` and `N:*` in turns. Their product is large, and their table is not.
pub fn crossed(count: usize, seed: usize) -> Policy {
    allowing(scattered_nodes(count, seed).enumerate().map(|(index, node)| {
        let (major, minor) = if index % 2 == 0 { (None, Some(node.minor())) } else { (Some(node.major()), None) };
        Selector::new(Some(node.device_type()), major, minor).expect("the numbers are in range")
    }))
}

/// Scattered devices after 16 rules `*:N`, which reach into the row of each major that is named.
pub fn multiplied(count: usize, seed: usize) -> Policy {
    allowing(scattered_nodes(count, seed).enumerate().map(|(index, node)| {
        Selector::new(Some(node.device_type()), Some(node.major()).filter(|_| index >= 16), Some(node.minor()))
            .expect("the numbers are in range")
    }))
}

fn allowing(selectors: impl Iterator<Item = Selector>) -> Policy {
    let devices = selectors.map(|selector| Device::new(selector, Access::READ | Access::WRITE));
    devices.fold(Policy::new(Verdict::Deny), Policy::allow)
}

/// One device with no driver.
pub fn device(minor: usize) -> Device {
    Node::new(DeviceType::Char, 60, minor as u32).expect("the minor is in range").into()
}
