//! A grant in the shape of the OCI runtime spec.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cgdev_state::{Access, Node};
use serde::Serialize;

use super::DeviceNode;

/// Lists to append to those of the same name in a container's `config.json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OciEdits {
    /// Additions to `linux`.
    pub linux: OciLinux,
    /// Additions to `process`.
    pub process: OciProcess,
}

/// Additions to `linux`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OciLinux {
    /// The nodes for the runtime to make.
    pub devices: Vec<OciDevice>,
    /// Additions to `linux.resources`.
    pub resources: OciResources,
}

/// Additions to `linux.resources`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OciResources {
    /// The rules for the runtime's own filter, which must allow the nodes too.
    pub devices: Vec<OciDeviceRule>,
}

/// Additions to `process`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OciProcess {
    /// Variables, as `NAME=VALUE`.
    pub env: Vec<String>,
}

/// An entry of `linux.devices`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OciDevice {
    /// The path in the container.
    pub path: PathBuf,
    /// The type and numbers.
    #[serde(flatten)]
    pub node: Node,
}

/// An entry of `linux.resources.devices`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OciDeviceRule {
    /// Always true.
    pub allow: bool,
    /// The type and numbers.
    #[serde(flatten)]
    pub node: Node,
    /// What is allowed.
    pub access: Access,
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
