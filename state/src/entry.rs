//! All that the checkpoint holds of one cgroup, and of the host.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use crate::{
    Access, ContainerName, EndedClaim, Holding, Name, Node, Released, Role, Rule, RuleSet, StoredClaim, Text, Verdict,
};

/// A cgroup's path as `/proc/PID/cgroup` prints it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("{}", Text(_0.display()))]
pub struct CgroupPath(PathBuf);

impl CgroupPath {
    /// Wraps an absolute path with no `.` or `..` in it.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// The path.
    pub fn as_path(&self) -> &Path {
        &self.0
    }

    /// Whether it is named like a systemd scope, which may be one of a nested systemd.
    #[doc(hidden)]
    pub fn is_scope(&self) -> bool {
        self.0.extension().is_some_and(|kind| kind == "scope")
    }
}

impl serde::Serialize for CgroupPath {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.to_string_lossy())
    }
}

/// What an entry is kept under.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Key {
    /// One cgroup of one boot. Another made at its path has another id.
    Live {
        /// The kernel's boot id.
        boot: Uuid,
        /// The cgroup's id.
        id: u64,
    },
    /// Whichever cgroup has this path: a persistent policy.
    Persistent {
        /// The path.
        path: CgroupPath,
        /// Whether it is a path in another cgroup namespace than the host's, where it means another cgroup.
        nested: bool,
    },
    /// The reservations of the user with this id.
    User(u32),
    /// The guard on whichever cgroup has this path on the host.
    Guard(CgroupPath),
    /// Whichever container has this name.
    Container(ContainerName),
}

/// What `adopt` took over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdoptedBase {
    /// The default of the base that `remove` goes back to.
    pub default: Verdict,
    /// The rules of that base.
    pub base: Vec<Rule>,
    /// Whether the hand-over has yet to be finished.
    pub unfinished: bool,
    /// The programs that the base stands in for, until they are detached.
    pub programs: Vec<u32>,
}

/// A node that cgdev made in a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreatedNode {
    /// Its path in the container.
    pub path: String,
    /// The device.
    pub node: Node,
    /// What tells it from a node that the container put in its place.
    pub identity: Vec<u64>,
}

/// One managed cgroup, one persistent policy, one user's reservations, one guard or one container's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The cgroup's path when it was first managed. Cgroups cannot be renamed.
    pub path: CgroupPath,
    /// The rules.
    pub rules: RuleSet,
    /// Whether changes are also kept under the path.
    pub persist: bool,
    /// Whether that path is one in another cgroup namespace than the host's.
    pub nested: bool,
    /// Whether cgdev made the cgroup for one command, and removes it once that is over.
    pub transient: bool,
    /// The accelerators that it holds.
    pub claims: Vec<StoredClaim>,
    /// What was taken over from other tools.
    pub adoption: Option<AdoptedBase>,
    /// The nodes made in its container.
    pub nodes: Vec<CreatedNode>,
    /// Which of those it is.
    pub role: Role,
}

impl Entry {
    /// A cgroup that nothing restricts.
    pub fn new(path: CgroupPath) -> Self {
        Self {
            path,
            rules: RuleSet::default(),
            persist: false,
            nested: false,
            transient: false,
            claims: Vec::new(),
            adoption: None,
            nodes: Vec::new(),
            role: Role::Policy,
        }
    }

    /// All that its claims hold, each with its claim.
    pub fn holdings(&self) -> impl Iterator<Item = (&StoredClaim, &Holding)> {
        self.claims.iter().flat_map(|claim| claim.held.iter().map(move |holding| (claim, holding)))
    }

    /// The own nodes of a claim's device that the claim grants. A device that has vanished has none.
    pub fn granted_nodes(&self, claim: &StoredClaim, holding: &Holding) -> Vec<Node> {
        let edits = self.rules.edits.get(&claim.owner()).map_or(&[][..], Vec::as_slice);
        let is_granted = |&node: &Node| edits.iter().any(|rule| rule.matches(node, Access::all()));
        holding.nodes.iter().copied().filter(is_granted).collect()
    }

