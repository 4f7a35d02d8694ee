//! Brings the kernel in line with the checkpoint, or only reports where they differ.

use std::sync::Arc;

use cgdev_state::{Entry, Key};

use super::Manager;
use super::refresh::{Lookups, Refreshed};
use crate::error::Lift;
use crate::ledger::{Intent, Session, Update};
use crate::outcome::Versions;
use crate::{CgroupPath, Damage, Disposition, Problem, Report, Result};

impl Manager {
    /// Finishes half-made changes, attaches lost filters, looks names up again, applies persistent policies whose
    /// cgroups have appeared, and prunes what is gone.
    ///
    /// With a damaged store it changes no filter that is attached, and attaches only what it can read and is missing.
    pub fn recover(&self) -> Result<Report> {
        self.reconcile(Extent::All)
    }

    /// Reports what [`recover`](Self::recover) would do, and changes nothing.
    pub fn verify(&self) -> Result<Report> {
        self.dry_run().recover()
    }

    /// The part of recovery that drops the entries of removed cgroups, with their pins and claims.
    pub fn prune(&self) -> Result<Report> {
        self.reconcile(Extent::Gone)
    }

    /// The part of recovery that applies the persistent policies whose cgroups have appeared.
    pub(crate) fn apply_persistent(&self) -> Result<Report> {
        self.reconcile(Extent::Appeared)
    }

    /// The paths of all managed cgroups and persistent policies. No rules are decoded.
    pub(crate) fn watched_paths(&self) -> Result<Vec<CgroupPath>> {
        let session = self.reading()?;
        Ok(session.store().keys().iter().filter_map(|key| session.store().path(key)).collect())
    }

    fn reconcile(&self, extent: Extent) -> Result<Report> {
        let mut lookups = Lookups::new(self.resolver());
        let session = self.reading()?;
        let keys = extent.keys(&session);
        if keys.is_empty() && extent != Extent::All {
            return Ok(Report::default());
        }
        if extent != Extent::Gone {
            keys.iter().filter_map(|key| session.get(key).ok()?).for_each(|entry| lookups.want(&entry));
        }
        drop(session);
        lookups.look_up();

        // Only a full recovery pays for reading the files anew, and only it goes on beside damage.
        let session = match extent {
            Extent::All => self.ledger.session(Intent::Mend { for_real: !self.dry_run })?,
            _ => self.changing()?,
        };
        let damage = session.damage()?;
        let done = if self.dry_run { Disposition::Open } else { Disposition::Mended };
        let sound = damage.is_empty();
        let mut pass =
            Pass { session, lookups, sound, done, report: Report::default(), gone: Vec::new(), later: Vec::new() };
        damage.iter().for_each(|damage| pass.note_damage(damage));
        if damage.contains(&Damage::Foreign) {
            // This store's filters are in force from another pin folder, more likely than not.
            return Ok(pass.report);
        }
        if sound && let Err(error) = pass.settle() {
            // A store that cannot be written is no reason to leave a cgroup without its filter.
            pass.report.add(None, Problem::HalfMade, Disposition::Failed, error);
            pass.sound = false;
        }
        for key in extent.keys(&pass.session) {
            if let Err((path, error)) = pass.visit(&key) {
                pass.report.add(path.as_ref(), Problem::Unchecked, Disposition::Failed, error);
            }
        }
        if pass.sound {
            pass.sweep(extent);
        }

        let Pass { session, mut report, later, .. } = pass;
        drop(session);
        for (id, entry) in later {
            self.finish_unlocked(id, entry, done, &mut report);
        }
        Ok(report)
    }

    /// The parts of recovery that talk to systemd or enter a container.
    fn finish_unlocked(&self, id: u64, entry: Arc<Entry>, done: Disposition, report: &mut Report) {
        let path = Some(&entry.path);
        if entry.adoption.as_ref().is_some_and(|adoption| adoption.unfinished) {
            let what = "its adoption was interrupted";
            match self.hierarchy().reopen(id, &entry.path).and_then(|cgroup| self.take_over(&cgroup, None)) {
                Ok(_) => report.add(path, Problem::UnfinishedAdoption, done, what),
                Err(error) => {
                    report.add(path, Problem::UnfinishedAdoption, Disposition::Failed, format_args!("{what}: {error}"))
                }
            }
        }
        for shortfall in self.follow_with_nodes(id, &Versions { before: None, after: Some(Arc::clone(&entry)) }) {
            report.add(path, Problem::Nodes, Disposition::Failed, shortfall);
        }
    }
}

