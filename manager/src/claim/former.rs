//! Former claimants, which may still have a released device open.

use cgdev_state::{Access, EndedClaim, Entry, HostState, Node, Released, StoredClaim};
use uuid::Uuid;

use crate::accelerator::{Accelerator, Inventory};
use crate::cgroup::Hierarchy;
use crate::error::{Result, Shortfall};
use crate::runtime::holders::Holders;
use crate::store::Transaction;

/// Who has had a device, and has not been seen to have let go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Former {
    Cgroup(u64),
    User(u32),
}

impl Former {
    /// Those of the device, with any that a batch has just `released`.
    pub(crate) fn all(host: &HostState, released: &[Released], boot: Uuid, device: &Accelerator) -> Vec<Self> {
        let had = |nodes: &[Node]| device.nodes.iter().any(|own| nodes.contains(&own.node));
        let cgroups = host.released.iter().chain(released).filter(|it| it.boot == boot && had(&it.nodes));
        let users = host.ended.iter().filter(|it| it.boot == boot && it.claim.held.iter().any(|it| had(&it.nodes)));
        cgroups.map(|it| Self::Cgroup(it.cgroup)).chain(users.filter_map(|it| it.claim.user.map(Self::User))).collect()
    }

    /// Why the device is busy, if it is. Only former claimants count: a host's monitor holds every GPU open.
    pub(crate) fn busy(
        self,
        inventory: &Inventory,
        hierarchy: &Hierarchy,
        device: &Accelerator,
    ) -> Result<Option<String>> {
        let nodes: Vec<_> = device.nodes.iter().map(|node| (node.node.into(), Access::all())).collect();
        let (claimant, found) = match self {
            Self::User(uid) => (format!("user:{uid}"), inventory.used_by(uid, &[device])?.remove(0)),
            Self::Cgroup(id) => match hierarchy.by_id(id)? {
                Some(cgroup) => {
                    let own = inventory.is_held_only_by_nvml(device).then(std::process::id);
                    (cgroup.path.to_string(), Holders::within_except(&cgroup, &nodes, own)?)
                }
                None => return Ok(None),
            },
        };
        Ok(found.first().map(|why| format!("busy in its former claimant {claimant}: {why}")))
    }
}

/// The host's state, less the former claimants whose cgroups are gone.
pub(crate) fn without_gone_claimants(tx: &Transaction<'_>) -> HostState {
    let mut host = tx.files().host().clone();
    host.released.retain(|it| it.boot == tx.boot && !matches!(tx.store.hierarchy.by_id(it.cgroup), Ok(None)));
    host
}

/// What a cgroup's claim that ends leaves to be looked for. The commit notes what a user's leaves.
pub(crate) fn released(tx: &Transaction<'_>, id: u64, entry: &Entry, claim: &StoredClaim) -> Option<Released> {
    let nodes: Vec<_> = claim.held.iter().flat_map(|holding| &holding.nodes).copied().collect();
    (!nodes.is_empty() && entry.user().is_none()).then_some(Released { boot: tx.boot, cgroup: id, nodes })
}

/// Whoever held the claim's devices before has been seen to have let go.
pub(super) fn without_former_claimants(host: &HostState, claim: &StoredClaim) -> HostState {
    let mut host = host.clone();
    host.released.iter_mut().for_each(|released| released.nodes.retain(|node| !has(claim, node)));
    host.released.retain(|released| !released.nodes.is_empty());
    host.ended.iter_mut().for_each(|it| it.claim.held.retain(|held| !held.nodes.iter().any(|node| has(claim, node))));
    host.ended.retain(EndedClaim::is_open);
    host
}

/// The part of what a batch has `released` that goes to the claim from another cgroup than `claimant`.
pub(super) fn handed_over(released: &[Released], claimant: u64, claim: &StoredClaim) -> Vec<Released> {
    let mut handed: Vec<_> = released.iter().filter(|it| it.cgroup != claimant).cloned().collect();
    handed.iter_mut().for_each(|released| released.nodes.retain(|node| has(claim, node)));
    handed.retain(|released| !released.nodes.is_empty());
    handed
}

/// The processes that opened a device which was handed over, between the allocator's look and the commit.
pub(super) fn still_open(hierarchy: &Hierarchy, released: &Released) -> Vec<Shortfall> {
    let nodes: Vec<_> = released.nodes.iter().map(|&node| (node.into(), Access::all())).collect();
    match hierarchy.by_id(released.cgroup).and_then(|it| it.map(|it| Holders::within(&it, &nodes)).transpose()) {
        Ok(None) => Vec::new(),
        Ok(Some(Holders { holders, uninspected })) => {
            let held = (!holders.is_empty()).then_some(Shortfall::Held { holders });
            held.into_iter().chain(uninspected.into_iter().map(Shortfall::unfinished)).collect()
        }
        Err(error) => vec![Shortfall::unfinished(format_args!("its former claimant may have a device open: {error}"))],
    }
}

fn has(claim: &StoredClaim, node: &Node) -> bool {
    claim.held.iter().any(|holding| holding.nodes.contains(node))
}
