//! The checkpoint and the links, kept in step. No other module writes either.
//!
//! A change is loaded, made durable, put in force, and then noted in the witness. Whoever takes the lock next compares
//! the store with the witness, and so finishes a change that was half made or finds that the store has lost one.

mod commit;
mod steps;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cgdev_ebpf::{Pins, Testimony, Witness};
use cgdev_state::checkpoint::{Lock, Store, Tail};
use cgdev_state::{Entry, Key};
use parking_lot::{Mutex, MutexGuard};
use uuid::Uuid;

pub(crate) use self::commit::{Goal, Update};
use crate::cgroup::{Cgroup, Hierarchy};
use crate::error::Lift;
use crate::filters::Readings;
use crate::host::{self, Bpffs};
use crate::{CgroupPath, Config, Damage, Error, Result, Text};

#[derive(Debug)]
pub(crate) struct Ledger {
    pub(crate) hierarchy: Hierarchy,
    pub(crate) readings: Readings,
    bpffs: Bpffs,
    folder: PathBuf,
    store: Mutex<Store>,
    boot: Uuid,
    patience: Duration,
}

/// What a transaction is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    /// It changes nothing, and makes no folder.
    Read,
    /// It refuses what a change would refuse, and changes nothing.
    Rehearse,
    /// It finishes what was half made, and then changes things.
    Change,
    /// It reads the files anew and takes them as it finds them. Without `for_real` it changes nothing.
    Mend { for_real: bool },
}

/// The store and the pins, under the lock.
pub(crate) struct Transaction<'a> {
    pub(crate) ledger: &'a Ledger,
    // Declared before the store so that it goes first: the next thread then finds both free.
    _lock: Option<Lock>,
    store: MutexGuard<'a, Store>,
    witness: Option<Witness>,
    boot: Uuid,
    writing: bool,
}

impl Ledger {
    pub(crate) fn open(config: &Config) -> Result<Self> {
        let absolute = |path: &Path| std::path::absolute(path).map_err(|_| Error::invalid("a folder's name is empty"));
        let folder = absolute(&config.state_dir)?;
        Ok(Self {
            hierarchy: Hierarchy::open(config.cgroup_root.as_deref())?,
            readings: Readings::default(),
            bpffs: Bpffs::new(config.bpffs.as_deref().map(absolute).transpose()?.as_deref()),
            store: Mutex::new(Store::new(&folder)),
            folder,
            boot: host::boot_id()?,
            patience: config.lock_timeout,
        })
    }

    pub(crate) fn pins(&self) -> &Pins {
        &self.bpffs.pins
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Takes the lock and catches up with the journal.
    pub(crate) fn begin(&self, intent: Intent) -> Result<Transaction<'_>> {
        let writing = matches!(intent, Intent::Change | Intent::Mend { for_real: true });
        if writing {
            self.bpffs.mount()?;
            Lock::prepare(&self.folder).lift()?;
        } else if intent != Intent::Read {
            self.bpffs.check()?;
            Lock::check_private(&self.folder).lift()?;
        }
        let start = Instant::now();
        let mut store = self.store.try_lock_for(self.patience).ok_or_else(|| {
            Error::Locked(format!(
                "the store is still locked after {:?}, by another thread of this process",
                self.patience
            ))
        })?;
        let lock = Lock::acquire(&self.folder, self.patience.saturating_sub(start.elapsed())).lift()?;
        if matches!(intent, Intent::Mend { .. }) { store.reload() } else { store.refresh() }.lift()?;
        let witness = self.pins().witness().lift()?;
        // Pins do not outlive a boot, so the witness is right even where a container fakes the boot id.
        let boot = witness.as_ref().map_or(self.boot, |witness| Uuid::from_bytes(witness.testimony().boot));
        let mut transaction = Transaction { ledger: self, _lock: lock, store, witness, boot, writing };
        if intent != Intent::Read && transaction.witness.is_none() {
            transaction.check_pins_are_lost()?;
        }
        if matches!(intent, Intent::Rehearse | Intent::Change) {
            transaction.check_sound()?;
            transaction.check_trusted()?;
        }
        if intent == Intent::Change {
            transaction.settle()?;
        }
        Ok(transaction)
    }
}