/// Which entries a walk is about.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    All,
    Gone,
    Appeared,
}

impl Extent {
    fn keys(self, session: &Session<'_>) -> Vec<Key> {
        let mut keys = session.store().keys();
        keys.retain(|key| match (self, key) {
            (Self::Gone, Key::Live { .. }) => {
                session.store().path(key).is_some_and(|path| matches!(session.cgroup_of(key, &path), Ok(None)))
            }
            (Self::Appeared, Key::Persistent { path, .. }) => !matches!(session.unmanaged_at(path), Ok(None)),
            (extent, _) => extent == Self::All,
        });
        keys
    }
}

impl Session<'_> {
    /// The id of the cgroup at a path, if there is one and it waits for its persistent policy.
    fn unmanaged_at(&self, path: &CgroupPath) -> Result<Option<u64>> {
        let id = self.ledger.hierarchy.at_path(path)?.map(|cgroup| cgroup.id);
        Ok(id.filter(|&id| self.is_waiting(id, path)))
    }
}

/// One walk over the store, under the lock.
struct Pass<'a> {
    session: Session<'a>,
    lookups: Lookups<'a>,
    sound: bool,
    /// What becomes of a finding that can be mended.
    done: Disposition,
    report: Report,
    gone: Vec<(Key, CgroupPath)>,
    later: Vec<(u64, Arc<Entry>)>,
}

