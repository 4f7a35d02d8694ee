//! Lists claims and ends them.

use cgdev_state::{Entry, Host, Released};

use super::Manager;
use crate::accelerator::Held;
use crate::claim::holding;
use crate::ledger::{Transaction, Update};
use crate::outcome::Versions;
use crate::{Access, Claim, Error, Owner, Result, Rule, Verdict};

impl Transaction<'_> {
    /// The entries that hold claims, with their cgroups' ids. Those whose cgroups are gone are pruned on the way.
    pub(super) fn claimants(&mut self) -> Result<Vec<(u64, Entry)>> {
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

    /// The host's state, less the former claimants that are gone.
    fn host_now(&self) -> Host {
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

/// All that the `wanted` claims hold, labelled for messages.
pub(super) fn holdings(claimants: &[(u64, Entry)], wanted: impl Fn(&cgdev_state::Claim) -> bool) -> Result<Vec<Held>> {
    let mut all = Vec::new();
    for (entry, claim) in claimants.iter().flat_map(|(_, entry)| entry.claims.iter().map(move |claim| (entry, claim))) {
        for held in claim.held.iter().filter(|_| wanted(claim)) {
            all.push(Held { holding: holding(held)?, holder: format!("{} (claim {})", entry.path, claim.id) });
        }
    }
    Ok(all)
}

impl Manager {
    /// The claims of all cgroups that exist.
    pub fn claims(&self) -> Result<Vec<Claim>> {
        let mut transaction = self.reading()?;
        transaction.check_sound()?;
        let claimants = transaction.claimants()?;
        Ok(claimants
            .iter()
            .flat_map(|(_, entry)| entry.claims.iter().map(|claim| Claim::of(claim, &entry.path)))
            .collect())
    }

    /// Ends a claim. Its cgroup stays fenced, and a device that it still has open is not handed out until it lets go.
    pub fn release(&self, id: &str) -> Result<Claim> {
        let id = id.trim();
        self.release_where(|claim| claim.id.as_str() == id)?.pop().ok_or_else(|| Error::NoClaim(id.to_owned()))
    }

    /// Ends every claim of `claimant` but those whose ids are in `keep`, as an agent does after a restart.
    pub fn release_all(&self, claimant: &Owner, keep: &[&str]) -> Result<Vec<Claim>> {
        self.release_where(|claim| claim.claimant == *claimant && !keep.contains(&claim.id.as_str()))
    }

    fn release_where(&self, doomed: impl Fn(&cgdev_state::Claim) -> bool) -> Result<Vec<Claim>> {
        let mut transaction = self.changing()?;
        let claimants = transaction.claimants()?;
        let (mut host, mut ended, mut updates) = (transaction.host_now(), Vec::new(), Vec::new());
        for (id, mut entry) in claimants.into_iter().filter(|(_, entry)| entry.claims.iter().any(&doomed)) {
            for claim in entry.claims.extract_if(.., |claim| doomed(claim)) {
                entry.rules.edits.remove(&claim.owner());
                let nodes: Vec<_> = claim.held.iter().flat_map(|held| &held.nodes).copied().collect();
                if claim.claimant == Owner::repair() {
                    // A wildcard that was rebuilt from the filter may grant these too.
                    entry
                        .rules
                        .edit(&claim.claimant, nodes.iter().map(|&node| Rule::new(Verdict::Deny, node, Access::all())));
                }
                host.released.extend((!nodes.is_empty()).then(|| Released {
                    boot: transaction.boot(),
                    cgroup: id,
                    nodes,
                }));
                ended.push(Claim::of(&claim, &entry.path));
            }
            updates.push(Update::write(id, entry)?);
        }
        if updates.is_empty() {
            return Ok(ended);
        }
        transaction.commit(&updates, Some(host))?;
        drop(transaction);
        for Update { id, after, .. } in updates {
            let versions = Versions { before: None, after: after.map(|after| after.0) };
            // The filter refuses such a node already, and recovery tries again.
            id.into_iter()
                .flat_map(|id| self.follow_with_nodes(id, &versions))
                .for_each(|left| tracing::warn!("{left}"));
        }
        Ok(ended)
    }
}
