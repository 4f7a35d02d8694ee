//! What the library says of accelerators and claims, as messages.

use std::collections::BTreeMap;

use cgdev_proto::v1::{self, condition, get_stats_response, inventory};

use super::replies::{each, path, texts};
use crate::accelerator::{DeviceNode, Health, Stats};
use crate::{Claim, Condition, DeviceState, DeviceStats, Devices, Grant};

pub(in crate::daemon) fn inventory(devices: &Devices) -> v1::Inventory {
    let kinds = devices.kinds.iter().map(|(kind, supply)| {
        (kind.clone(), inventory::Supply { total: supply.total, free: supply.free, unhealthy: supply.unhealthy })
    });
    v1::Inventory { kinds: kinds.collect(), gaps: texts(&devices.gaps) }
}

/// The readings that are known, by their names in JSON.
pub(in crate::daemon) fn readings(stats: &Stats) -> BTreeMap<String, f64> {
    let Ok(serde_json::Value::Object(all)) = serde_json::to_value(stats) else { return BTreeMap::new() };
    all.into_iter().filter_map(|(name, value)| Some((name, value.as_f64()?))).collect()
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl From<&DeviceState> for v1::Accelerator {
    fn from(DeviceState { accelerator: device, condition }: &DeviceState) -> Self {
        Self {
            name: device.name().to_string(),
            kind: device.kind.clone(),
            index: device.index,
            aliases: device.aliases.clone(),
            model: text(device.model.as_ref()),
            profile: text(device.profile.as_ref()),
            firmware: text(device.firmware.as_ref()),
            pci_address: text(device.pci_address),
            numa_node: device.numa_node,
            parent: text(device.parent.as_ref()),
            partitioned: device.partitioned,
            same_as: texts(&device.same_as),
            nodes: each(device.granted_nodes()),
            attributes: device.attributes.clone(),
            condition: Some(condition.into()),
        }
    }
}

impl From<&DeviceNode> for v1::DeviceNode {
    fn from(node: &DeviceNode) -> Self {
        Self {
            path: node.path.display().to_string(),
            host_path: text(node.host_path.as_ref().map(|path| path.display())),
            node: node.node.to_string(),
            access: node.access.to_string(),
        }
    }
}

impl From<&Condition> for v1::Condition {
    fn from(found: &Condition) -> Self {
        let health = match found.health {
            Health::Healthy => condition::Health::Healthy,
            Health::Unknown(_) => condition::Health::Unknown,
            Health::Misconfigured(_) => condition::Health::Misconfigured,
            Health::Unhealthy(_) => condition::Health::Unhealthy,
            Health::Fatal(_) => condition::Health::Fatal,
        };
        Self {
            name: found.name.to_string(),
            health: health.into(),
            reason: text(found.health.reason()),
            quarantine: found.quarantine.clone(),
            usable: found.is_usable(),
            claims: each(&found.claims),
        }
    }
}

impl From<&DeviceStats> for get_stats_response::Readings {
    fn from(device: &DeviceStats) -> Self {
        let unavailable = text(device.unavailable.as_ref());
        Self { name: device.name.to_string(), values: readings(&device.stats), unavailable }
    }
}

impl From<&Claim> for v1::Claim {
    fn from(claim: &Claim) -> Self {
        let Claim { id, cgroup, claimant, requests, devices, amounts } = claim.clone();
        Self { id, cgroup: path(&cgroup), claimant: claimant.to_string(), requests, devices, amounts }
    }
}

impl From<&Grant> for v1::Grant {
    fn from(grant: &Grant) -> Self {
        let (claim, environment) = (Some((&grant.claim).into()), grant.environment.clone());
        Self { claim, repeated: grant.repeated, nodes: each(&grant.nodes), environment }
    }
}
