//! Works out, in a repair, an entry for each cgroup that gives its filter, such that no device has two claims.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cgdev_state::{Access, Entry, Holding, Node, Owner, Rule, StoredClaim, Table, Text, Verdict, double_claims};

use super::reservations::Reservations;
use crate::accelerator::{Accelerator, HostFence, Inventory};
use crate::error::{DeviceNode, Lift, Result};
use crate::filter::DesiredFilter;
use crate::resolve::Resolver;
use crate::store::{GuardLink, Transaction};

/// One cgroup, as far as a damaged store and the kernel tell.
pub(super) struct Salvaged {
    pub(super) id: u64,
    pub(super) entry: Entry,
    /// The table of its filter, if it has one.
    pub(super) in_force: Option<Arc<Table>>,
    /// The table of what was readable, if that was not the one in force and the entry had to be rebuilt.
    pub(super) known: Option<Table>,
}

/// Every cgroup that exists, and has a filter or a readable entry.
pub(super) fn salvage(
    tx: &Transaction<'_>,
    resolver: &Resolver<'_>,
    guards: &[GuardLink],
    reservations: &mut Reservations,
) -> Result<Vec<Salvaged>> {
    let fence = resolver.discovered().map(|inventory| inventory.fence(&[]));
    let stored = tx.files().keys().into_iter().filter_map(|key| tx.live_id(&key));
    let (mut cgroups, unexplained) = (Vec::new(), tx.unexplained()?);
    for id in BTreeSet::from_iter(stored.chain(tx.store.pins().linked().lift()?)) {
        cgroups.extend(Salvaged::of(tx, id, resolver, fence.as_deref())?);
    }
    for cgroup in cgroups.iter_mut().filter(|cgroup| !cgroup.is_fenced()) {
        end_passed_on(cgroup.id, &mut cgroup.entry, &unexplained);
    }
    settle_claims(&mut cgroups, resolver.discovered())?;
    for cgroup in &mut cgroups {
        reservations.settle_with(cgroup.id, &mut cgroup.entry);
        if !guards.is_empty() {
            let stored_fence = cgroup.entry.rules.fence.clone();
            // What an allow admits to shows only once the denies that the filter has lifted are gone.
            cgroup.conform_to_filter(fence.as_deref())?;
            super::guards::conform(&mut cgroup.entry, cgroup.id, guards, resolver);
            // A new fence is for the repair's claim, which the guards may just have ended.
            cgroup.entry.rules.fence = stored_fence;
        }
        cgroup.conform_to_filter(fence.as_deref())?;
    }
    Ok(cgroups)
}

/// Gives a device that several could have to: a stored claim whose filter still has its fence; else the cgroup whose
/// filter grants it, and the fewest others, for no known reason; else any other stored claim.
fn settle_claims(cgroups: &mut [Salvaged], inventory: Option<&Inventory>) -> Result<()> {
    let (mut candidates, mut losers) = (Vec::new(), BTreeMap::new());
    for (position, cgroup) in cgroups.iter_mut().enumerate() {
        let reservations = inventory.map(|it| cgroup.reservations(it)).transpose()?.unwrap_or_default();
        let rank = reservations.len();
        candidates.extend(reservations.into_iter().map(|(claim, edits)| (rank, position, claim, edits)));
        let rank = if cgroup.is_fenced() { 0 } else { usize::MAX };
        for claim in std::mem::take(&mut cgroup.entry.claims) {
            let edits = cgroup.entry.rules.edits.remove(&claim.owner()).unwrap_or_default();
            candidates.push((rank, position, claim, edits));
        }
    }
    candidates.sort_by_key(|candidate| candidate.0);
    for (_, position, mut claim, edits) in candidates {
        let (before, entry) = (cgroups[position].entry.clone(), &mut cgroups[position].entry);
        entry.rules.edit(&claim.owner(), edits);
        // All that repairs have reserved for one cgroup is one claim.
        match entry.claims.iter_mut().find(|earlier| earlier.id == claim.id) {
            Some(earlier) => earlier.held.append(&mut claim.held),
            None => entry.claims.push(claim),
        }
        if let Some(double) = double_claims(cgroups.iter().map(|it| (it.id, &it.entry))).pop() {
            cgroups[position].entry = before;
            losers.insert(position, double);
        }
    }
    for (Salvaged { entry, in_force, .. }, double) in losers.into_iter().map(|(at, double)| (&cgroups[at], double)) {
        let sequel = if in_force.is_some() {
            "its filter lets it open the device until its next `set`"
        } else {
            "it stays fenced"
        };
        tracing::warn!("{} is left without that claim, or else {double}; {sequel}", entry.path);
    }
    Ok(())
}

