//! Changes to any number of cgroups, as one record.

use std::sync::Arc;

use cgdev_state::limits::MAX_REVISITED_RULES;
use cgdev_state::{Entry, Key};
use rustc_hash::FxHashMap;

use super::Manager;
use super::blockers::Scope;
use super::claimants::trespasses;
use super::plan::{Plan, Step};
use crate::ledger::{Goal, Transaction, Update};
use crate::outcome::Versions;
use crate::{CgroupPath, Change, Damage, Error, LimitError, Name, Outcome, Result, Shortfall, Verdict, Warning};

/// One cgroup's entry as the changes of a batch go by.
struct Draft {
    id: Option<u64>,
    path: CgroupPath,
    stored: Option<Arc<Entry>>,
    current: Option<Arc<Entry>>,
    /// Whether a persistent policy is stored that the cgroup has not been given yet.
    waiting: bool,
}

impl Draft {
    fn load(transaction: &Transaction<'_>, id: Option<u64>, path: &CgroupPath) -> Result<Self> {
        let live = id.map(|id| transaction.get(&transaction.key(id))).transpose()?.flatten().map(Arc::new);
        let mut draft = Self { id, path: path.clone(), stored: live.clone(), current: live, waiting: false };
        if draft.stored.is_none() {
            // Starting from nothing would put a wider filter in place of one that the store has forgotten.
            if let Some(id) = id
                && transaction.program_on(id)?.is_some()
            {
                return Err(transaction.damaged(vec![Damage::Unexplained(id)]));
            }
            draft.current = transaction.persistent(path)?.map(Arc::new);
            draft.waiting = id.is_some() && draft.current.is_some();
            draft.stored = draft.current.clone();
        }
        Ok(draft)
    }
}

impl Transaction<'_> {
    /// The entry that a change to a live cgroup starts from: its own, or else the persistent one at its path.
    pub(super) fn starting_entry(&self, id: u64, path: &CgroupPath) -> Result<Entry> {
        let current = Draft::load(self, Some(id), path)?.current;
        Ok(current.map_or_else(|| Entry::new(path.clone()), |entry| Entry::clone(&entry)))
    }
}

