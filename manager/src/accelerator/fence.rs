//! What a cgroup must be kept from, so that it has only the accelerators that it claims.

use std::collections::{BTreeSet, HashSet};

use cgdev_state::{DeviceType, Node, Selector};

use super::Inventory;

/// Majors that unrelated devices share, by name and by fixed number.
const GENERAL_PURPOSE: [(&str, u32); 7] =
    [("mem", 1), ("tty", 4), ("/dev/tty", 5), ("misc", 10), ("input", 13), ("pts", 136), ("usb_device", 189)];

/// Every accelerator on a host, as device numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct HostFence {
    /// The accelerators' majors, and their own and admin nodes under other majors.
    pub(crate) denied: Vec<Selector>,
    /// Nodes under those majors that keep the access they had: control nodes, and devices that are no accelerators.
    pub(crate) spared: Vec<Node>,
    /// The accelerators' own and admin nodes.
    pub(crate) guarded: BTreeSet<Node>,
    /// Whether something that is declared could not be read or found, so that nodes may be missing.
    pub(crate) declared_in_part: bool,
}

impl Inventory {
    /// The fence for this host.
    ///
    /// A driver's majors are fenced even if its discovery failed. Only nodes under other majors can be missed, and
    /// only where there are [`gaps`](Self::gaps).
    pub(crate) fn fence(&self) -> HostFence {
        let general: HashSet<_> =
            GENERAL_PURPOSE.iter().flat_map(|&(name, fixed)| self.host.majors(name).chain([fixed])).collect();
        let names = self.drivers.iter().flat_map(|driver| driver.major_names());
        let majors: BTreeSet<_> = names
            .flat_map(|name| self.host.majors(name))
            .filter(|major| !general.contains(major))
            .filter_map(|major| Selector::whole_major(DeviceType::Char, major).ok())
            .collect();
        let under_majors = |node: &Node| majors.iter().any(|major| major.matches(*node));

        let devices = self.accelerators.iter();
        let guarded: BTreeSet<_> = devices
            .clone()
            .flat_map(|device| device.nodes.iter().chain(&device.parent_nodes).chain(&device.admin_nodes))
            .map(|node| node.node)
            .collect();
        // Only a driver can vouch that a node under its major is harmless; a CDI spec may list anything as common.
        let control = devices.filter(|device| device.driver.is_some()).flat_map(|device| &device.shared_nodes);
        let spared: BTreeSet<_> = control
            .map(|node| node.node)
            .chain(self.bystanders.iter().copied())
            .filter(|node| under_majors(node) && !guarded.contains(node))
            .collect();
        let singles = guarded.iter().filter(|node| !under_majors(node)).map(|&node| Selector::from(node));
        let denied = majors.iter().copied().chain(singles).collect();
        let declared_in_part = self.spec_skipped || !self.unusable.is_empty();
        HostFence { denied, spared: spared.into_iter().collect(), guarded, declared_in_part }
    }
}
