//! Makes a change durable and puts it in force, or leaves both as they were.

use std::sync::Arc;

use cgdev_ebpf::Testimony;
use cgdev_state::checkpoint::{Appended, Record, Store, StoreError};
use cgdev_state::{Entry, Host, Key, Table};

use super::Transaction;
use super::steps::Steps;
use crate::cgroup::Cgroup;
use crate::error::Lift;
use crate::{CgroupPath, Error, Result};

/// What a link is to enforce.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Goal {
    pub(crate) table: Arc<Table>,
    pub(crate) audit: bool,
}

impl Goal {
    pub(crate) fn of(entry: &Entry) -> Result<Self> {
        Ok(Self { table: Arc::new(entry.rules.table()?), audit: entry.rules.audit })
    }
}

/// What is to become of one cgroup, or of one persistent policy that has none.
#[derive(Clone, Debug)]
pub(crate) struct Update {
    /// The cgroup's id, if it exists.
    pub(crate) id: Option<u64>,
    pub(crate) path: CgroupPath,
    /// The entry and what it lowers to; `None` removes it.
    pub(crate) after: Option<(Arc<Entry>, Goal)>,
    /// Whether the store holds just this already, so that at most the kernel needs it.
    pub(crate) stored: bool,
}

impl Update {
    /// Stores a live cgroup's entry.
    pub(crate) fn write(id: u64, entry: Entry) -> Result<Self> {
        let goal = Goal::of(&entry)?;
        Ok(Self { id: Some(id), path: entry.path.clone(), after: Some((Arc::new(entry), goal)), stored: false })
    }

    pub(crate) fn goal(&self) -> Option<&Goal> {
        self.after.as_ref().map(|after| &after.1)
    }
}