impl Transaction<'_> {
    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn boot(&self) -> Uuid {
        self.boot
    }

    pub(crate) fn key(&self, id: u64) -> Key {
        Key::Live { boot: self.boot, id }
    }

    /// The cgroup id in a key of this boot.
    pub(crate) fn live_id(&self, key: &Key) -> Option<u64> {
        match key {
            Key::Live { boot, id } if *boot == self.boot => Some(*id),
            _ => None,
        }
    }

    pub(crate) fn get(&self, key: &Key) -> Result<Option<Entry>> {
        self.store.get(key).lift()
    }

    /// The key of the persistent policy at a path as this process sees paths.
    pub(crate) fn persistent_key(&self, path: &CgroupPath) -> Key {
        Key::Persistent { path: path.clone(), nested: self.ledger.hierarchy.is_nested() }
    }

    pub(crate) fn persistent(&self, path: &CgroupPath) -> Result<Option<Entry>> {
        self.get(&self.persistent_key(path))
    }

    /// Whether a persistent policy is stored for the cgroup's path that it has not been given yet.
    pub(crate) fn is_waiting(&self, id: u64, path: &CgroupPath) -> bool {
        !self.store.contains(&self.key(id)) && self.store.contains(&self.persistent_key(path))
    }

    /// With the wrong pin folder, every filter would seem lost and be attached a second time, or be left in force.
    fn check_pins_are_lost(&self) -> Result<()> {
        let Some(id) = self.store.id().filter(|_| self.store.keys().iter().any(|key| self.live_id(key).is_some()))
        else {
            return Ok(());
        };
        // Pins that have just been deleted take the kernel a moment to free.
        let start = Instant::now();
        while cgdev_ebpf::is_witnessed(id.into_bytes(), self.boot.into_bytes()) {
            if start.elapsed() > Duration::from_secs(5) {
                let (folder, pins) = (Text(self.ledger.folder.display()), Text(self.ledger.pins().root().display()));
                return Err(Error::System {
                    message: format!(
                        "the pins of the store in {folder} are not in {pins}; name their folder with --bpffs"
                    ),
                    os_error: None,
                });
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// The cgroup of a live entry. `None` is proof that it is gone: an earlier boot, or a stale handle.
    pub(crate) fn cgroup_of(&self, key: &Key, path: &CgroupPath) -> Result<Option<Cgroup>> {
        self.live_id(key).map_or(Ok(None), |id| self.ledger.hierarchy.find(id, path))
    }

    /// The id of our program on a cgroup, if its link is pinned and attached.
    pub(crate) fn program_on(&self, id: u64) -> Result<Option<u32>> {
        Ok(self.ledger.pins().link(id).lift()?.and_then(|link| link.program()))
    }

    /// What our link on a cgroup enforces, if it is pinned and attached and its program is one of ours.
    pub(crate) fn enforced_on(&self, id: u64) -> Result<Option<Goal>> {
        self.program_on(id)?.map_or(Ok(None), |program| self.goal_of(program))
    }

    /// What a program enforces, if it is one of ours.
    pub(crate) fn goal_of(&self, program: u32) -> Result<Option<Goal>> {
        let read = self.ledger.readings.of(program)?.filter(|read| read.own);
        Ok(read.and_then(|read| Some(Goal { table: Arc::clone(read.table.as_ref().ok()?), audit: read.audit })))
    }

    fn testimony(&self) -> Option<Testimony> {
        self.witness.as_ref().map(Witness::testimony)
    }

    pub(crate) fn is_uncertain(&self) -> bool {
        self.testimony().is_some_and(|testimony| testimony.uncertain)
    }

    fn check_trusted(&self) -> Result<()> {
        if self.is_uncertain() { Err(Error::NeedsRecovery) } else { Ok(()) }
    }

    /// Whether the last record may not be in force yet.
    pub(crate) fn is_half_made(&self) -> bool {
        self.testimony().is_some_and(|testimony| testimony.applied < self.store.sequence())
    }

    /// All that shows that the store has lost something.
    pub(crate) fn damage(&self) -> Result<Vec<Damage>> {
        let mut damage = self.store.damage().to_vec();
        let (id, stored) = (self.store.id().map(Uuid::into_bytes), self.store.sequence());
        match self.testimony() {
            Some(_) if id.is_none() => damage.extend(damage.is_empty().then_some(Damage::Deleted)),
            Some(Testimony { store, .. }) if Some(store) != id => damage.push(Damage::Foreign),
            Some(Testimony { applied, .. }) if applied > stored => damage.push(Damage::Behind { stored, applied }),
            // The witness vouches that whatever follows the last record was never acknowledged.
            Some(_) => {}
            None => {
                if let Some((offset, Tail::Garbled)) = self.store.tail() {
                    damage.push(Damage::Unreadable { file: "journal", offset });
                }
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
}