impl Pass<'_> {
    fn note_damage(&mut self, damage: &Damage) {
        self.report.add(None, Problem::Damage, Disposition::Open, format_args!("the checkpoint is damaged: {damage}"));
    }

    fn settle(&mut self) -> Result<()> {
        if self.session.store().tail().is_some() {
            self.report.add(
                None,
                Problem::TornTail,
                self.done,
                "the journal ends in a torn record that was never acknowledged",
            );
        }
        if self.session.is_uncertain() {
            self.report.add(None, Problem::HalfMade, self.done, "a change failed with an unknown outcome");
        } else if self.session.is_half_made() {
            self.report.add(None, Problem::HalfMade, self.done, "the last change was interrupted");
        }
        if self.done == Disposition::Mended {
            if self.session.is_uncertain() {
                self.session.regain_trust()?;
            }
            self.session.settle()?;
            if self.session.store().id().is_some() {
                self.session.establish()?;
            }
        }
        Ok(())
    }

    fn visit(&mut self, key: &Key) -> Result<(), (Option<CgroupPath>, crate::Error)> {
        let Some(entry) = self.session.get(key).map_err(|error| (None, error))? else { return Ok(()) };
        let path = entry.path.clone();
        let visited = match key {
            Key::Live { .. } => self.visit_live(key, entry),
            Key::Persistent { path, .. } if *key != self.session.persistent_key(path) => Ok(()),
            Key::Persistent { path, .. } => {
                self.session.unmanaged_at(path).and_then(|id| id.map_or(Ok(()), |id| self.align(id, entry, true)))
            }
        };
        visited.map_err(|error| (Some(path), error))
    }

    fn visit_live(&mut self, key: &Key, entry: Entry) -> Result<()> {
        match self.session.cgroup_of(key, &entry.path)? {
            Some(cgroup) if !(self.sound && self.session.reap(&cgroup, &entry)) => {
                return self.align(cgroup.id, entry, false);
            }
            _ => self.gone.push((key.clone(), entry.path)),
        }
        Ok(())
    }

    /// Gives a cgroup the filter of its entry, which is `new` if it comes from a persistent policy.
    fn align(&mut self, id: u64, stored: Entry, new: bool) -> Result<()> {
        self.report.cgroups += 1;
        let (path, mut entry) = (stored.path.clone(), stored.clone());
        let Refreshed { mut moved, lost_denies, mut unchecked } = self.lookups.apply(&mut entry);
        let update = Update::write(id, entry).or_else(|error| {
            unchecked.push(format!("its names keep their numbers: {error}"));
            moved.clear();
            Update::write(id, stored.clone())
        })?;
        lost_denies.iter().for_each(|lost| self.report.add(Some(&path), Problem::LostName, Disposition::Open, lost));
        unchecked.iter().for_each(|why| self.report.add(Some(&path), Problem::Unchecked, Disposition::Failed, why));

        let linked = self.session.program_on(id)?;
        let is_right =
            linked.map(|program| self.session.goal_of(program)).transpose()?.flatten().as_ref() == update.goal();
        if linked.is_some() && (!self.sound || (new && !is_right)) {
            // Whatever put that filter there is lost, and a readable policy may be wider.
            return Ok(());
        }
        let mut found: Vec<_> = moved.into_iter().filter(|_| !new).map(|moved| (Problem::Moved, moved)).collect();
        let missing = match linked {
            _ if new => Some((Problem::Appeared, "its persistent policy is waiting")),
            None => Some((Problem::LostPin, "its filter is missing")),
            Some(_) if found.is_empty() && !is_right => {
                Some((Problem::WrongFilter, "its filter is not the one that its policy gives"))
            }
            Some(_) => None,
        };
        found.extend(missing.map(|(problem, what)| (problem, what.to_owned())));

        let Some((entry, _)) = update.after.clone() else { return Ok(()) };
        let recorded = self.sound && (new || *entry != stored);
        let mut commit = |stored| self.session.commit(&[Update { stored, ..update.clone() }], None);
        let committed = if recorded || !found.is_empty() { commit(!recorded) } else { Ok(()) };
        // Attaching needs no disk, so a full one must not leave the cgroup wide open.
        let attached = committed.is_err() && recorded && linked.is_none() && commit(true).is_ok();
        for (problem, what) in &found {
            let (disposition, message) = match &committed {
                Ok(()) => (self.done, what.clone()),
                Err(error) if attached => (Disposition::Failed, format!("{what}; it is in force now, but {error}")),
                Err(error) if self.done == Disposition::Open => (self.done, format!("{what}, and {error}")),
                Err(error) => (Disposition::Failed, format!("{what}, and {error}")),
            };
            self.report.add(Some(&path), *problem, disposition, message);
        }
        let unfinished = entry.adoption.as_ref().is_some_and(|adoption| adoption.unfinished);
        if committed.is_ok() && self.sound && (unfinished || super::nodes::concerns(&entry)) {
            self.later.push((id, entry));
        }
        if found.is_empty() { committed } else { Ok(()) }
    }

    /// Prunes what is gone, and the pins that no entry accounts for.
    fn sweep(&mut self, extent: Extent) {
        let (keys, paths): (Vec<_>, Vec<_>) = std::mem::take(&mut self.gone).into_iter().unzip();
        let pruned = self.session.prune(&keys);
        let disposition = if pruned.is_ok() { self.done } else { Disposition::Failed };
        paths.iter().for_each(|path| self.report.add(Some(path), Problem::Gone, disposition, "the cgroup is gone"));
        if let Err(error) = pruned
            .and_then(|()| if extent == Extent::All { self.sweep_pins() } else { Ok(()) })
            .and_then(|()| self.session.forget_former_claimants())
        {
            self.report.add(None, Problem::Unchecked, Disposition::Failed, error);
        }
    }

    /// Whether the cgroup has the filter of its persistent policy, attached when no record could be written.
    fn awaits_record(&self, id: u64) -> Result<bool> {
        let path = self.session.ledger.hierarchy.by_id(id)?.map(|cgroup| cgroup.path);
        Ok(self.report.findings.iter().any(|found| found.problem == Problem::Appeared && found.cgroup == path))
    }

    fn sweep_pins(&mut self) -> Result<()> {
        for id in self.session.ledger.pins().linked().lift()? {
            if self.session.store().contains(&self.session.key(id)) {
                continue;
            }
            if self.session.program_on(id)?.is_none() || self.session.ledger.hierarchy.by_id(id)?.is_none() {
                self.session.unpin(id)?;
                self.report.add(
                    None,
                    Problem::Gone,
                    self.done,
                    format_args!("the pin of cgroup id {id} holds no filter"),
                );
            } else if !self.session.is_half_made() && !self.awaits_record(id)? {
                self.note_damage(&Damage::Unexplained(id));
            }
        }
        Ok(())
    }
}
