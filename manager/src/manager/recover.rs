//! Brings the kernel in line with the checkpoint, or only reports where they differ.

use std::sync::Arc;

use cgdev_state::{Entry, Key};

use super::Manager;
use super::refresh::Lookups;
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
        if sound {
            pass.settle()?;
        }
        for key in extent.keys(&pass.session) {
            if let Err((path, error)) = pass.visit(&key) {
                pass.report.add(path.as_ref(), Problem::Unchecked, Disposition::Failed, error);
            }
        }
        if sound {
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
            (Self::Appeared, Key::Persistent(path)) => !matches!(session.unmanaged_at(path), Ok(None)),
            (extent, _) => extent == Self::All,
        });
        keys
    }
}

impl Session<'_> {
    /// The id of the cgroup at a path, if there is one and it has no entry.
    fn unmanaged_at(&self, path: &CgroupPath) -> Result<Option<u64>> {
        let id = self.ledger.hierarchy.at_path(path)?.map(|cgroup| cgroup.id);
        Ok(id.filter(|&id| !self.store().contains(&self.key(id))))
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
            Key::Persistent(path) => {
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
        let refreshed = self.lookups.apply(&mut entry);
        refreshed
            .lost_denies
            .iter()
            .for_each(|lost| self.report.add(Some(&path), Problem::LostName, Disposition::Open, lost));
        refreshed
            .unchecked
            .iter()
            .for_each(|why| self.report.add(Some(&path), Problem::Unchecked, Disposition::Failed, why));

        let (linked, changed) = (self.session.program_on(id)?, new || entry != stored);
        if linked.is_some() && (!self.sound || new) {
            // Whatever put that filter there is lost, and a readable policy may be wider.
            return Ok(());
        }
        let mut update = Update::write(id, entry)?;
        // A damaged store takes no record, but a missing filter is still better attached.
        update.stored = !changed || !self.sound;
        let mut found: Vec<_> =
            refreshed.moved.into_iter().filter(|_| !new).map(|moved| (Problem::Moved, moved)).collect();
        match linked {
            None if new => found.push((Problem::Appeared, "its persistent policy is not in force".to_owned())),
            None => found.push((Problem::LostPin, "its filter is missing".to_owned())),
            Some(program) if found.is_empty() && self.session.goal_of(program)?.as_ref() != update.goal() => {
                found.push((Problem::WrongFilter, "its filter is not the one that its policy gives".to_owned()));
            }
            Some(_) => {}
        }
        let committed = if changed || !found.is_empty() {
            self.session.commit(std::slice::from_ref(&update), None)
        } else {
            Ok(())
        };
        for (problem, what) in &found {
            match &committed {
                Ok(()) => self.report.add(Some(&path), *problem, self.done, what),
                Err(error) if self.done == Disposition::Open => {
                    self.report.add(Some(&path), *problem, self.done, format_args!("{what}, and {error}"))
                }
                Err(error) => {
                    self.report.add(Some(&path), *problem, Disposition::Failed, format_args!("{what}, and {error}"))
                }
            }
        }
        if let (Ok(()), true, Some((entry, _))) = (&committed, self.sound, update.after) {
            let needs_more =
                super::nodes::concerns(&entry) || entry.adoption.as_ref().is_some_and(|adoption| adoption.unfinished);
            self.later.extend(needs_more.then_some((id, entry)));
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
            } else if !self.session.is_half_made() {
                self.note_damage(&Damage::Unexplained(id));
            }
        }
        Ok(())
    }
}