/// Takes from an entry's claims the devices that a lost change seems to have given to another cgroup.
pub(super) fn end_passed_on(id: u64, entry: &mut Entry, unexplained: &[(u64, DesiredFilter)]) {
    let is_fenced = |table: &&Arc<Table>| entry.rules.fence.as_ref().is_some_and(|fence| fence.shows_in(table));
    let others: Vec<_> = unexplained.iter().filter(|it| it.0 != id).map(|it| &it.1.table).filter(is_fenced).collect();
    for name in entry.end_holdings(|it| it.nodes.iter().any(|&node| others.iter().any(|table| opens(table, node)))) {
        tracing::warn!("{} loses its claim on {}, which another cgroup's filter grants", entry.path, Text(name));
    }
}

/// Whether a table lets the device be opened in any way.
fn opens(table: &Table, node: Node) -> bool {
    table.get(node).permitted().intersects(Access::READ | Access::WRITE)
}

/// What still holds of an entry that does not give its cgroup's filter.
fn confirmed(stored: &Entry, table: &Table, resolver: &Resolver<'_>, fence: Option<&HostFence>) -> Entry {
    // A name keeps the numbers that the filter has, stored or new. Recovery moves it afterwards.
    let is_granted = |holding: &Holding| holding.nodes.iter().all(|&node| opens(table, node));
    let mut entry = resolver.refresh(stored, fence, |rule| rule.holds_in(table)).0;
    let holdings = entry.claims.iter_mut().flat_map(|claim| &mut claim.held).zip(stored.holdings());
    holdings.filter(|(_, (_, old))| is_granted(old)).for_each(|(new, (_, old))| new.clone_from(old));
    // Or recovery would move an allow to numbers that the filter denies.
    entry.rules.drop_allows_refused_by(table);
    for name in entry.end_holdings(|holding| !is_granted(holding)) {
        tracing::warn!("{} loses its claim on {}, which its filter refuses", entry.path, Text(name));
    }
    // Such a filter has lost its fence, and has not been granted every accelerator.
    entry.rules.fence.take_if(|fence| fence.has_majors() && !fence.shows_in(table));
    entry
}

