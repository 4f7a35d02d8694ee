//! The part of recovery that holds the lock: one walk over the store.

use std::sync::Arc;

use cgdev_state::{Entry, Key};
use rustc_hash::FxHashSet;

use super::refresh::{Lookups, Refreshed};
use crate::error::Lift;
use crate::ledger::{Transaction, Update};
use crate::{CgroupPath, Damage, Disposition, Problem, Report, Result};

/// Which entries a walk is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    All,
    Gone,
    Appeared,
    /// Those that have appeared, and those that have no pin.
    Unconfined,
}

impl Extent {
    pub(super) fn keys(self, transaction: &Transaction<'_>) -> Vec<Key> {
        let mut keys = transaction.store().keys();
        let linked = (self == Self::Unconfined).then(|| transaction.ledger.pins().linked().unwrap_or_default());
        let unpinned = |id| linked.as_ref().is_some_and(|linked| linked.binary_search(&id).is_err());
        keys.retain(|key| match (self, key) {
            (Self::Gone, Key::Live { .. }) => {
                transaction.store().path(key).is_some_and(|path| matches!(transaction.cgroup_of(key, &path), Ok(None)))
            }
            (Self::Unconfined, Key::Live { .. }) => transaction.live_id(key).is_some_and(unpinned),
            (Self::Appeared | Self::Unconfined, Key::Persistent { path, .. }) => {
                !matches!(transaction.unmanaged_at(path), Ok(None))
            }
            (extent, _) => extent == Self::All,
        });
        keys
    }
}

impl Transaction<'_> {
    /// The id of the cgroup at a path, if there is one and it waits for its persistent policy.
    fn unmanaged_at(&self, path: &CgroupPath) -> Result<Option<u64>> {
        let id = self.ledger.hierarchy.at_path(path)?.map(|cgroup| cgroup.id);
        Ok(id.filter(|&id| self.is_waiting(id, path)))
    }
}

/// The entries, by cgroup id, that need work outside the lock.
type Later = Vec<(u64, Arc<Entry>)>;

/// Walks over the store, and then gives the lock up.
pub(super) fn walk(transaction: Transaction<'_>, lookups: Lookups<'_>, extent: Extent) -> Result<(Report, Later)> {
    let damage = transaction.damage()?;
    let (sound, reporters) = (damage.is_empty(), transaction.ledger.pins().reporters_id().lift()?);
    let mut pass = Pass {
        transaction,
        lookups,
        sound,
        reporters,
        appeared: FxHashSet::default(),
        report: Report::default(),
        gone: Vec::new(),
        later: Vec::new(),
    };
    damage.iter().for_each(|damage| pass.note_damage(damage));
    if damage.contains(&Damage::Foreign) {
        // This store's filters are in force from another pin folder, more likely than not.
        return Ok((pass.report, Vec::new()));
    }
    if sound && let Err(error) = pass.settle() {
        // A store that cannot be written is no reason to leave a cgroup without its filter.
        pass.report.add(None, Problem::HalfMade, Disposition::Failed, error);
        pass.sound = false;
    }
    for key in extent.keys(&pass.transaction) {
        if let Err((path, error)) = pass.visit(&key) {
            pass.report.add(path.as_ref(), Problem::Unchecked, Disposition::Failed, error);
        }
    }
    if pass.sound {
        pass.sweep(extent);
    }

    Ok((pass.report, pass.later))
}

struct Pass<'a> {
    transaction: Transaction<'a>,
    lookups: Lookups<'a>,
    sound: bool,
    /// The id of the map of reporters that was pinned when the walk began.
    reporters: Option<u32>,
    /// The cgroups that wait for a persistent policy. They may have its filter already, if no record could be written.
    appeared: FxHashSet<u64>,
    report: Report,
    gone: Vec<(Key, CgroupPath)>,
    later: Later,
}

