//! Tells a half-made change from damage, finishes the one and rebuilds after the other.

use std::path::PathBuf;
use std::time::Duration;

use cgdev_ebpf::Testimony;
use cgdev_state::Key;
use cgdev_state::checkpoint::{Store, StoreError};
use uuid::Uuid;

use super::steps::Steps;
use super::{Goal, Transaction, Update};
use crate::error::Lift;
use crate::{CgroupPath, Damage, Error, Result, Text};

impl Transaction<'_> {
    /// With the wrong pin folder, every filter would seem lost and be attached a second time, or be left in force.
    pub(super) fn check_pins_are_lost(&self) -> Result<()> {
        let Some(id) = self.store.id().filter(|_| self.store.keys().iter().any(|key| self.live_id(key).is_some()))
        else {
            return Ok(());
        };
        // Pins that have just been deleted take the kernel a moment to free.
        if !cgdev_ebpf::is_witnessed_after(id.into_bytes(), self.boot.into_bytes(), Duration::from_secs(5)) {
            return Ok(());
        }
        let (folder, pins) = (Text(self.ledger.folder.display()), Text(self.ledger.pins().root().display()));
        let message = format!("the pins of the store in {folder} are not in {pins}; name their folder with --bpffs");
        Err(Error::System { message, os_error: None })
    }

    /// Counts the entries that do not decode as damage, and leaves them out.
    pub(crate) fn sift(&mut self) {
        self.store.sift();
    }

    /// All that shows that the store has lost something.
    pub(crate) fn damage(&self) -> Result<Vec<Damage>> {
        let mut damage = self.store.damage().to_vec();
        let (id, stored) = (self.store.id().map(Uuid::into_bytes), self.store.sequence());
        match self.testimony() {
            Some(_) if id.is_none() => damage.extend(damage.is_empty().then_some(Damage::Deleted)),
            Some(Testimony { store, .. }) if Some(store) != id => damage.push(Damage::Foreign),
            Some(Testimony { applied, .. }) if applied > stored => damage.push(Damage::behind(stored, applied)),
            // The witness vouches that whatever follows the last record was never acknowledged.
            Some(_) => {}
            None => {
                damage.extend(self.store.garbled_tail());
                // With nothing to vouch for the store, it has to account for each filter that is left.
                for id in self.ledger.pins().linked().lift()? {
                    let Some(enforced) = self.enforced_on(id)? else { continue };
                    if self.get(&self.key(id))?.and_then(|entry| Goal::of(&entry).ok()) != Some(enforced) {
                        damage.push(Damage::Unexplained(id));
                    }
                }
            }
        }
        Ok(damage)
    }

    pub(crate) fn check_sound(&self) -> Result<()> {
        let damage = self.damage()?;
        if damage.is_empty() { Ok(()) } else { Err(self.damaged(damage)) }
    }

    pub(crate) fn damaged(&self, damage: Vec<Damage>) -> Error {
        Error::Damaged { folder: self.ledger.folder.clone(), damage }
    }

    /// Drops a torn tail and finishes a half-made change. The store must be sound.
    pub(crate) fn settle(&mut self) -> Result<()> {
        if let Some((offset, _)) = self.store.tail() {
            self.guarded(|store| store.drop_tail())?;
            let folder = Text(self.ledger.folder.display());
            tracing::warn!("dropped an unacknowledged torn record at byte {offset} of the journal in {folder}");
        }
        if self.is_half_made() {
            self.finish()?;
        }
        Ok(())
    }

    /// Puts the last record in force, which its writer did not live to do.
    fn finish(&mut self) -> Result<()> {
        let durable = self.attempt(|store| store.rewrite())?;
        self.enforce_unapplied()?;
        durable.and_then(|()| self.testify())
    }

    /// The inner error is that of a disk that takes no writes, which stops no filter.
    fn attempt(&mut self, write: fn(&mut Store) -> Result<(), StoreError>) -> Result<Result<()>> {
        match self.guarded(write) {
            Err(error @ Error::Uncertain(_)) => Err(error),
            written => Ok(written),
        }
    }

    fn enforce_unapplied(&self) -> Result<()> {
        let applied = self.testimony().map_or(0, |testimony| testimony.applied);
        let keys = self.store.touched_since(applied).map_or_else(|| self.store.keys(), <[Key]>::to_vec);
        let mut updates = Vec::new();
        for (id, key) in keys.iter().filter_map(|key| Some((self.live_id(key)?, key))) {
            updates.push(match self.get(key)? {
                Some(entry) => Update::write(id, entry)?,
                None => Update { id: Some(id), path: CgroupPath::new(format!("id {id}")), after: None, stored: true },
            });
        }
        loop {
            let enforced = Steps::prepare(self, &updates).and_then(|steps| steps.take(self).map_err(|it| it.error));
            let Err(error @ (Error::NoCgroup(_) | Error::AttachRefused { .. })) = enforced else { return enforced };
            // One cgroup that is gone, or refuses a filter, must not stop the others, nor every later change. The others
            // are tried again together, since one by one they might give access before they take it.
            let count = updates.len();
            updates.retain(|update| self.can_take(update));
            if updates.len() == count {
                return Err(error);
            }
        }
    }

    fn can_take(&self, update: &Update) -> bool {
        let is_gone = |id| matches!(self.ledger.hierarchy.find(id, &update.path), Ok(None));
        if update.after.is_some() && update.id.is_some_and(is_gone) {
            return false;
        }
        match Steps::rehearse(self, std::slice::from_ref(update)) {
            Err(error @ Error::AttachRefused { .. }) => {
                tracing::warn!("an interrupted change is not in force: {error}");
                false
            }
            _ => true,
        }
    }

    /// Writes the store anew after a failed sync, whose pages the kernel may have marked clean and never written.
    pub(crate) fn regain_trust(&mut self) -> Result<()> {
        // Or a power loss could leave the snapshot ahead of the journal.
        let durable = self.attempt(Store::renew)?;
        // A snapshot no longer says which entries the last record removed, so their filters go first.
        self.enforce_unapplied()?;
        durable?;
        self.guarded(|store| store.compact())?;
        self.testify()
    }

    /// Replaces a damaged store with what is readable of it and `mended`, and gives where the old files are kept.
    pub(crate) fn rebuild(&mut self, mended: &[Update]) -> Result<Option<PathBuf>> {
        if !self.writing {
            return Ok(None);
        }
        let (record, applied) = (self.record(mended, None), self.testimony().map_or(0, |testimony| testimony.applied));
        let rebuilt = self.guarded(|store| store.rebuild(record, applied));
        rebuilt.and_then(|kept| self.establish().and_then(|()| self.testify()).map(|()| kept)).map_err(|error| {
            match error {
                Error::Uncertain(_) => error,
                _ => Error::Incomplete(format!(
                    "the repair is unfinished, and no filter has changed; run it again: {error}"
                )),
            }
        })
    }
}
