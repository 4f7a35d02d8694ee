//! Compares the guards in force with what the store gives, and in a repair reads them back into the store.

use cgdev_state::{
    Access, CgroupPath, Entry, GUARDED, GuardTable, Name, Node, Owner, Principal, Rule, Selector, Subject, Text,
    Verdict,
};

use super::report::Problem;
use crate::error::Result;
use crate::resolve::Resolver;
use crate::store::{Batch, GuardLink, Transaction};

/// What is wrong with each guard that is not as the store has it.
pub(super) fn drift(tx: &Transaction<'_>) -> Result<Vec<(CgroupPath, Problem, &'static str)>> {
    let mut found = Vec::new();
    for link in tx.guard_links(&Batch::default())? {
        let (problem, what) = match (&link.in_force, &link.desired) {
            _ if tx.is_current(&link)? => continue,
            (None, _) => (Problem::LostPin, "its guard is missing"),
            (Some(_), None) => (Problem::WrongFilter, "it has a guard that has been removed"),
            (Some((_, old)), Some(new))
                if old.table != new.table && without_gone(tx, &old.table) == without_gone(tx, &new.table) =>
            {
                continue;
            }
            (Some(_), Some(_)) => (Problem::WrongFilter, "its guard is not the one that the store gives"),
        };
        found.push((link.path, problem, what));
    }
    Ok(found)
}

/// A cgroup that is gone has no process, so it makes no difference whether it is admitted.
fn without_gone(tx: &Transaction<'_>, table: &GuardTable) -> GuardTable {
    let is_gone =
        |it: Principal| matches!(it, Principal::Cgroup { id, .. } if matches!(tx.store.hierarchy.by_id(id), Ok(None)));
    let mut table = table.clone();
    table.exempt.retain(|&it| !is_gone(it));
    table.admitted.retain(|&(_, it), _| !is_gone(it));
    table
}

/// The entries of the guards in force. Each carries its own, which is never older than the store's.
pub(super) fn salvage(in_force: &[GuardLink]) -> impl Iterator<Item = Entry> {
    in_force.iter().flat_map(|link| &link.in_force).filter_map(|(_, filter)| filter.entries().into_iter().next())
}

/// What the guards in force admit a cgroup itself to. `None` is for a node that none of them closes.
pub(super) fn admitted(guards: &[GuardLink], id: u64, node: Node) -> Option<Access> {
    let tables = guards.iter().flat_map(|link| &link.in_force).map(|(_, filter)| &filter.table);
    let bits = |table: &GuardTable| -> Access {
        let own = table.admitted.iter().filter(|((it, who), _)| *it == node && is_cgroup(*who, id));
        own.map(|(_, &access)| access).collect()
    };
    tables.filter(|table| table.closes(node)).map(bits).reduce(|a, b| a | b)
}

fn is_cgroup(principal: Principal, wanted: u64) -> bool {
    matches!(principal, Principal::Cgroup { id, .. } if id == wanted)
}

/// Makes a salvaged entry admit its cgroup to just what the guards in force do, which is all that tells a name from a number.
pub(super) fn conform(entry: &mut Entry, id: u64, guards: &[GuardLink], resolver: &Resolver<'_>) {
    let is_extra = |node: Node, bits: Access| admitted(guards, id, node).is_some_and(|it| !it.contains(bits & GUARDED));
    let extra = entry.admissions(|_| true).into_iter().filter(|&(node, bits)| is_extra(node, bits));
    let extra: Vec<_> = extra.map(|(node, _)| node).collect();
    for name in entry.end_holdings(|holding| holding.nodes.iter().any(|node| extra.contains(node))) {
        tracing::warn!("{} loses its claim on {}, which its guard refuses", entry.path, Text(name));
    }
    let edits = entry.rules.edits.iter_mut().map(|(owner, rules)| (owner.claim().is_some(), rules));
    for (is_claim, rules) in [(false, &mut entry.rules.base)].into_iter().chain(edits) {
        // A claim's rules admit even by number.
        let stays = |selector: &Selector| !(is_claim && selector.node().is_some_and(|node| extra.contains(&node)));
        let by_number = |rule: Rule| match rule.verdict() {
            Verdict::Allow if extra.iter().any(|&node| rule.matches(node, GUARDED)) => {
                let selectors = rule.selectors().filter(|(selector, _)| stays(selector));
                selectors.map(|(selector, access)| Rule::new(Verdict::Allow, selector, access)).collect()
            }
            _ => vec![rule],
        };
        *rules = std::mem::take(rules).into_iter().flat_map(by_number).collect();
    }

    let known = entry.admissions(|_| true);
    for device in resolver.discovered().iter().flat_map(|it| it.accelerators()).filter(|it| it.same_as.is_empty()) {
        let bits = device.nodes.iter().map(|it| admitted(guards, id, it.node).unwrap_or(Access::empty()));
        let Some(bits) = bits.reduce(|a, b| a & b).filter(|bits| !bits.is_empty()) else { continue };
        if !device.partitioned && device.nodes.iter().any(|it| !known.contains_key(&it.node)) {
            let rule = resolver.claim_rule(Name::Accelerator(device.name().to_string()), device, false);
            entry.rules.edit(&Owner::repair(), [Subject::of(&rule).clone().into_rule(Verdict::Allow, bits)]);
        }
    }
}