impl Manager {
    /// A transaction for changing these cgroups. A persistent policy that one waits for is applied first, because its
    /// names may stand for other numbers by now, and are looked up outside the lock.
    pub(super) fn changing_at<'a>(
        &self,
        cgroups: impl IntoIterator<Item = (u64, &'a CgroupPath)>,
    ) -> Result<Transaction<'_>> {
        let transaction = self.changing()?;
        if self.dry_run || !cgroups.into_iter().any(|(id, path)| transaction.is_waiting(id, path)) {
            return Ok(transaction);
        }
        drop(transaction);
        // What keeps it from being applied to one of these cgroups fails their change too.
        let _report = self.apply_persistent()?;
        self.changing()
    }

    /// Makes all the changes, in order, or none. It gives an outcome for each.
    ///
    /// They are one record and one sync. Access is taken away in every cgroup before any is given, so a device can move
    /// from one to another and never be open to both.
    pub fn batch(&self, changes: impl IntoIterator<Item = Change>) -> Result<Vec<Outcome>> {
        self.batch_with(changes, |_| ())
    }

    /// `finish` has the last word on each entry.
    pub(super) fn batch_with(
        &self,
        changes: impl IntoIterator<Item = Change>,
        finish: impl Fn(&mut Entry),
    ) -> Result<Vec<Outcome>> {
        let resolver = self.resolver();
        let mut plans: Vec<_> =
            changes.into_iter().map(|change| self.plan(change, &resolver)).collect::<Result<_>>()?;

        let kept = plans.iter().filter(|plan| !matches!(plan.step, Step::Remove(None)));
        let mut transaction = self.changing_at(kept.filter_map(|plan| Some((plan.id?, &plan.path))))?;
        let (mut drafts, mut places, mut outcomes) = (Vec::<Draft>::new(), FxHashMap::default(), Vec::new());
        let (mut positions, mut gone, mut revisited) = (Vec::new(), Vec::new(), 0);
        for plan in &mut plans {
            if plan.id.is_none() {
                // The cgroup may have appeared, and been given a policy, while the lock was waited for.
                plan.id = self.hierarchy().at_path(&plan.path)?.map(|cgroup| cgroup.id);
            }
            let place = *places.entry(plan.id.ok_or_else(|| plan.path.clone())).or_insert(drafts.len());
            if place == drafts.len() {
                drafts.push(Draft::load(&transaction, plan.id, &plan.path)?);
            } else {
                revisited += drafts[place].current.as_ref().map_or(0, |entry| entry.rules.rule_count());
            }
            if revisited > MAX_REVISITED_RULES {
                return Err(LimitError::RevisitedRules.into());
            }
            let before = drafts[place].current.take();
            let mut after = plan.applied_to(before.as_deref())?;
            after.iter_mut().for_each(&finish);
            drafts[place].current = after.map(Arc::new);
            let versions = Versions { before, after: drafts[place].current.clone() };
            let mut outcome = Outcome::new(plan.id, &plan.path, versions, std::mem::take(&mut plan.warnings));
            if plan.id.is_none() && matches!(plan.step, Step::Remove(None)) {
                let left = left_behind(&transaction, &plan.path)?;
                if left.is_empty() && !outcome.changed {
                    return Err(Error::no_cgroup(&plan.path));
                }
                outcome.changed = true;
                gone.extend(left);
            }
            positions.push(place);
            outcomes.push(outcome);
        }

        let updates = updates(drafts)?;
        transaction.commit(&updates, None)?;
        transaction.prune(&gone).map_err(|error| Error::Incomplete(error.to_string()))?;
        let mut claimants = None;
        for ((plan, outcome), &place) in plans.iter().zip(&mut outcomes).zip(&positions) {
            let fenced = outcome.versions.after.as_ref().is_some_and(|entry| entry.rules.fence.is_some());
            // Finding the claimants goes over the whole store, which an allow that has nothing to do with them is spared.
            if let Step::Edit { verdict: Verdict::Allow, rules, .. } = &plan.step
                && (fenced || rules.iter().any(|rule| matches!(rule.name(), Some(Name::Accelerator(_)))))
            {
                let claimants = claimants.get_or_insert_with(|| transaction.live_claimants());
                outcome.warnings.extend(trespasses(claimants, &plan.path, rules));
            }
            outcome.unrestricted = updates[place].goal().is_none_or(|goal| goal.table.is_unrestricted());
            self.judge(&transaction, plan, &updates[place], outcome);
        }
        drop(transaction);

        for (plan, outcome) in plans.iter().zip(&mut outcomes) {
            let Some(id) = plan.id else { continue };
            if let Some(latest) = outcome.versions.after.as_ref().or(outcome.versions.before.as_ref()) {
                outcome.shortfalls.extend(self.follow_with_nodes(id, latest, outcome.managed));
            }
            if let Step::Edit { rules, .. } = &plan.step
                && plan.revocation.look
                && !outcome.shortfalls.iter().any(|shortfall| matches!(shortfall, Shortfall::Auditing { .. }))
            {
                self.revoke(id, rules, plan.revocation, outcome);
            }
        }
        if outcomes.iter().all(|outcome| outcome.shortfalls.is_empty()) {
            Ok(outcomes)
        } else {
            Err(Error::Unmet(outcomes))
        }
    }

    /// Notes what keeps a committed change from having its effect.
    fn judge(&self, transaction: &Transaction<'_>, plan: &Plan, update: &Update, outcome: &mut Outcome) {
        let Some((entry, goal)) = &update.after else { return };
        let blockers = |rules, scope| {
            let found =
                self.blockers(transaction, update, rules, scope).and_then(|found| match &outcome.versions.after {
                    // What the batch itself goes on to deny does not block this change, just as it would not one by one.
                    Some(then) if !found.is_empty() && !Arc::ptr_eq(then, entry) => {
                        let after = Some((Arc::clone(then), Goal::of(then)?));
                        self.blockers(transaction, &Update { after, ..update.clone() }, rules, scope)
                    }
                    _ => Ok(found),
                });
            found.unwrap_or_else(|error| match error {
                Error::NoCgroup(_) => Vec::new(),
                error => vec![Shortfall::unfinished(format_args!("the change is made, but {error}"))],
            })
        };
        match &plan.step {
            Step::Edit { verdict: Verdict::Deny, .. } if goal.audit => {
                outcome.shortfalls.push(Shortfall::Auditing { cgroup: plan.path.clone() });
            }
            Step::Edit { verdict: Verdict::Allow, rules, .. } => outcome.shortfalls = blockers(rules, Scope::Edits),
            Step::Set { .. } => {
                let blocked = blockers(&entry.rules.base, Scope::Base);
                outcome.warnings.extend(blocked.into_iter().map(|shortfall| Warning::Limited { shortfall }));
            }
            _ => {}
        }
    }
}

impl Outcome {
    pub(super) fn new(id: Option<u64>, path: &CgroupPath, versions: Versions, warnings: Vec<Warning>) -> Self {
        Self {
            cgroup: path.clone(),
            cgroup_id: id,
            changed: versions.before != versions.after,
            managed: versions.after.is_some(),
            unrestricted: false,
            shortfalls: Vec::new(),
            warnings,
            killed: Vec::new(),
            versions,
        }
    }
}

/// The entries of removed cgroups that had this path.
fn left_behind(transaction: &Transaction<'_>, path: &CgroupPath) -> Result<Vec<Key>> {
    let mut gone = Vec::new();
    for key in transaction.store().keys_at(path).into_iter().filter(|key| matches!(key, Key::Live { .. })) {
        if transaction.cgroup_of(&key, path)?.is_none() {
            gone.push(key);
        }
    }
    Ok(gone)
}

fn updates(drafts: Vec<Draft>) -> Result<Vec<Update>> {
    let mut updates: Vec<Update> = Vec::with_capacity(drafts.len());
    for Draft { id, path, stored, current, waiting } in drafts {
        let is_stored = !waiting && stored == current;
        // A batch often gives many cgroups one policy, which is then lowered once.
        let last = updates.last().and_then(|update| update.after.as_ref());
        let after = current.map(|entry| match last.filter(|last| last.0.rules == entry.rules) {
            Some((_, goal)) => Ok((entry, goal.clone())),
            None => Goal::of(&entry).map(|goal| (entry, goal)),
        });
        updates.push(Update { id, path, after: after.transpose()?, stored: is_stored });
    }
    Ok(updates)
}