impl Transaction<'_> {
    /// Commits all of `updates` and `host` as one record, or none. A transaction that only rehearses checks what it can.
    pub(crate) fn commit(&mut self, updates: &[Update], host: Option<Host>) -> Result<()> {
        let record = self.record(updates, host);
        if !self.writing {
            return Steps::rehearse(self, updates);
        }
        let steps = Steps::prepare(self, updates)?;
        if record.is_empty() {
            return steps.take(self).map_err(|failure| failure.error);
        }
        self.check_trusted()?;
        self.establish()?;
        let appended = self.guarded(|store| store.append(record))?;
        if let Err(failure) = steps.take(self) {
            if !failure.undone {
                // The record stays, so that recovery has one clear direction: forward.
                return Err(
                    self.distrust(format!("{}, and the filters already changed could not be put back", failure.error))
                );
            }
            self.take_back(appended)?;
            return Err(failure.error);
        }
        self.conclude();
        Ok(())
    }

    /// Undoes a record. The witness is in doubt meanwhile, since a cut that is not yet durable already agrees with it.
    fn take_back(&mut self, appended: Appended) -> Result<()> {
        self.note_doubt();
        let undone = self.guarded(|store| store.take_back(appended));
        undone.and_then(|()| if self.is_uncertain() { self.testify() } else { Ok(()) }).map_err(|error| match error {
            Error::Uncertain(_) => error,
            _ => Error::Uncertain(format!("the change failed, and so did undoing it: {error}")),
        })
    }

    pub(super) fn record(&self, updates: &[Update], host: Option<Host>) -> Record {
        let mut record = Record::default();
        let mut templates = std::collections::BTreeMap::new();
        for update in updates.iter().filter(|update| !update.stored) {
            let entry = update.after.as_ref().map(|after| &*after.0);
            if let Some(key) =
                update.id.map(|id| self.key(id)).filter(|key| entry.is_some() || self.store.contains(key))
            {
                record.put(key, entry);
            }
            // A cgroup with no entry starts from the persistent policy at its path, and drops that unless it persists.
            // One with an entry has nothing to do with any other: its path may be that of another cgroup namespace.
            let before = || match update.id.map(|id| self.key(id)).filter(|key| self.store.contains(key)) {
                Some(live) => self.store.persistent_key(&live),
                None => Some(self.persistent_key(&update.path)),
            };
            let key = entry.and_then(Entry::persistent_key).or_else(before);
            templates.extend(key.map(|key| (key, entry.filter(|entry| entry.persist))));
        }
        for (key, entry) in templates.into_iter().filter(|(key, entry)| entry.is_some() || self.store.contains(key)) {
            record.put(key, entry.map(Entry::lasting).as_ref());
        }
        host.into_iter().filter(|host| host != self.store.host()).for_each(|host| record.put_host(host));
        record
    }

    /// Drops the entries of cgroups that are gone, with their pins. Persistent policies stay.
    pub(crate) fn prune(&mut self, gone: &[Key]) -> Result<()> {
        if gone.is_empty() || !self.writing {
            return Ok(());
        }
        let mut record = Record::default();
        gone.iter().for_each(|key| record.put(key.clone(), None));
        self.check_trusted()?;
        self.establish()?;
        self.guarded(|store| store.append(record))?;
        for id in gone.iter().filter_map(|key| self.live_id(key)) {
            // The pin confines nobody, and the next recovery tries again.
            self.unpin(id).unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        self.conclude();
        Ok(())
    }

    /// Removes an enclosure that is empty and whose maker has died, and tells whether it is, or would be, gone.
    pub(crate) fn reap(&self, cgroup: &Cgroup, entry: &Entry) -> bool {
        entry.transient && cgroup.try_lock() && !cgroup.is_populated() && (!self.writing || cgroup.remove().is_ok())
    }

    /// Removes the pin of a cgroup that is gone, or a pin whose link is dead.
    pub(crate) fn unpin(&self, id: u64) -> Result<()> {
        if self.writing { self.detach(id) } else { Ok(()) }
    }

    /// Makes the store's files and the witness, where they are missing.
    pub(crate) fn establish(&mut self) -> Result<()> {
        if self.witness.is_none() {
            self.ledger.pins().prepare().lift()?;
            // No witness is there to remember a failure, and nothing has been promised yet.
            let id = self.store.create().and_then(|id| self.store.sync().map(|()| id)).map_err(Error::system)?;
            let (store, boot) = (id.into_bytes(), self.boot.into_bytes());
            let testimony = Testimony { store, boot, applied: self.store.sequence(), uncertain: false };
            self.witness = Some(self.ledger.pins().create_witness(testimony).lift()?);
        }
        Ok(())
    }

    /// What follows a change that is durable and in force, and so can no longer fail it.
    fn conclude(&mut self) {
        // Compacting first would lose the list of what the unwitnessed record touched.
        let concluded = self.testify().and_then(|()| match self.store.wants_compaction() {
            true => self.guarded(|store| store.compact()),
            false => Ok(()),
        });
        concluded.unwrap_or_else(|error| tracing::warn!("the change is made, but tidying up after it failed: {error}"));
    }

    pub(super) fn testify(&mut self) -> Result<()> {
        let (Some(witness), Some(id)) = (&mut self.witness, self.store.id()) else { return Ok(()) };
        let (store, applied) = (id.into_bytes(), self.store.sequence());
        witness.record(Testimony { store, applied, uncertain: false, ..witness.testimony() }).lift()
    }

    /// Stops all changes, by any process, until recovery.
    fn distrust(&mut self, why: String) -> Error {
        self.note_doubt();
        self.failed = true;
        Error::Uncertain(why)
    }

    fn note_doubt(&mut self) {
        if let Some(witness) = &mut self.witness {
            let marked = witness.record(Testimony { uncertain: true, ..witness.testimony() });
            marked.unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }

    /// Writes to the store. A failed sync is never tried again, because the second would report a false success.
    pub(super) fn guarded<T>(&mut self, write: impl FnOnce(&mut Store) -> Result<T, StoreError>) -> Result<T> {
        match write(&mut self.store) {
            Err(error @ StoreError::Sync { .. }) => Err(self.distrust(error.to_string())),
            result => result.lift(),
        }
    }
}
