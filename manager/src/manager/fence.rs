//! Keeps a claimant's fence and holdings in step with the host's accelerators.

use cgdev_state::Claim;

use crate::accelerator::{HostFence, Inventory};
use crate::names::Resolver;
use crate::{Fence, Selector};

/// Records the numbers that the claim's devices have now.
pub(super) fn renew_holdings(claim: &mut Claim, inventory: &Inventory) {
    for held in &mut claim.held {
        if let [device] = held.name.parse().map(|name| inventory.held_as(&name)).unwrap_or_default()[..] {
            held.nodes = device.nodes.iter().map(|node| node.node).collect();
        }
    }
}

/// The host's fence, with all of `old` that may still guard something.
///
/// A driver that is unloaded will come back, perhaps under its old major. That stays fenced until another driver has it.
pub(super) fn renewed_fence(old: Option<&Fence>, inventory: &Inventory, resolver: &Resolver<'_>) -> Fence {
    let HostFence { mut denied, mut spared, guarded, declared_in_part } = inventory.fence();
    let registered = resolver.drivers().ok().filter(|_| inventory.gaps().is_empty()).unwrap_or_default();
    let is_taken = |device_type, major| {
        registered.iter().any(|driver| (Some(driver.device_type), Some(driver.major)) == (device_type, major))
    };
    if let Some(old) = old {
        // A spec that is broken for now must not open up the devices that it declared.
        let may_guard = |selector: &&Selector| {
            !is_taken(selector.device_type(), selector.major()) || (declared_in_part && selector.node().is_some())
        };
        denied.extend(old.denied.iter().filter(may_guard));
        spared.extend(old.spared.iter().filter(|node| !is_taken(Some(node.device_type()), Some(node.major()))));
    }
    spared.retain(|node| !guarded.contains(node));
    denied.sort_unstable();
    denied.dedup();
    spared.sort_unstable();
    spared.dedup();
    Fence::new(denied, spared)
}
