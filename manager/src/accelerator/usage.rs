//! Which processes use an accelerator. An open node says little, since a host's monitor opens every one.

use std::collections::BTreeSet;

use cgdev_state::{Access, Node, Selector};

use super::vendors::nvidia;
use super::{Accelerator, Inventory};
use crate::error::{Holder, Result};
use crate::host::in_host_pid_namespace;
use crate::runtime::holders::Holders;

/// The processes that have some accelerators in any way.
pub(crate) struct Occupants {
    pub(crate) users: Vec<Holder>,
    /// Those that have every GPU of the host open, and that the driver says run nothing on these.
    pub(crate) monitors: Vec<Holder>,
    pub(crate) uninspected: Vec<String>,
}

impl Inventory {
    /// The processes that use each device: those that its driver lists, or if it has no list, those with a node open.
    pub(crate) fn users(&self, devices: &[&Accelerator]) -> Result<Vec<Vec<Holder>>> {
        let listed: Vec<_> = devices.iter().map(|device| self.computing(device)).collect();
        let unlisted = devices.iter().zip(&listed).filter(|(_, listed)| listed.is_none()).map(|(device, _)| *device);
        let open = holders_of(unlisted)?.holders;
        let with_node = |device: &Accelerator| open.iter().filter(|it| device.owns(it.node)).cloned().collect();
        Ok(devices.iter().zip(listed).map(|(device, listed)| listed.unwrap_or_else(|| with_node(device))).collect())
    }

    /// The processes that a driver lists for any of the devices, and all that have one open.
    pub(crate) fn occupants(&self, devices: &[&Accelerator]) -> Result<Occupants> {
        Ok(self.sort_occupants(devices, &holders_of(devices.iter().copied().chain(self.monitored()))?))
    }

    /// For each device, the user's processes that are among its [occupants](Self::occupants) and are no monitors.
    pub(crate) fn used_by(&self, uid: u32, devices: &[&Accelerator]) -> Result<Vec<Holders>> {
        let (found, own) = Holders::of_user(uid, &selectors(devices.iter().copied().chain(self.monitored())))?;
        let of_device = |device| {
            let Occupants { mut users, uninspected, .. } = self.sort_occupants(&[device], &found);
            users.retain(|holder| own.contains(&holder.pid));
            Holders { holders: users, uninspected }
        };
        Ok(devices.iter().copied().map(of_device).collect())
    }

    /// Whether this process may have the device open through NVML, and the driver says that it runs nothing there.
    pub(crate) fn is_held_only_by_nvml(&self, device: &Accelerator) -> bool {
        // The driver lists the host's pids, so in a pid namespace any of them may be this process.
        let may_be_own = |it: &Holder| it.pid == std::process::id() || !in_host_pid_namespace();
        self.hardware(device).any(|it| self.host.nvidia.holds(it))
            && self.computing(device).is_some_and(|listed| !listed.iter().any(may_be_own))
    }

    /// Of the drivers with a list, only NVIDIA's is monitored through its nodes.
    fn monitored(&self) -> impl Iterator<Item = &Accelerator> {
        self.accelerators.iter().filter(|it| it.kind == nvidia::GPU && it.driver.is_some())
    }

    fn sort_occupants(&self, devices: &[&Accelerator], Holders { holders, uninspected }: &Holders) -> Occupants {
        let gpus = Vec::from_iter(self.monitored());
        let held: BTreeSet<_> = holders.iter().map(|holder| (holder.pid, holder.node)).collect();
        let (mut users, mut idle) = (Vec::new(), Vec::new());
        for device in devices {
            let listed = self.computing(device);
            let is_monitor = |holder: &&Holder| {
                listed.is_some()
                    && gpus.iter().any(|gpu| main_node(gpu) == Some(holder.node))
                    && gpus.iter().filter_map(|gpu| main_node(gpu)).all(|node| held.contains(&(holder.pid, node)))
            };
            let (monitors, others): (Vec<_>, Vec<_>) =
                holders.iter().filter(|holder| device.owns(holder.node)).partition(is_monitor);
            idle.extend(monitors.into_iter().cloned());
            users.extend(others.into_iter().cloned().chain(listed.into_iter().flatten()));
        }
        let mut seen = BTreeSet::new();
        [&mut users, &mut idle].into_iter().for_each(|list| list.retain(|holder| seen.insert(holder.pid)));
        Occupants { users, monitors: idle, uninspected: uninspected.clone() }
    }

    /// The processes that compute on the device, unless its driver cannot say.
    fn computing(&self, device: &Accelerator) -> Option<Vec<Holder>> {
        let mut holders = Vec::new();
        for part in self.hardware(device) {
            let (pids, node) = (self.drivers.get(part.driver?)?.processes(&self.host, part).ok()?, main_node(part)?);
            holders.extend(pids.into_iter().filter_map(|pid| Holders::listed(pid, node)));
        }
        Some(holders)
    }
}

fn main_node(device: &Accelerator) -> Option<Node> {
    device.nodes.first().map(|node| node.node)
}

fn selectors<'a>(devices: impl Iterator<Item = &'a Accelerator>) -> Vec<(Selector, Access)> {
    devices.flat_map(|device| &device.nodes).map(|node| (node.node.into(), Access::all())).collect()
}

/// The other processes with a node of any of the devices open. This one may have them open for a vendor's library.
fn holders_of<'a>(devices: impl Iterator<Item = &'a Accelerator>) -> Result<Holders> {
    let nodes = selectors(devices);
    if nodes.is_empty() {
        return Ok(Holders { holders: Vec::new(), uninspected: Vec::new() });
    }
    let mut found = Holders::unnamed_everywhere(&nodes)?;
    found.holders.retain(|holder| holder.pid != std::process::id());
    Ok(found)
}