    /// Ends the claims that `ends` picks, with their edits, and gives them. The fence stays.
    pub fn end_claims(&mut self, mut ends: impl FnMut(&StoredClaim) -> bool) -> Vec<StoredClaim> {
        let ended: Vec<_> = self.claims.extract_if(.., |claim| ends(claim)).collect();
        ended.iter().for_each(|claim| drop(self.rules.edits.remove(&claim.owner())));
        ended
    }

    /// Takes the holdings that `ends` picks out of their claims, with their edits, and gives their names.
    pub fn end_holdings(&mut self, ends: impl Fn(&Holding) -> bool) -> Vec<String> {
        let whole = self.end_claims(|claim| !claim.held.is_empty() && claim.held.iter().all(&ends));
        let mut ended: Vec<_> = whole.into_iter().flat_map(|claim| claim.held).map(|it| it.name).collect();
        for claim in self.claims.iter_mut().filter(|claim| claim.held.iter().any(&ends)) {
            let lost = Vec::from_iter(claim.held.extract_if(.., |holding| ends(holding)));
            let is_ended = |rule: &Rule| {
                lost.iter().any(|holding| match rule.name() {
                    Some(name) => matches!(name, Name::Accelerator(name) if *name == holding.name),
                    // The claim that a repair makes has its rules by number.
                    None => holding.nodes.iter().any(|&node| rule.matches(node, Access::all())),
                })
            };
            self.rules.edits.entry(claim.owner()).and_modify(|edits| edits.retain(|rule| !is_ended(rule)));
            ended.extend(lost.into_iter().map(|holding| holding.name));
            // Repeating the first request must not succeed with fewer devices.
            claim.requests = claim.held.iter().map(|holding| holding.name.clone()).collect();
        }
        ended
    }

    /// What its [lasting](Self::lasting) part is kept under, if it is persistent.
    pub fn persistent_key(&self) -> Option<Key> {
        self.persist.then(|| Key::Persistent { path: self.path.clone(), nested: self.nested })
    }

    /// The part that outlives the cgroup. Claims stay behind, and the fence does not, so that it fails closed.
    pub fn lasting(&self) -> Self {
        let mut rules = self.rules.clone();
        rules.edits.retain(|owner, _| owner.claim().is_none());
        Self { rules, persist: true, nested: self.nested, ..Self::new(self.path.clone()) }
    }
}

/// What is stored of the host rather than of a cgroup.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostState {
    /// Why each quarantined accelerator is, by its stable name.
    pub quarantine: BTreeMap<String, String>,
    /// For each accelerator whose quarantine was lifted, the boot and the faults that it showed then.
    pub forgiven: BTreeMap<String, String>,
    /// What former claimants may still have open. It outlives their policies.
    pub released: Vec<Released>,
    /// What users may still have open.
    pub ended: Vec<EndedClaim>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DeviceType;

    #[test]
    fn a_holding_ends_with_its_rules_by_number() {
        let nodes = [0, 1].map(|minor| Node::new(DeviceType::Char, 195, minor).unwrap());
        let held = nodes.map(|node| Holding { name: node.to_string(), amount: None, nodes: vec![node], parent: None });
        let claim = StoredClaim { id: "repair-1".parse().unwrap(), held: held.into(), ..StoredClaim::default() };
        let mut entry = Entry::of_user(1);
        entry.rules.edit(&claim.owner(), nodes.map(|node| Rule::new(Verdict::Allow, node, Access::all())));
        entry.claims.push(claim);

        entry.end_holdings(|holding| holding.nodes == nodes[..1]);

        assert_eq!(Vec::from_iter(entry.admissions(|_| true).into_keys()), nodes[1..]);
    }
}
