//! A grant in the shape of the OCI runtime spec.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cgdev_state::{Access, Node};
use serde::Serialize;

use super::DeviceNode;

/// Lists to append to those of the same name in a container's `config.json`.
///
/// It serializes as `linux.devices`, `linux.resources.devices` and `process.env`, in the runtime spec's shapes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct OciEdits {
    /// Additions to `linux`.
    linux: OciLinux,
    /// Additions to `process`.
    pub(super) process: OciProcess,
}

/// Additions to `linux`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct OciLinux {
    /// The nodes for the runtime to make.
    devices: Vec<OciDevice>,
    /// Additions to `linux.resources`.
    resources: OciResources,
}

/// Additions to `linux.resources`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct OciResources {
    /// The rules for the runtime's own filter, which must allow the nodes too.
    devices: Vec<OciDeviceRule>,
}

/// Additions to `process`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct OciProcess {
    /// Variables, as `NAME=VALUE`.
    pub(super) env: Vec<String>,
}

/// An entry of `linux.devices`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct OciDevice {
    /// The path in the container.
    path: PathBuf,
    /// The type and numbers.
    #[serde(flatten)]
    node: Node,
}

/// An entry of `linux.resources.devices`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct OciDeviceRule {
    /// Always true.
    allow: bool,
    /// The type and numbers.
    #[serde(flatten)]
    node: Node,
    /// What is allowed.
    access: Access,
}

impl OciEdits {
    pub(super) fn new(nodes: &[DeviceNode], env: &BTreeMap<String, String>) -> Self {
        let devices = nodes.iter().map(|it| OciDevice { path: it.path.clone(), node: it.node }).collect();
        let granted = nodes.iter().filter(|it| !it.access.is_empty());
        let rules = granted.map(|it| OciDeviceRule { allow: true, node: it.node, access: it.access }).collect();
        Self {
            linux: OciLinux { devices, resources: OciResources { devices: rules } },
            process: OciProcess { env: env.iter().map(|(name, value)| format!("{name}={value}")).collect() },
        }
    }
}
