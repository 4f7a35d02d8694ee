//! The cgroups that hold claims, and those that did.

use cgdev_state::{Entry, Host, Released};

use crate::accelerator::{Holding, Taken};
use crate::ledger::Transaction;
use crate::{Access, CgroupPath, Result, Rule, Text, Warning};

impl Transaction<'_> {
    /// The entries that hold claims, with their cgroups' ids. Those whose cgroups are gone are pruned on the way.
    pub(super) fn pruned_claimants(&mut self) -> Result<Vec<(u64, Entry)>> {
        let (mut live, mut gone) = (Vec::new(), Vec::new());
        for key in self.store().claimants() {
            let Some(entry) = self.get(&key)? else { continue };
            match self.cgroup_of(&key, &entry.path) {
                Ok(None) => gone.push(key),
                Ok(Some(cgroup)) if self.reap(&cgroup, &entry) => gone.push(key),
                // Without proof that the cgroup is gone, it keeps its devices.
                _ => live.extend(self.live_id(&key).map(|id| (id, entry))),
            }
        }
        self.prune(&gone).map(|()| live)
    }

    /// The entries that hold claims, less those whose cgroups are gone. Nothing is pruned.
    pub(super) fn live_claimants(&self) -> Vec<Entry> {
        let live = |key| self.get(&key).ok()?.filter(|entry| !matches!(self.cgroup_of(&key, &entry.path), Ok(None)));
        self.store().claimants().into_iter().filter_map(live).collect()
    }

    /// The host's state, less the former claimants that are gone.
    pub(super) fn host_now(&self) -> Host {
        let mut host = self.store().host().clone();
        let is_gone = |released: &Released| {
            released.boot != self.boot() || matches!(self.ledger.hierarchy.by_id(released.cgroup), Ok(None))
        };
        host.released.retain(|released| !is_gone(released));
        host
    }

    pub(super) fn forget_former_claimants(&mut self) -> Result<()> {
        let host = self.host_now();
        if host == *self.store().host() { Ok(()) } else { self.commit(&[], Some(host)) }
    }
}

/// A warning for each device that `allows` opens to `path`, and that a cgroup neither above nor below it has claimed.
pub(super) fn trespasses(claimants: &[Entry], path: &CgroupPath, allows: &[Rule]) -> Vec<Warning> {
    let is_kin = |other: &std::path::Path| other.starts_with(path.as_path()) || path.as_path().starts_with(other);
    let opens = |&node: &_| allows.iter().any(|rule| rule.matches(node, Access::READ | Access::WRITE));
    let mut warnings = Vec::new();
    for entry in claimants.iter().filter(|entry| !is_kin(entry.path.as_path())) {
        for claim in &entry.claims {
            warnings.extend(claim.held.iter().filter(|held| held.nodes.iter().any(opens)).map(|held| {
                let (name, holder, id) = (Text(&held.name), &entry.path, &claim.id);
                Warning::note(format_args!("{name} is held by {holder} (claim {id}), and this allow shares it"))
            }));
        }
    }
    warnings
}

/// All that the `wanted` claims hold, labelled for messages.
pub(super) fn holdings(claimants: &[(u64, Entry)], wanted: impl Fn(&cgdev_state::Claim) -> bool) -> Result<Vec<Taken>> {
    let mut all = Vec::new();
    for (entry, claim) in claimants.iter().flat_map(|(_, entry)| entry.claims.iter().map(move |claim| (entry, claim))) {
        for held in claim.held.iter().filter(|_| wanted(claim)) {
            all.push(Taken {
                holding: Holding::from_stored(held)?,
                holder: format!("{} (claim {})", entry.path, claim.id),
            });
        }
    }
    Ok(all)
}
