//! Lists claims and ends them.

use cgdev_state::Released;

use super::Manager;
use crate::ledger::Update;
use crate::{Access, Claim, Error, Owner, Result, Rule, Verdict};

impl Manager {
    /// The claims of all cgroups that exist.
    pub fn claims(&self) -> Result<Vec<Claim>> {
        let mut transaction = self.reading()?;
        transaction.check_sound()?;
        let claimants = transaction.pruned_claimants()?;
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
        self.release_where(|claim| claim.claimant == *claimant && keep.iter().all(|id| id.trim() != claim.id.as_str()))
    }

    fn release_where(&self, doomed: impl Fn(&cgdev_state::Claim) -> bool) -> Result<Vec<Claim>> {
        let mut transaction = self.changing()?;
        let claimants = transaction.pruned_claimants()?;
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
        for (id, (entry, _)) in updates.into_iter().filter_map(|update| update.id.zip(update.after)) {
            // The filter refuses such a node already, and recovery tries again.
            self.follow_with_nodes(id, &entry, true).iter().for_each(|left| tracing::warn!("{left}"));
        }
        Ok(ended)
    }
}
