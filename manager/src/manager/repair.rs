//! Rebuilds a damaged store from what is readable and from the tables in force.

use cgdev_state::{Claim, Entry, Held, Key};

use super::Manager;
use super::refresh::renewed_fence;
use crate::accelerator::Accelerator;
use crate::error::Lift;
use crate::ledger::{Goal, Intent, Session, Update};
use crate::names::Resolver;
use crate::{Access, Damage, Disposition, Owner, Problem, Report, Result, Text, Verdict};

impl Manager {
    /// Mends a damaged store, keeps its files in a folder beside it, and then recovers.
    ///
    /// No attached filter changes. What a filter does that the readable store does not explain becomes edits of the
    /// owner `repair`, and accelerators granted that way become a claim of that owner.
    pub fn repair(&self) -> Result<Report> {
        let resolver = self.resolver();
        // Without an inventory there is nothing to reserve, which the report says below.
        let undiscovered = resolver.drivers().and(resolver.inventory()).err();
        let mut session = self.ledger.session(Intent::Mend { for_real: !self.dry_run })?;
        let mut damage = session.damage()?;
        let linked = self.ledger.pins().linked().lift()?;
        if damage.is_empty() {
            // A half-made removal leaves a pin with no entry too, and is finished rather than undone.
            if !self.dry_run && !session.is_uncertain() {
                session.settle()?;
            }
            for &id in
                linked.iter().filter(|&&id| !session.is_half_made() && !session.store().contains(&session.key(id)))
            {
                damage.extend(session.program_on(id)?.map(|_| Damage::Unexplained(id)));
            }
        }
        if damage.is_empty() {
            drop(session);
            return self.recover();
        }

        let done = if self.dry_run { Disposition::Open } else { Disposition::Mended };
        let mut report = Report::default();
        damage.iter().for_each(|damage| report.add(None, Problem::Damage, done, damage));
        let mut mended = Vec::new();
        for id in linked {
            let Some(entry) = explained(&session, id, &resolver)? else { continue };
            let edits = entry.rules.edits.get(&Owner::repair()).map_or(0, Vec::len);
            let reserved = entry.claims.iter().filter(|claim| claim.claimant == Owner::repair());
            let reserved: String =
                reserved.map(|claim| format!(", and claim {} reserves its accelerators", claim.id)).collect();
            let what = format_args!("its policy is rebuilt from its filter; owner repair has {edits} edits{reserved}");
            report.add(Some(&entry.path), Problem::Damage, done, what);
            mended.push(Update::write(id, entry)?);
        }
        if let Some(error) = undiscovered.filter(|_| !mended.is_empty()) {
            tracing::warn!("no accelerator is reserved for the rebuilt policies: {error}");
        }
        if let Some(kept) = session.rebuild(&mended)? {
            report.add(
                None,
                Problem::Damage,
                done,
                format_args!("the damaged files are kept in {}", Text(kept.display())),
            );
        }
        drop(session);
        if !self.dry_run {
            let recovered = self
                .recover()
                .map_err(|error| crate::Error::Incomplete(format!("the store is rebuilt, but {error}")))?;
            report.cgroups = recovered.cgroups;
            report.findings.extend(recovered.findings);
        }
        Ok(report)
    }
}

/// An entry that gives exactly the cgroup's filter, unless the stored one does or there is no filter.
fn explained(session: &Session<'_>, id: u64, resolver: &Resolver<'_>) -> Result<Option<Entry>> {
    let Some(in_force) = session.enforced_on(id)? else { return Ok(None) };
    let Some(cgroup) = session.ledger.hierarchy.by_id(id)? else { return Ok(None) };
    let stored = session.get(&session.key(id)).unwrap_or_default();
    if stored.as_ref().and_then(|entry| Goal::of(entry).ok()).as_ref() == Some(&in_force) {
        return Ok(None);
    }
    let readable = stored.or_else(|| session.get(&Key::Persistent(cgroup.path.clone())).unwrap_or_default());
    let mut entry = readable.clone().unwrap_or_else(|| Entry::new(cgroup.path));
    entry.rules.audit = in_force.audit;

    let granted = |held: &Held| held.nodes.iter().all(|&node| !in_force.table.get(node).permitted().is_empty());
    for released in entry.claims.extract_if(.., |claim| !claim.held.iter().any(granted) && !claim.held.is_empty()) {
        entry.rules.edits.remove(&released.owner());
    }
    entry.rules.conform_to(&in_force.table)?;
    if readable.is_none() {
        // So that dropping the owner `repair` does not leave the cgroup with default allow.
        (entry.rules.default, entry.rules.base) = in_force.table.describe()?;
    }
    if reserve(&mut entry, id, &in_force, resolver) {
        entry.rules.conform_to(&in_force.table)?;
    }
    Ok(Some(entry))
}

/// Claims the accelerators that only the owner `repair` grants, so that nobody else is given them.
fn reserve(entry: &mut Entry, id: u64, in_force: &Goal, resolver: &Resolver<'_>) -> bool {
    let (Some(inventory), Some(edits)) = (resolver.discovered(), entry.rules.edits.get(&Owner::repair())) else {
        return false;
    };
    let allows = || edits.iter().filter(|rule| rule.verdict() == Verdict::Allow);
    let open = Access::READ | Access::WRITE;
    let unexplained =
        |node| in_force.table.get(node).permitted().intersects(open) && allows().any(|rule| rule.matches(node, open));
    let is_held = |device: &Accelerator| {
        entry.claims.iter().flat_map(|claim| &claim.held).any(|held| held.name == device.name().to_string())
    };
    let wanted = |device: &&Accelerator| {
        device.same_as.is_empty()
            && !device.partitioned
            && !is_held(device)
            && device.nodes.iter().any(|node| unexplained(node.node))
    };
    let held: Vec<_> =
        inventory.accelerators().iter().filter(wanted).map(|device| crate::claim::held(&device.into())).collect();
    if held.is_empty() {
        return false;
    }
    let Ok(id) = format!("repair-{id}").parse::<Owner>() else { return false };
    match entry.claims.iter_mut().find(|claim| claim.id == id) {
        Some(claim) => claim.held.extend(held),
        None => entry.claims.push(Claim { id, claimant: Owner::repair(), requests: Vec::new(), held }),
    }
    entry.rules.fence = Some(renewed_fence(entry.rules.fence.as_ref(), inventory, resolver));
    true
}
