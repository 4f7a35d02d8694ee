//! Finds what still refuses a device that a rule allows.

use std::sync::Arc;

use cgdev_state::RuleSet;

use super::Manager;
use crate::decision::{first_node, requests_within};
use crate::filters::InForce;
use crate::ledger::{Goal, Transaction, Update};
use crate::readings::Read;
use crate::{CgroupPath, Result, Rule, Shortfall, Verdict};

/// Enough to show what is wrong. Each may cost the recovery of another tool's rules.
const MOST_REPORTED: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Every rule is meant to hold, whatever else the cgroup has.
    Edits,
    /// Later rules and edits are meant to override earlier ones, and wildcards to reach only as far as they can.
    Base,
}

impl InForce {
    /// The filter that a cgroup has once `goal` is in force.
    pub(super) fn planned(program: Option<u32>, id: Option<u64>, path: &CgroupPath, goal: &Goal) -> Self {
        let read = Read {
            name: "cgdev".to_owned(),
            table: Ok(Arc::clone(&goal.table)),
            audit: goal.audit,
            reporters: Some(0),
        };
        Self::new(program.unwrap_or(0), Some((id.unwrap_or(0), path.clone())), Arc::new(read))
    }
}

impl Transaction<'_> {
    /// The stored rules behind a filter, if it is this store's.
    pub(super) fn rules_behind(&self, filter: &InForce) -> Result<Option<RuleSet>> {
        let Some(id) = filter.cgroup_id.filter(|_| filter.read.is_own()) else { return Ok(None) };
        if self.program_on(id)? != Some(filter.filter.program_id) {
            return Ok(None);
        }
        Ok(self.get(&self.key(id))?.map(|entry| entry.rules))
    }

    /// The id of our program on a cgroup, and all other filters in force there.
    pub(super) fn others_on(&self, id: u64, path: &CgroupPath) -> Result<(Option<u32>, Vec<InForce>)> {
        let own = self.program_on(id)?;
        Ok((own, self.ledger.readings.in_force(&self.ledger.hierarchy.reopen(id, path)?, own)?))
    }
}

impl Manager {
    /// What blocks the allows among `rules`, with `update` in force.
    pub(super) fn blockers(
        &self,
        transaction: &Transaction<'_>,
        update: &Update,
        rules: &[Rule],
        scope: Scope,
    ) -> Result<Vec<Shortfall>> {
        let Some((entry, goal)) = &update.after else { return Ok(Vec::new()) };
        let (program, others) =
            update.id.map_or(Ok((None, Vec::new())), |id| transaction.others_on(id, &update.path))?;
        let own = InForce::planned(program, update.id, &update.path, goal);
        let allows = || rules.iter().filter(|rule| rule.verdict() == Verdict::Allow);
        let mut shortfalls = Vec::new();
        for filter in (scope == Scope::Edits).then_some(&own).into_iter().chain(&others) {
            let mut stored: Option<Option<RuleSet>> = None;
            for (rule, (selector, access)) in allows().flat_map(|rule| rule.selectors().map(move |part| (rule, part))) {
                let requests = requests_within(access);
                if requests.is_empty()
                    || (scope == Scope::Base
                        && (selector.major().is_none() || own.refusal(selector, &requests).is_some()))
                {
                    continue;
                }
                let unreadable = filter.read.table.is_err();
                let refused =
                    if unreadable { Some((first_node(selector), access)) } else { filter.refusal(selector, &requests) };
                let Some((node, request)) = refused else { continue };
                let behind = match &mut stored {
                    _ if std::ptr::eq(filter, &own) => Some(&entry.rules),
                    Some(known) => known.as_ref(),
                    empty => empty.insert(transaction.rules_behind(filter)?).as_ref(),
                };
                let decision = Box::new(filter.decide(node, request, behind));
                shortfalls.push(Shortfall::Blocked {
                    cgroup: update.path.clone(),
                    name: rule.name().cloned(),
                    decision,
                });
                // One line a filter says enough of a base, and of a filter that cannot be read.
                if unreadable || scope == Scope::Base || shortfalls.len() >= MOST_REPORTED {
                    break;
                }
            }
        }
        Ok(shortfalls)
    }
}
