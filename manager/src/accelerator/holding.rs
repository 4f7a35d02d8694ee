//! What claims hold, and when two devices cannot go to different holders.

use cgdev_state::{Held, Node};

use super::{Accelerator, Inventory, Name};
use crate::{Error, Result};

/// One thing that a claim holds, as it is recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Holding {
    /// A named device.
    Device {
        /// Its stable name.
        name: Name,
        /// Its own nodes when it was claimed. They stand in for the name if that stops resolving.
        nodes: Vec<Node>,
        /// Its parent when it was claimed.
        parent: Option<Name>,
    },
    /// Some of a counted resource.
    Amount {
        /// The resource's kind.
        kind: String,
        /// How much.
        amount: u64,
    },
}

impl Holding {
    pub(crate) fn from_stored(held: &Held) -> Result<Self> {
        let name = |name: &String| name.parse().map_err(Error::system);
        Ok(match held.amount {
            Some(amount) => Self::Amount { kind: held.name.clone(), amount },
            None => Self::Device {
                name: name(&held.name)?,
                nodes: held.nodes.clone(),
                parent: held.parent.as_ref().map(name).transpose()?,
            },
        })
    }

    pub(crate) fn to_stored(&self) -> Held {
        match self {
            Self::Device { name, nodes, parent } => {
                let (nodes, parent) = (nodes.clone(), parent.as_ref().map(ToString::to_string));
                Held { name: name.to_string(), amount: None, nodes, parent }
            }
            Self::Amount { kind, amount } => {
                Held { name: kind.clone(), amount: Some(*amount), nodes: Vec::new(), parent: None }
            }
        }
    }
}

/// A holding, and whose it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Taken {
    /// What is held.
    pub(crate) holding: Holding,
    /// How messages refer to the holder.
    pub(crate) holder: String,
}

impl From<&Accelerator> for Holding {
    fn from(device: &Accelerator) -> Self {
        let nodes = device.nodes.iter().map(|node| node.node).collect();
        Self::Device { name: device.name(), nodes, parent: device.parent.clone() }
    }
}

/// The hardware that a device or a holding occupies.
#[derive(Debug, Default)]
pub(super) struct Footprint {
    names: Vec<Name>,
    parents: Vec<Name>,
    nodes: Vec<Node>,
    parent_nodes: Vec<Node>,
}

impl Footprint {
    /// Slices of one card may go to different holders. The same device, or a slice and its card, may not.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let names = |a: &[Name], b: &[Name]| a.iter().any(|name| b.iter().any(|other| name.matches(other)));
        let nodes = |a: &[Node], b: &[Node]| a.iter().any(|node| b.contains(node));
        nodes(&self.nodes, &other.nodes)
            || nodes(&self.nodes, &other.parent_nodes)
            || nodes(&self.parent_nodes, &other.nodes)
            || names(&self.names, &other.names)
            || names(&self.names, &other.parents)
            || names(&self.parents, &other.names)
    }

    fn add(&mut self, device: &Accelerator) {
        self.names.push(device.name());
        self.parents.extend(device.parent.clone());
        self.nodes.extend(device.nodes.iter().map(|node| node.node));
        self.parent_nodes.extend(device.parent_nodes.iter().map(|node| node.node));
    }
}

impl Inventory {
    /// Whether the holding keeps `device` from being claimed: it is of it under any name, of its parent, or of a slice.
    pub(crate) fn excludes(&self, holding: &Holding, device: &Accelerator) -> bool {
        self.footprint_of(holding).overlaps(&self.footprint(device))
    }

    pub(super) fn footprint(&self, device: &Accelerator) -> Footprint {
        let mut footprint = Footprint::default();
        self.occupy(&mut footprint, device);
        footprint
    }

    /// Both the recorded numbers and today's count: until its filter is renewed, a holder can still open the old ones.
    pub(super) fn footprint_of(&self, holding: &Holding) -> Footprint {
        let Holding::Device { name, nodes, parent } = holding else { return Footprint::default() };
        let mut footprint = Footprint {
            names: vec![name.clone()],
            parents: parent.iter().cloned().collect(),
            nodes: nodes.clone(),
            parent_nodes: Vec::new(),
        };
        for device in self.held_as(name) {
            self.occupy(&mut footprint, device);
        }
        footprint
    }

    /// What a recorded name means now. A GPU claimed by address may have shown its UUID since.
    pub(crate) fn held_as(&self, name: &Name) -> Vec<&Accelerator> {
        if let Some(device) = self.get(name) {
            return vec![device];
        }
        // A recorded id is never an index, nor a class that stands for other vendors' kinds.
        let mut found = if name.id().parse::<u32>().is_ok() { Vec::new() } else { self.find(name) };
        found.retain(|device| device.kind.eq_ignore_ascii_case(name.kind()));
        found
    }

    fn occupy(&self, footprint: &mut Footprint, device: &Accelerator) {
        footprint.add(device);
        for same in device.same_as.iter().filter_map(|name| self.get(name)) {
            footprint.add(same);
        }
    }
}
