//! Works out what a change makes of an entry.

use cgdev_state::limits::MAX_RULES;
use cgdev_state::{Entry, RuleSet, Subject};

use super::Manager;
use crate::cgroup::Located;
use crate::change::{Action, Revocation};
use crate::names::{Resolver, by_number, making_nodes};
use crate::{
    CgroupPath, Change, Error, LimitError, Name, Owner, Resolution, Result, Rule, Text, Verdict, Warning, decision,
};

/// A change whose target and names have been looked up, which needs no lock.
pub(super) struct Plan {
    pub(super) id: Option<u64>,
    pub(super) path: CgroupPath,
    /// Whether the path is that of a cgroup namespace.
    nested: bool,
    pub(super) step: Step,
    pub(super) revocation: Revocation,
    pub(super) warnings: Vec<Warning>,
}

pub(super) enum Step {
    Set { default: Verdict, rules: Vec<Rule>, persist: bool, audit: bool },
    Edit { verdict: Verdict, owner: Owner, rules: Vec<Rule>, create_nodes: bool },
    Remove(Option<Owner>),
}

impl Manager {
    pub(super) fn plan(&self, change: Change, resolver: &Resolver<'_>) -> Result<Plan> {
        check(&change)?;
        let Change { target, action, owner, create_nodes, revocation } = change;
        let located = self.changeable(&target)?;
        let mut warnings = Vec::new();
        let step = match action {
            Action::Set(policy) => {
                warnings.extend(policy.overridden.iter().map(|(selector, bits)| {
                    Warning::note(format_args!(
                        "the file denies {selector} {bits}, but the runtime defaults after it allow that"
                    ))
                }));
                let mut rules = Vec::with_capacity(policy.rules.len());
                for ((verdict, device), position) in policy.rules.iter().zip(1..) {
                    // Large policies are by number, and need none of what follows.
                    if let Some(rule) = by_number(*verdict, device) {
                        rules.push(rule);
                        continue;
                    }
                    let rule = resolver.rule(*verdict, device).map_err(|error| match error {
                        Error::Invalid(why) => Error::Invalid(format!("rule {position}: {why}")),
                        Error::NoDevice(why) => Error::NoDevice(format!("rule {position}: {why}")),
                        other => other,
                    });
                    rules.push(making_nodes(rule?, false));
                }
                warnings.extend(surprises(&rules));
                Step::Set { default: policy.default, rules, persist: policy.persist, audit: policy.audit }
            }
            Action::Edit(verdict, devices) => {
                let rules: Vec<_> =
                    devices.iter().map(|device| resolver.rule(verdict, device)).collect::<Result<_>>()?;
                warnings.extend(surprises(&rules));
                if create_nodes {
                    let Located::Live(cgroup) = &located else {
                        return Err(Error::invalid("nodes need a running container"));
                    };
                    super::nodes::check_possible(cgroup, &rules)?;
                }
                Step::Edit { verdict, owner: owner.unwrap_or_default(), rules, create_nodes }
            }
            Action::Remove => Step::Remove(owner),
        };
        // No descriptor is kept, so that a batch may be larger than the limit on open files.
        let (id, path) = match located {
            Located::Live(cgroup) => (Some(cgroup.id), cgroup.path),
            Located::Absent(path) => (None, path),
        };
        Ok(Plan { id, path, nested: self.hierarchy().is_nested(), step, revocation, warnings })
    }
}

/// Refuses options that mean nothing to the change, and rules past the limit, before any work is done.
fn check(change: &Change) -> Result<()> {
    let (verdict, rules) = match &change.action {
        Action::Set(_) if change.owner.is_some() => return Err(Error::invalid("a base has no owner")),
        Action::Set(policy) => (None, policy.rules.len()),
        Action::Edit(_, devices) if devices.is_empty() => return Err(Error::invalid("no device was given")),
        Action::Edit(verdict, devices) => (Some(*verdict), devices.len()),
        Action::Remove => (None, 0),
    };
    if let Some(id) = change.owner.as_ref().and_then(Owner::claim) {
        return Err(Error::invalid(format_args!(
            "those edits belong to claim {id}, and only releasing it changes them"
        )));
    }
    if change.create_nodes && verdict != Some(Verdict::Allow) {
        return Err(Error::invalid("only an allow creates nodes"));
    }
    if change.revocation.look && verdict != Some(Verdict::Deny) {
        return Err(Error::invalid("only a deny looks for holders"));
    }
    if rules > MAX_RULES { Err(LimitError::Rules.into()) } else { Ok(()) }
}

fn surprises(rules: &[Rule]) -> impl Iterator<Item = Warning> {
    rules.iter().filter(|rule| rule.verdict() == Verdict::Deny || rule.name().is_some()).filter_map(surprise)
}

fn surprise(rule: &Rule) -> Option<Warning> {
    if let Some(name) = rule.name().filter(|_| rule.resolution() == Resolution::Pending) {
        let name = Text(name);
        return Some(Warning::note(format_args!(
            "{name} is pending: `cgdev recover` or the daemon applies it once it exists"
        )));
    }
    let whiteout = || rule.selectors().any(|(selector, _)| selector.node().is_some_and(decision::is_whiteout));
    (rule.verdict() == Verdict::Deny && whiteout()).then(|| Warning::note("the kernel runs no filter for device c 0:0"))
}