impl Pass<'_> {
    fn done(&self) -> Disposition {
        Disposition::of_mending(self.transaction.is_writing())
    }

    fn note_damage(&mut self, damage: &Damage) {
        self.report.add(None, Problem::Damage, Disposition::Open, format_args!("the checkpoint is damaged: {damage}"));
    }

    fn settle(&mut self) -> Result<()> {
        if self.transaction.store().tail().is_some() {
            self.report.add(
                None,
                Problem::TornTail,
                self.done(),
                "the journal ends in a torn record that was never acknowledged",
            );
        }
        if self.transaction.is_uncertain() {
            self.report.add(None, Problem::HalfMade, self.done(), "a change failed with an unknown outcome");
        } else if self.transaction.is_half_made() {
            self.report.add(None, Problem::HalfMade, self.done(), "the last change was interrupted");
        }
        if self.transaction.is_writing() {
            if self.transaction.is_uncertain() {
                self.transaction.regain_trust()?;
            }
            self.transaction.settle()?;
            if self.transaction.store().id().is_some() {
                self.transaction.establish()?;
            }
        }
        Ok(())
    }

    fn visit(&mut self, key: &Key) -> Result<(), (Option<CgroupPath>, crate::Error)> {
        let Some(entry) = self.transaction.get(key).map_err(|error| (None, error))? else { return Ok(()) };
        let path = entry.path.clone();
        let visited = match key {
            Key::Live { .. } => self.visit_live(key, entry),
            Key::Persistent { path, .. } if *key != self.transaction.persistent_key(path) => Ok(()),
            Key::Persistent { path, .. } => {
                self.transaction.unmanaged_at(path).and_then(|id| id.map_or(Ok(()), |id| self.align(id, entry, true)))
            }
        };
        visited.map_err(|error| (Some(path), error))
    }

    fn visit_live(&mut self, key: &Key, entry: Entry) -> Result<()> {
        match self.transaction.cgroup_of(key, &entry.path)? {
            Some(cgroup) if !(self.sound && self.transaction.reap(&cgroup, &entry)) => {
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

        let linked = self.transaction.program_on(id)?;
        let is_right =
            linked.map(|program| self.transaction.goal_of(program)).transpose()?.flatten().as_ref() == update.goal();
        if linked.is_some() && (!self.sound || (new && !is_right)) {
            // Whatever put that filter there is lost, and a readable policy may be wider.
            return Ok(());
        }
        self.appeared.extend(new.then_some(id));
        let mut found: Vec<_> = moved.into_iter().filter(|_| !new).map(|moved| (Problem::Moved, moved)).collect();
        let missing = match linked {
            _ if new => Some((Problem::Appeared, "its persistent policy is waiting")),
            None => Some((Problem::LostPin, "its filter is missing")),
            Some(_) if found.is_empty() && !is_right => {
                Some((Problem::WrongFilter, "its filter is not the one that its policy gives"))
            }
            Some(program) if self.is_mute(program)? => Some((Problem::WrongFilter, "its filter has lost its reporter")),
            Some(_) => None,
        };
        found.extend(missing.map(|(problem, what)| (problem, what.to_owned())));

        let Some((entry, _)) = update.after.clone() else { return Ok(()) };
        let recorded = self.sound && (new || *entry != stored);
        let mut commit = |stored| self.transaction.commit(&[Update { stored, ..update.clone() }], None);
        let committed = if recorded || !found.is_empty() { commit(!recorded) } else { Ok(()) };
        // Attaching needs no disk, so a full one must not leave the cgroup wide open.
        let attached = committed.is_err() && recorded && linked.is_none() && commit(true).is_ok();
        for (problem, what) in &found {
            let (disposition, message) = match &committed {
                Ok(()) => (self.done(), what.clone()),
                Err(error) if attached => (Disposition::Failed, format!("{what}; it is in force now, but {error}")),
                Err(error) if !self.transaction.is_writing() => (Disposition::Open, format!("{what}, and {error}")),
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

    /// Whether a program calls into a map of reporters that is no longer pinned, and so refuses in silence.
    fn is_mute(&self, program: u32) -> Result<bool> {
        Ok(self.transaction.ledger.readings.of(program)?.is_some_and(|read| read.reporters != self.reporters))
    }

    /// Prunes what is gone, and the pins that no entry accounts for.
    fn sweep(&mut self, extent: Extent) {
        let (keys, paths): (Vec<_>, Vec<_>) = std::mem::take(&mut self.gone).into_iter().unzip();
        let pruned = self.transaction.prune(&keys);
        let disposition = if pruned.is_ok() { self.done() } else { Disposition::Failed };
        paths.iter().for_each(|path| self.report.add(Some(path), Problem::Gone, disposition, "the cgroup is gone"));
        if let Err(error) = pruned
            .and_then(|()| if extent == Extent::All { self.sweep_pins() } else { Ok(()) })
            .and_then(|()| self.transaction.forget_former_claimants())
        {
            self.report.add(None, Problem::Unchecked, Disposition::Failed, error);
        }
    }

    fn sweep_pins(&mut self) -> Result<()> {
        for id in self.transaction.ledger.pins().linked().lift()? {
            if self.transaction.store().contains(&self.transaction.key(id)) {
                continue;
            }
            if self.transaction.program_on(id)?.is_none() || self.transaction.ledger.hierarchy.by_id(id)?.is_none() {
                self.transaction.unpin(id)?;
                self.report.add(
                    None,
                    Problem::Gone,
                    self.done(),
                    format_args!("the pin of cgroup id {id} holds no filter"),
                );
            } else if !self.transaction.is_half_made() && !self.appeared.contains(&id) {
                self.note_damage(&Damage::Unexplained(id));
            }
        }
        Ok(())
    }
}
