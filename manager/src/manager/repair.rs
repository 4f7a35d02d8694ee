//! Rebuilds a damaged store from what is readable and from the tables in force.

use std::collections::BTreeSet;

use cgdev_state::{Claim, Entry, Held, Key, Table};

use super::Manager;
use super::fence::renewed_fence;
use crate::accelerator::{Accelerator, Holding};
use crate::error::Lift;
use crate::ledger::{Goal, Intent, Transaction, Update};
use crate::names::Resolver;
use crate::{Access, Damage, Disposition, Node, Owner, Problem, Report, Result, Rule, Text, Verdict};

impl Manager {
    /// Mends a damaged store, keeps its files in a folder beside it, and then recovers.
    ///
    /// No attached filter changes. What a filter denies that the readable store does not explain becomes edits of the
    /// owner `repair`. What it grants beyond the store lasts until the next `set`, except that accelerators become a
    /// claim of that owner.
    pub fn repair(&self) -> Result<Report> {
        let resolver = self.resolver();
        // Without an inventory there is nothing to reserve, which the report says below.
        let undiscovered = resolver.for_fence().err();
        let mut transaction = self.ledger.begin(Intent::Mend { for_real: !self.dry_run })?;
        transaction.sift();
        let mut damage = transaction.damage()?;
        let linked = self.ledger.pins().linked().lift()?;
        if damage.is_empty() {
            // A half-made removal leaves a pin with no entry too, and is finished rather than undone.
            if !self.dry_run && !transaction.is_uncertain() {
                transaction.settle()?;
            }
            for &id in linked
                .iter()
                .filter(|&&id| !transaction.is_half_made() && !transaction.store().contains(&transaction.key(id)))
            {
                damage.extend(transaction.program_on(id)?.map(|_| Damage::Unexplained(id)));
            }
        }
        if damage.is_empty() {
            drop(transaction);
            return self.recover();
        }

        let done = Disposition::of_mending(!self.dry_run);
        let mut report = Report::default();
        damage.iter().for_each(|damage| report.add(None, Problem::Damage, done, damage));
        let mut mended = Vec::new();
        for id in linked {
            let Some(Explained { entry, rebuilt }) = explained(&transaction, id, &resolver)? else { continue };
            if rebuilt {
                let reserved = entry.claims.iter().filter(|claim| claim.claimant == Owner::repair());
                let reserved: String =
                    reserved.map(|claim| format!(", and claim {} reserves its accelerators", claim.id)).collect();
                report.add(
                    Some(&entry.path),
                    Problem::Damage,
                    done,
                    format_args!("its policy is rebuilt from its filter{reserved}"),
                );
            }
            if entry.rules.edits.contains_key(&Owner::repair()) {
                tracing::warn!(
                    "{} has denies of the owner `repair`, which block allows and claims; once it has been `set` \
                     again, drop them with `cgdev remove --owner repair`",
                    entry.path
                );
            }
            // A sound entry is written too, since the copy that is kept by path may be what was lost.
            mended.push(Update::write(id, entry)?);
        }
        report.cgroups = mended.len();
        let confirmed: BTreeSet<_> = mended.iter().map(|update| &update.path).collect();
        let stored =
            transaction.store().keys().into_iter().filter_map(|key| Some((transaction.store().path(&key)?, key)));
        let standing = stored.filter(|(path, key)| {
            matches!(key, Key::Persistent { .. }) || !matches!(transaction.cgroup_of(key, path), Ok(None))
        });
        for path in standing.map(|(path, _)| path).filter(|path| !confirmed.contains(path)).collect::<BTreeSet<_>>() {
            tracing::warn!(
                "{path} has no filter to confirm its policy, which may be outdated; check it with `cgdev show`"
            );
        }
        tracing::warn!(
            "a policy that was lost whole is no longer persistent, or is gone if it had no filter: set it again"
        );
        if let Some(error) = undiscovered.filter(|_| !mended.is_empty()) {
            tracing::warn!("no accelerator is reserved for the rebuilt policies: {error}");
        }
        if let Some(kept) = transaction.rebuild(&mended)? {
            report.add(
                None,
                Problem::Damage,
                done,
                format_args!("the damaged files are kept in {}", Text(kept.display())),
            );
        }
        drop(transaction);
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

struct Explained {
    entry: Entry,
    /// Whether it differs from what is stored.
    rebuilt: bool,
}

/// An entry that gives exactly the cgroup's filter, if it has one.
fn explained(transaction: &Transaction<'_>, id: u64, resolver: &Resolver<'_>) -> Result<Option<Explained>> {
    let Some(in_force) = transaction.enforced_on(id)? else { return Ok(None) };
    let Some(cgroup) = transaction.ledger.hierarchy.by_id(id)? else { return Ok(None) };
    let stored = transaction.get(&transaction.key(id)).unwrap_or_default();
    if let Some(entry) = stored.clone().filter(|entry| Goal::of(entry).is_ok_and(|goal| goal == in_force)) {
        return Ok(Some(Explained { entry, rebuilt: false }));
    }
    let readable = stored.or_else(|| transaction.persistent(&cgroup.path).unwrap_or_default());
    let mut entry = readable.clone().unwrap_or_else(|| Entry::new(cgroup.path));
    entry.rules.audit = in_force.audit;

    let granted = |held: &Held| held.nodes.iter().all(|&node| !in_force.table.get(node).permitted().is_empty());
    for released in entry.claims.extract_if(.., |claim| !claim.held.iter().any(granted) && !claim.held.is_empty()) {
        entry.rules.edits.remove(&released.owner());
    }
    let opens = |table: &Table, node| table.get(node).permitted().intersects(Access::READ | Access::WRITE);
    if readable.is_some() {
        let known = entry.rules.table()?;
        reserve(&mut entry, id, &in_force.table, resolver, |node| opens(&in_force.table, node) && !opens(&known, node));
    } else {
        entry.rules.conform_to(&in_force.table)?;
        // So that dropping the owner `repair` does not leave the cgroup with default allow.
        (entry.rules.default, entry.rules.base) = in_force.table.describe()?;
        // An accelerator was granted if it is an exception to a deny, and not if nothing ever fenced it.
        let edits = entry.rules.edits.get(&Owner::repair()).cloned().unwrap_or_default();
        let excepted =
            |node| edits.iter().any(|rule| rule.verdict() == Verdict::Allow && rule.matches(node, Access::all()));
        reserve(&mut entry, id, &in_force.table, resolver, |node| opens(&in_force.table, node) && excepted(node));
    }
    entry.rules.conform_to(&in_force.table)?;
    Ok(Some(Explained { entry, rebuilt: true }))
}

/// Claims the accelerators whose grant is `unexplained`, so that nobody else is given them.
fn reserve(entry: &mut Entry, id: u64, in_force: &Table, resolver: &Resolver<'_>, unexplained: impl Fn(Node) -> bool) {
    let (Some(inventory), Ok(id)) = (resolver.discovered(), format!("repair-{id}").parse::<Owner>()) else { return };
    let is_held = |device: &Accelerator| {
        entry.claims.iter().flat_map(|claim| &claim.held).any(|held| held.name == device.name().to_string())
    };
    let wanted = |device: &&Accelerator| {
        device.same_as.is_empty()
            && !device.partitioned
            && !is_held(device)
            && device.nodes.iter().any(|node| unexplained(node.node))
    };
    let devices: Vec<_> = inventory.accelerators().iter().filter(wanted).collect();
    if devices.is_empty() {
        return;
    }
    let earlier = entry.claims.extract_if(.., |claim| claim.id == id).flat_map(|claim| claim.held);
    let held = earlier.chain(devices.iter().map(|&device| Holding::from(device).to_stored())).collect();
    let claim = Claim { id, claimant: Owner::repair(), requests: Vec::new(), held };
    let nodes = devices.iter().flat_map(|device| device.granted_nodes());
    entry
        .rules
        .edit(&claim.owner(), nodes.map(|it| Rule::new(Verdict::Allow, it.node, in_force.get(it.node).permitted())));
    entry.claims.push(claim);
    entry.rules.fence = Some(renewed_fence(entry.rules.fence.as_ref(), inventory, resolver));
}
