//! The part of recovery that holds the lock: compares each entry with the kernel, and commits all fixes as one batch.

use std::sync::Arc;

use cgdev_state::checkpoint::{Damage, Record};
use cgdev_state::{CgroupPath, Entry, Key, Released, Role, double_claims};

use super::report::{Disposition, Finding, Problem, Report};
use super::salvage::end_passed_on;
use super::{Recover, Scope, guards};
use crate::accelerator::HostFence;
use crate::cgroup::Cgroup;
use crate::claim::{released, without_gone_claimants};
use crate::error::{Error, Lift, Result};
use crate::filter::DesiredFilter;
use crate::policy::{Claimed, has_nodes};
use crate::resolve::{Refreshed, Resolver};
use crate::store::{Batch, Enforced, GuardLink, NO_CGROUP, Transaction, Update};

/// The entries that need work outside the lock, with their cgroups' ids.
pub(super) type Unfinished = Vec<(u64, Arc<Entry>)>;

type Problems = Vec<(Problem, String)>;

/// What one cgroup needs.
struct Fix {
    id: u64,
    update: Update,
    /// The entry as it is stored, until its claims have had to keep their numbers.
    stored: Option<Entry>,
    problems: Problems,
    /// Whether the filter can be put in force even if nothing can be recorded.
    needs_no_record: bool,
}

/// What is known of the map of reporters.
#[derive(Clone, Copy)]
enum Reporters {
    /// Its id, if it is pinned.
    Pinned(Option<u32>),
    /// It could not be looked up.
    Unknown,
}

struct Reconciler<'a> {
    /// Whether the store can be trusted and written. If not, filters are only attached where they are missing.
    sound: bool,
    /// The filters that a damaged store does not account for.
    unexplained: Vec<(u64, DesiredFilter)>,
    reporters: Reporters,
    fence: Option<Arc<HostFence>>,
    /// What becomes of a finding whose fix works.
    fixed: Disposition,
    report: Report,
    fixes: Vec<Fix>,
    gone: Vec<(Key, CgroupPath)>,
    /// The devices of the claims that have expired.
    released: Vec<Released>,
    unfinished: &'a mut Unfinished,
}

pub(super) fn reconcile(
    recover: &mut Recover<'_>,
    tx: &mut Transaction<'_>,
    resolver: &Resolver<'_>,
) -> Result<Report> {
    let (damage, mut report, fixed) = (tx.damage()?, Report::default(), Disposition::of_fix(!tx.is_writing()));
    damage.iter().for_each(|damage| note_damage(&mut report, damage));
    if damage.contains(&Damage::Foreign) {
        // This store's filters are in force from another pin directory, more likely than not.
        return Ok(report);
    }
    // A store that cannot be written is no reason to leave a cgroup without its filter.
    let sound = damage.is_empty() && finish_interrupted(tx, &mut report, fixed);
    let unexplained = if damage.is_empty() { Vec::new() } else { tx.unexplained().unwrap_or_default() };
    // From here on a failure is a finding, since an error would say that nothing has changed.
    let reporters = tx.store.pins().reporters_id().lift().map(Reporters::Pinned).unwrap_or_else(|error| {
        report.add(None, Problem::Unchecked, Disposition::Failed, error);
        Reporters::Unknown
    });
    // A fence would miss what a claimant that cannot be read holds, so none is renewed then.
    let fence = resolver.discovered().and_then(|inventory| Some(inventory.fence(&tx.claimants().ok()?)));
    let unfinished = &mut recover.unfinished;
    let mut this = Reconciler {
        sound,
        unexplained,
        reporters,
        fence,
        fixed,
        report,
        fixes: Vec::new(),
        gone: Vec::new(),
        released: Vec::new(),
        unfinished,
    };

    let drift = guards::drift(tx).unwrap_or_default();
    for key in &recover.keys {
        if let Err(error) = this.compare(tx, resolver, key) {
            this.report.add(tx.files().path(key).as_ref(), Problem::Unchecked, Disposition::Failed, error);
        }
    }
    while sound && this.keep_claims_apart(tx) {}
    this.commit(tx, drift);
    let checked = if sound && recover.scope == Scope::All { this.check_rest(tx) } else { Ok(()) };
    checked.unwrap_or_else(|error| this.report.add(None, Problem::Unchecked, Disposition::Failed, error));
    Ok(this.report)
}