impl Salvaged {
    fn of(tx: &Transaction<'_>, id: u64, resolver: &Resolver<'_>, fence: Option<&HostFence>) -> Result<Option<Self>> {
        let Some(cgroup) = tx.store.hierarchy.by_id(id)? else { return Ok(None) };
        let stored = tx.entry(id).unwrap_or_default();
        let Some(in_force) = tx.enforced_on(id)? else {
            let Some(mut entry) = stored else { return Ok(None) };
            if let Some(pinned) = tx.pinned_base(id, None)? {
                // With no filter to conform to, a policy from before the adoption would be wider than what it replaced.
                entry.adoption.is_none().then(|| entry.rules.narrow_base(&pinned.rules().table()?)).transpose()?;
                entry.learn_adopted_base(pinned)?;
            }
            return Ok(Some(Self { id, entry, in_force: None, known: None }));
        };
        let is_explained =
            stored.as_ref().is_some_and(|it| DesiredFilter::of(&it.rules).is_ok_and(|it| it == in_force));
        let readable = stored.or_else(|| tx.get(&tx.persistent_key(&cgroup.path)).unwrap_or_default());
        let (mut entry, mut known) = (readable.clone().unwrap_or_else(|| Entry::new(cgroup.path)), None);
        let DesiredFilter { table, audit } = in_force;
        if !is_explained {
            entry = confirmed(&entry, &table, resolver, fence);
            entry.rules.audit = audit;
            // Within a fence that is newer than the entry, every accelerator that opens has been granted.
            let (mut rules, old) = (entry.rules.clone(), entry.rules.table()?);
            let newer = fence.map(|it| it.renew(&entry, None)).filter(|it| it.shows_in(&table) && !it.shows_in(&old));
            rules.fence = newer.map(|it| it.of_kind_in(&table)).or(rules.fence);
            known = Some(rules.table()?);
        }
        if readable.is_none() {
            entry.rules.conform_to(&table)?;
            // So that dropping the owner `repair` does not leave the cgroup with default allow.
            (entry.rules.default, entry.rules.base) = table.describe()?;
        }
        let may_have_adopted = !is_explained && !audit && entry.adoption.is_none();
        let pinned = tx.pinned_base(id, may_have_adopted.then_some(&table))?;
        pinned.map_or(Ok(()), |pinned| entry.learn_adopted_base(pinned))?;
        Ok(Some(Self { id, entry, in_force: Some(table), known }))
    }

    /// Makes the entry give the filter that is in force, if one is.
    fn conform_to_filter(&mut self, fence: Option<&HostFence>) -> Result<()> {
        let Self { entry, in_force: Some(in_force), .. } = self else { return Ok(()) };
        let is_reserving = entry.claims.iter().any(|claim| claim.claimant == Owner::repair());
        if let Some(fence) = fence.filter(|_| is_reserving && entry.rules.fence.is_none()) {
            entry.rules.fence = Some(fence.renew(entry, None).of_kind_in(in_force));
        }
        if entry.rules.table()? != **in_force {
            entry.rules.conform_to(in_force)?;
        }
        Ok(())
    }

    /// Whether its filter has its stored fence. If not, the policy with the claims was removed or never attached again.
    fn is_fenced(&self) -> bool {
        let (Some(in_force), Some(fence)) = (&self.in_force, &self.entry.rules.fence) else { return false };
        self.known.is_none() || fence.shows_in(in_force)
    }

    /// A claim and its edits for each accelerator that the filter grants beyond what is known, or as an exception.
    fn reservations(&self, inventory: &Inventory) -> Result<Vec<(StoredClaim, Vec<Rule>)>> {
        let (Some(known), Some(in_force)) = (&self.known, &self.in_force) else { return Ok(Vec::new()) };
        let (lost, id) = (known.rules_to_reach(in_force)?, format!("repair-{}", self.id).parse::<Owner>()?);
        let is_allowed = |node| lost.iter().any(|it| it.verdict() == Verdict::Allow && it.matches(node, Access::all()));
        let is_wanted = |device: &&Accelerator| {
            let is_held = self.entry.holdings().any(|(_, holding)| inventory.excludes(holding, device));
            let is_granted = device.nodes.iter().any(|it| opens(in_force, it.node) && is_allowed(it.node));
            is_granted && !is_held && device.same_as.is_empty() && !device.partitioned
        };
        let reserve = |device: &Accelerator| {
            let allow = |it: &DeviceNode| Rule::new(Verdict::Allow, it.node, in_force.get(it.node).permitted());
            let (id, claimant, held) = (id.clone(), Owner::repair(), vec![device.holding()]);
            (StoredClaim { id, claimant, held, ..StoredClaim::default() }, device.granted_nodes().map(allow).collect())
        };
        Ok(inventory.accelerators().iter().filter(is_wanted).map(reserve).collect())
    }
}
