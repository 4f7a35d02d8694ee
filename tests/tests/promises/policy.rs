//! What one cgroup's policy means once it also has claims, a fence and an adopted base.

use std::collections::BTreeMap;

use cgdev_tests::Node;

use crate::model::{Model, Rule};
use crate::operation::Change;

/// The minors of the GPUs, by index. Their major is 60.
pub const GPUS: [u32; 4] = [2, 3, 0, 1];
/// The control nodes, which come with any GPU and are never fenced.
const SHARED: [Node; 3] = [Node::char(60, 255), Node::char(61, 0), Node::char(61, 1)];
/// Those of the GPUs and of their admin nodes.
const FENCED_MAJORS: [u32; 2] = [60, 62];

/// A device of every class that the rules, the claims and the fence tell apart.
pub fn devices() -> impl Iterator<Item = Node> {
    let block = [60, 600, 601].into_iter().flat_map(|major| [0, 1, 9].map(|minor| Node::block(major, minor)));
    let char = |major| [0, 1, 2, 3, 9, 255].map(|minor| Node::char(major, minor));
    [60, 61, 62, 600, 601].into_iter().flat_map(char).chain(block)
}

pub fn nodes_of(gpu: u32) -> impl Iterator<Item = Node> {
    SHARED.into_iter().chain([Node::char(60, gpu)])
}

/// Reads `TYPE MAJOR:MINOR BITS`.
pub fn rule(allow: bool, device: &str) -> Rule {
    let [device_type, major, minor, bits] = device.split([' ', ':']).collect::<Vec<_>>()[..] else {
        panic!("{device}")
    };
    let block = (device_type != "a").then_some(device_type == "b");
    Rule { allow, block, major: major.parse().ok(), minor: minor.parse().ok(), bits: bits.into() }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub request: String,
    pub gpu: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub rules: Model,
    pub persist: bool,
    pub adopted: Option<Model>,
    pub fenced: bool,
    pub claims: BTreeMap<String, Claim>,
}

impl Default for Policy {
    fn default() -> Self {
        Self { rules: Model::unmanaged(), persist: false, adopted: None, fenced: false, claims: BTreeMap::new() }
    }
}

impl Policy {
    pub fn passes(&self, node: Node, bit: char) -> bool {
        let is_claimed = || self.gpus().flat_map(nodes_of).any(|granted| granted == node);
        let is_fenced = self.fenced && !node.block && FENCED_MAJORS.contains(&node.major) && !SHARED.contains(&node);
        self.rules.edited(node, bit).unwrap_or_else(|| is_claimed() || (!is_fenced && self.rules.based(node, bit)))
    }

    pub fn gpus(&self) -> impl Iterator<Item = u32> {
        self.claims.values().filter_map(|claim| claim.gpu)
    }

    /// What is kept by path.
    pub fn lasting(&self) -> Self {
        Self { adopted: None, claims: BTreeMap::new(), ..self.clone() }
    }

    pub fn adopt(&mut self, denied: Node) {
        self.rules.base.push(rule(false, &format!("{denied} rwm")));
        self.adopted = Some(Model { edits: BTreeMap::new(), ..self.rules.clone() });
    }
}

/// Makes the change, or tells that it is refused.
#[must_use]
pub fn change(slot: &mut Option<Policy>, change: &Change) -> bool {
    match change {
        Change::Set { default, rules, persist } => {
            let policy = slot.get_or_insert_default();
            policy.rules.set(*default, rules.iter().map(|(allow, device)| rule(*allow, device)).collect());
            policy.persist |= persist;
        }
        Change::Edit { allow, device, owner } => {
            slot.get_or_insert_default().rules.edits.entry(owner.clone()).or_default().push(rule(*allow, device));
        }
        Change::Remove { owner: Some(owner) } => slot.iter_mut().for_each(|it| _ = it.rules.edits.remove(owner)),
        Change::Remove { owner: None } if slot.as_ref().is_some_and(|it| !it.claims.is_empty()) => return false,
        Change::Remove { owner: None } => {
            *slot = slot.take().and_then(|it| Some(Policy { rules: it.adopted.clone()?, persist: false, ..it }));
        }
    }
    true
}