fn note_damage(report: &mut Report, damage: &Damage) {
    report.add(None, Problem::Damage, Disposition::Open, format!("the checkpoint is damaged: {damage}"));
}

/// Finishes what an earlier change has left, and tells whether that worked.
fn finish_interrupted(tx: &mut Transaction<'_>, report: &mut Report, fixed: Disposition) -> bool {
    if tx.files().tail().is_some() {
        report.add(None, Problem::TornTail, fixed, "the journal ends in a torn record that was never acknowledged");
    }
    if tx.is_uncertain() {
        report.add(None, Problem::HalfMade, fixed, "a change failed with an unknown outcome");
    } else if tx.is_half_made() {
        report.add(None, Problem::HalfMade, fixed, "the last change was interrupted");
    }
    let has_store = tx.is_writing() && tx.files().id().is_some();
    let finished = tx.finish_interrupted().and_then(|()| if has_store { tx.establish() } else { Ok(()) });
    finished.map_err(|error| report.add(None, Problem::HalfMade, Disposition::Failed, error)).is_ok()
}

impl Reconciler<'_> {
    /// Notes what a cgroup needs in order to have the filter of its entry, or of the persistent policy that it awaits.
    fn compare(&mut self, tx: &Transaction<'_>, resolver: &Resolver<'_>, key: &Key) -> Result<()> {
        let (Some(stored), is_new) = (tx.get(key)?, matches!(key, Key::Persistent { .. })) else { return Ok(()) };
        if stored.role != Role::Policy {
            return self.compare_unfiltered(tx, resolver, stored);
        }
        let is_kept = |cgroup: &Cgroup| !(self.sound && tx.remove_if_abandoned(cgroup, &stored));
        let id = if is_new {
            tx.waiting_for(key)?
        } else {
            tx.cgroup_of(key, &stored.path)?.filter(is_kept).map(|it| it.id)
        };
        let Some(id) = id else {
            self.gone.extend((self.sound && !is_new).then(|| (key.clone(), stored.path)));
            return Ok(());
        };
        self.report.cgroups += 1;
        let (mut entry, mut problems) = self.renew(tx, resolver, id, &stored);
        problems.retain(|_| !is_new);
        end_passed_on(id, &mut entry, &self.unexplained);

        let (is_changed, update, attached) = (entry != stored, Update::of(id, entry)?, tx.decoded_on(id)?);
        let is_right = attached.as_ref().and_then(|it| it.as_desired()).as_ref() == update.desired();
        if attached.is_some() && (!self.sound || (is_new && !is_right)) {
            // Whatever put that filter there is lost, and a readable policy may be wider.
            return Ok(());
        }
        let is_wrong = !is_right && problems.is_empty();
        let is_mute = matches!((&attached, self.reporters), (Some(it), Reporters::Pinned(id)) if it.reporters != id);
        let found = match attached {
            _ if is_new => Some((Problem::Appeared, "its persistent policy is waiting")),
            None => Some((Problem::LostPin, "its filter is missing")),
            Some(_) if is_wrong => Some((Problem::WrongFilter, "its filter is not the one that its policy gives")),
            Some(_) => is_mute.then_some((Problem::WrongFilter, "its filter has lost its reporter")),
        };
        problems.extend(found.map(|(problem, what)| (problem, what.to_owned())));
        if is_changed || !problems.is_empty() {
            let needs_no_record = attached.is_none() || !is_changed;
            self.fixes.push(Fix { id, update, stored: Some(stored), problems, needs_no_record });
        } else {
            self.note_unfinished(id, update);
        }
        Ok(())
    }

    /// The same for an entry with no filter. The commit puts a guard or a user's reservations in force through the guards.
    fn compare_unfiltered(&mut self, tx: &Transaction<'_>, resolver: &Resolver<'_>, stored: Entry) -> Result<()> {
        let (entry, problems) = match stored.container() {
            // The hook looks these names up again, so nothing is wrong while their numbers are old.
            Some(_) => (resolver.refresh(&stored, None, |_| false).0, Vec::new()),
            None => self.renew(tx, resolver, NO_CGROUP, &stored),
        };
        if self.sound && entry != stored {
            let update = Update::of(NO_CGROUP, entry)?;
            self.fixes.push(Fix { id: NO_CGROUP, update, stored: Some(stored), problems, needs_no_record: false });
        }
        Ok(())
    }

    /// The entry with today's numbers and without the claims whose time is up, and what that has changed.
    fn renew(&mut self, tx: &Transaction<'_>, resolver: &Resolver<'_>, id: u64, stored: &Entry) -> (Entry, Problems) {
        let (mut entry, Refreshed { moved, lost_denies, unchecked }) =
            resolver.refresh(stored, self.fence.as_deref(), |_| false);
        let path = Some(&stored.path);
        lost_denies.iter().for_each(|lost| self.report.add(path, Problem::LostName, Disposition::Open, lost));
        unchecked.iter().for_each(|why| self.report.add(path, Problem::Unchecked, Disposition::Failed, why));
        let mut problems = Vec::from_iter(moved.into_iter().map(|moved| (Problem::Moved, moved)));
        for claim in entry.end_claims(|claim| self.sound && claim.is_due()) {
            self.released.extend(released(tx, id, &entry, &claim));
            problems.push((Problem::Expired, format!("the time of claim {} is up", claim.id)));
        }
        (entry, problems)
    }

    fn note_unfinished(&mut self, id: u64, update: Update) {
        let is_unfinished = |it: &Entry| it.adoption.as_ref().is_some_and(|it| it.unfinished) || has_nodes(it);
        let entry = update.after.map(|(entry, _)| entry).filter(|entry| self.sound && is_unfinished(entry));
        self.unfinished.extend(entry.map(|entry| (id, entry)));
    }

    /// Gives their stored numbers back to claims that would come to share a device, and tells whether there were any.
    fn keep_claims_apart(&mut self, tx: &Transaction<'_>) -> bool {
        let (found, count) = (tx.new_double_claims(&self.updates(|_| true)), self.report.findings.len());
        for Fix { id, update, stored, problems, .. } in &mut self.fixes {
            let double = found.iter().flatten().find(|double| double.claims.iter().any(|claim| claim.0 == *id));
            let why = double.map(|it| format!("else {it}")).or(found.as_ref().err().map(Error::to_string));
            let stored = stored.take_if(|stored| why.is_some() && !stored.claims.is_empty());
            let (Some(why), Some(stored), Some(entry)) = (why, stored, update.entry()) else { continue };
            let mut entry = Entry { claims: stored.claims, ..entry.clone() };
            entry.rules.edits.extend(stored.rules.edits.into_iter().filter(|(owner, _)| owner.claim().is_some()));
            Update::of(*id, entry).into_iter().for_each(|kept| *update = kept);
            problems.retain(|(problem, _)| *problem != Problem::Moved);
            let why = format!("its claims keep their old numbers: {why}");
            self.report.add(Some(&update.path), Problem::Moved, Disposition::Failed, why);
        }
        self.report.findings.len() > count
    }

    fn updates(&self, wanted: fn(&Fix) -> bool) -> Vec<Update> {
        self.fixes.iter().filter(|fix| wanted(fix)).map(|fix| fix.update.clone()).collect()
    }

    /// `drift` is what was wrong with the guards before.
    fn commit(&mut self, tx: &mut Transaction<'_>, drift: Vec<(CgroupPath, Problem, &str)>) {
        let (gone, paths): (Vec<_>, Vec<_>) = std::mem::take(&mut self.gone).into_iter().unzip();
        let mut host = without_gone_claimants(tx);
        host.released.append(&mut self.released);
        let batch = Batch { updates: self.updates(|_| true), gone, host: Some(host) };
        let (enforced, unrecorded) = match self.sound.then(|| tx.commit_each(batch, true)) {
            Some(Ok(enforced)) => (enforced, None),
            // Attaching needs no disk, so a full or damaged one must not leave a cgroup wide open.
            unrecorded => {
                // A guard in force may know more than a damaged store does.
                let is_safe = |link: &GuardLink| self.sound || link.in_force.is_none();
                let guards = tx.guard_links(&Batch::default()).map(|links| links.into_iter().filter(is_safe).collect());
                let enforced = tx.enforce(&self.updates(|fix| fix.needs_no_record), guards, |_, has_filter| has_filter);
                (enforced, unrecorded.and_then(Result::err))
            }
        };
        let Enforced { failed: mut failures, guards_failed, .. } = enforced;
        let failed = if tx.is_writing() { Disposition::Failed } else { Disposition::Open };
        for (path, problem, what) in
            drift.iter().filter(|it| guards_failed.iter().all(|(path, _)| path.as_ref() != Some(&it.0)))
        {
            let is_left = !self.sound && *problem != Problem::LostPin;
            self.report.add(Some(path), *problem, if is_left { Disposition::Open } else { self.fixed }, what);
        }
        for (path, error) in guards_failed {
            self.report.add(path.as_ref(), Problem::WrongFilter, failed, format!("a guard is not up to date: {error}"));
        }
        let claimed = Claimed::new(tx);
        for Fix { id, update, mut problems, needs_no_record, .. } in std::mem::take(&mut self.fixes) {
            // The names in an adopted base may have moved too.
            let adopted =
                update.entry().and_then(|it| it.adoption.as_ref()).filter(|_| self.sound && unrecorded.is_none());
            let failure = failures.remove(&id).or_else(|| tx.pin_adopted_base(id, adopted?).err());
            let (disposition, sequel) = match (failure, &unrecorded) {
                (Some(error), _) => (failed, format!(", and {error}")),
                (None, Some(error)) if needs_no_record => (failed, format!("; it is in force now, but {error}")),
                (None, Some(error)) => (failed, format!(", and {error}")),
                (None, None) => (self.fixed, String::new()),
            };
            if problems.is_empty() && !sequel.is_empty() {
                problems.push((Problem::Unchecked, "its entry is outdated".to_owned()));
            }
            if let Some((_, what)) = problems.last_mut().filter(|_| sequel.is_empty()) {
                let lead = if tx.is_writing() { "now" } else { "once that is put right" };
                let cut_off = claimed.cut_off_by(&update, None).into_iter();
                what.extend(cut_off.map(|warning| format!("; {lead}, {warning}")));
            }
            for (problem, what) in problems {
                self.report.add(Some(&update.path), problem, disposition, what + &sequel);
            }
            if sequel.is_empty() {
                self.note_unfinished(id, update);
            }
        }
        let pruned = if unrecorded.is_some() { Disposition::Failed } else { self.fixed };
        paths.iter().for_each(|path| self.report.add(Some(path), Problem::Gone, pruned, "the cgroup is gone"));
        unrecorded.into_iter().for_each(|error| self.report.add(None, Problem::Unchecked, Disposition::Failed, error));
    }

    /// Looks for what no one entry shows: pins that no entry accounts for, and devices with two claims.
    fn check_rest(&mut self, tx: &mut Transaction<'_>) -> Result<()> {
        for id in tx.store.pins().linked().lift()?.into_iter().filter(|&id| !tx.is_managed(id)) {
            let cgroup = if tx.program_on(id)?.is_some() { tx.store.hierarchy.by_id(id)? } else { None };
            let Some(cgroup) = cgroup else {
                tx.unpin(id)?;
                self.report.add(None, Problem::Gone, self.fixed, format!("the pin of cgroup id {id} holds no filter"));
                continue;
            };
            // A persistent policy may be in force with no record, and a half-made removal leaves a pin too.
            let has_appeared =
                |it: &Finding| it.problem == Problem::Appeared && it.cgroup.as_ref() == Some(&cgroup.path);
            if !tx.is_half_made() && !self.report.findings.iter().any(has_appeared) {
                note_damage(&mut self.report, &Damage::Unexplained(id));
            }
        }
        tx.unpin_dead_guards()?;
        for double in double_claims(tx.claimants()?.iter().map(|(id, entry)| (*id, entry))) {
            self.report.add(Some(&double.claims[1].1), Problem::DoubleClaim, Disposition::Open, &double);
        }
        // Without the entry of every filter, the pins would wrongly say that it has adopted nothing.
        let is_whole = !self.report.findings.iter().any(|it| it.problem == Problem::Damage);
        if tx.is_writing() && is_whole {
            tx.pin_adopted_bases()?;
            tx.make_room(&Record::default())?;
        }
        Ok(())
    }
}