impl Plan {
    /// The entry after the change.
    pub(super) fn applied_to(&mut self, before: Option<&Entry>) -> Result<Option<Entry>> {
        let path = &self.path;
        let mut entry = match (before, &self.step) {
            (Some(before), Step::Set { .. }) => before.without_base(),
            (Some(before), _) => before.clone(),
            (None, _) => Entry::new(path.clone()),
        };
        if !entry.persist && (!self.nested || matches!(self.step, Step::Set { persist: true, .. })) {
            // It may first have been managed from a cgroup namespace, where it has another path.
            (entry.path, entry.nested) = (path.clone(), self.nested);
        }
        let count = before.map_or(0, |before| before.rules.rule_count());
        match &mut self.step {
            Step::Set { persist: false, .. } | Step::Edit { .. } | Step::Remove(Some(_))
                if self.id.is_none() && before.is_none() =>
            {
                return Err(Error::no_cgroup(path));
            }
            Step::Set { audit: true, .. } if entry.adoption.is_some() || entry.rules.fence.is_some() => {
                let what = if entry.adoption.is_some() {
                    "stands in for filters that it adopted"
                } else {
                    "has claimed accelerators"
                };
                return Err(Error::invalid(format_args!(
                    "{path} cannot audit: it {what}, and auditing lets everything pass"
                )));
            }
            Step::Set { default, rules, persist, audit } => {
                entry.rules.set_base(*default, std::mem::take(rules));
                entry.rules.audit = *audit;
                entry.persist |= *persist;
                let owners: Vec<_> = entry.rules.edits.keys().map(Owner::as_str).collect();
                if !owners.is_empty() {
                    let owners = owners.join(", ");
                    let effect = if *audit { "but are only audited too" } else { "and override the new base" };
                    self.warnings.push(Warning::note(format_args!("the edits of {owners} stay, {effect}")));
                }
            }
            Step::Edit { verdict, owner, rules, create_nodes } => {
                if *verdict == Verdict::Deny {
                    rules.iter().for_each(|rule| drop_stale_allows(&mut entry.rules, rule));
                }
                // Allowing a name again must not take away the node that its earlier rule made.
                let earlier =
                    entry.rules.edits.get(owner).into_iter().flatten().filter_map(|rule| Subject::of(rule).named());
                let making: Vec<Name> =
                    earlier.filter(|named| named.create_nodes).map(|named| named.name.clone()).collect();
                let inherits =
                    |rule: &Rule| *verdict == Verdict::Allow && rule.name().is_some_and(|name| making.contains(name));
                entry
                    .rules
                    .edit(owner, rules.iter().map(|rule| making_nodes(rule.clone(), *create_nodes || inherits(rule))));
            }
            Step::Remove(Some(owner)) => {
                if entry.rules.edits.remove(owner).is_none() {
                    self.warnings.push(Warning::note(format_args!("{path} has no edits of owner {owner}")));
                    return Ok(before.cloned());
                }
            }
            Step::Remove(None) => return removed(entry, &mut self.warnings),
        }
        entry.rules.check_growth(count)?;
        Ok(Some(entry))
    }
}

/// Takes from the allows of a denied name the numbers that it no longer stands for, which the deny would miss.
fn drop_stale_allows(rules: &mut RuleSet, deny: &Rule) {
    // An accelerator's allow has more nodes than its deny, and only discovery can tell which of those are stale.
    let Some(now) = Subject::of(deny).named().filter(|named| !matches!(named.name, Name::Accelerator(_))) else {
        return;
    };
    for rule in rules.base.iter_mut().chain(rules.edits.values_mut().flatten()) {
        let Some(named) =
            Subject::of(rule).named().filter(|it| it.name == now.name && rule.verdict() == Verdict::Allow)
        else {
            continue;
        };
        let mut named = named.clone();
        named.referents.retain(|old| now.referents.iter().any(|new| new.selector == old.selector));
        if named.referents.is_empty() && named.resolution == Resolution::Resolved {
            named.resolution = Resolution::Lost;
        }
        *rule = Subject::Named(Box::new(named)).into_rule(Verdict::Allow, rule.access());
    }
}

fn removed(mut entry: Entry, warnings: &mut Vec<Warning>) -> Result<Option<Entry>> {
    let path = &entry.path;
    if !entry.claims.is_empty() {
        let ids: Vec<_> = entry.claims.iter().map(|claim| claim.id.as_str()).collect();
        return Err(Error::invalid(format_args!("{path} still holds claims; release them first: {}", ids.join(", "))));
    }
    let Some(adoption) = &entry.adoption else { return Ok(None) };
    warnings.push(Warning::note(format_args!(
        "{path} is back to what it adopted, since the filters that it replaced are gone"
    )));
    entry.rules.set_base(adoption.default, adoption.base.clone());
    entry.rules.edits.clear();
    entry.persist = false;
    Ok(Some(entry))
}
