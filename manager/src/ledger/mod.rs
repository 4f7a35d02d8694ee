//! The checkpoint and the links, kept in step. No other module writes the one or touches our links.
//!
//! A change is loaded, made durable, put in force, and then noted in the witness. Whoever takes the lock next compares
//! the store with the witness, and so finishes a change that was half made or finds that the store has lost one.

mod commit;
mod mend;
mod steps;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use cgdev_ebpf::{Link, Pins, Recent, Testimony, Witness};
use cgdev_state::checkpoint::{Lock, Store};
use cgdev_state::{Entry, Key};
use parking_lot::{Mutex, MutexGuard};
use uuid::Uuid;

pub(crate) use self::commit::{Goal, Update};
use crate::cgroup::{Cgroup, Hierarchy};
use crate::error::Lift;
use crate::host::{self, Bpffs};
use crate::readings::Readings;
use crate::{CgroupPath, Config, Error, Result};

#[derive(Debug)]
pub(crate) struct Ledger {
    pub(crate) hierarchy: Hierarchy,
    pub(crate) readings: Readings,
    recent: Mutex<Recent>,
    bpffs: Bpffs,
    /// Whether the pins' folders have been seen to be root's alone.
    folders_checked: AtomicBool,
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
    /// The link last used, with its cgroup's id. One change asks for it three times.
    link: Cell<Option<(u64, Link)>>,
    boot: Uuid,
    writing: bool,
    /// Whether an outcome has become unknown, which the witness may have failed to note.
    failed: bool,
}

impl Ledger {
    pub(crate) fn open(config: &Config) -> Result<Self> {
        let absolute = |path: &Path| std::path::absolute(path).map_err(|_| Error::invalid("a folder's name is empty"));
        let folder = absolute(&config.state_dir)?;
        Ok(Self {
            hierarchy: Hierarchy::open(config.cgroup_root.as_deref())?,
            readings: Readings::default(),
            recent: Mutex::default(),
            bpffs: Bpffs::new(config.bpffs.as_deref().map(absolute).transpose()?.as_deref()),
            folders_checked: AtomicBool::new(false),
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
                "the store is still locked after {:.1} s, by another thread of this process",
                self.patience.as_secs_f64()
            ))
        })?;
        let lock = Lock::acquire(&self.folder, self.patience.saturating_sub(start.elapsed())).lift()?;
        if matches!(intent, Intent::Mend { .. }) { store.reload() } else { store.refresh() }.lift()?;
        let witness = self.pins().witness().lift()?;
        // Pins do not outlive a boot, so the witness is right even where a container fakes the boot id.
        let boot = witness.as_ref().map_or(self.boot, |witness| Uuid::from_bytes(witness.testimony().boot));
        let mut transaction = Transaction {
            ledger: self,
            _lock: lock,
            store,
            witness,
            link: Cell::new(None),
            boot,
            writing,
            failed: false,
        };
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

    /// Whether it changes things, rather than only look or rehearse.
    pub(crate) fn is_writing(&self) -> bool {
        self.writing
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

    /// The cgroup of a live entry. `None` is proof that it is gone: an earlier boot, or a stale handle.
    pub(crate) fn cgroup_of(&self, key: &Key, path: &CgroupPath) -> Result<Option<Cgroup>> {
        self.live_id(key).map_or(Ok(None), |id| self.ledger.hierarchy.find(id, path))
    }

    /// The id of our program on a cgroup, if its link is pinned and attached.
    pub(crate) fn program_on(&self, id: u64) -> Result<Option<u32>> {
        let link = self.take_link(id)?;
        let program = link.as_ref().and_then(Link::program);
        self.link.set(link.map(|link| (id, link)));
        Ok(program)
    }

    fn take_link(&self, id: u64) -> Result<Option<Link>> {
        match self.link.take() {
            Some((known, link)) if known == id => Ok(Some(link)),
            _ => self.ledger.pins().link(id).lift(),
        }
    }

    fn detach(&self, id: u64) -> Result<()> {
        self.link.take();
        self.ledger.pins().detach(id).lift()
    }

    /// What our link on a cgroup enforces, if it is pinned and attached and its program is one of ours.
    pub(crate) fn enforced_on(&self, id: u64) -> Result<Option<Goal>> {
        self.program_on(id)?.map_or(Ok(None), |program| self.goal_of(program))
    }

    /// What a program enforces, if it is one of ours.
    pub(crate) fn goal_of(&self, program: u32) -> Result<Option<Goal>> {
        let read = self.ledger.readings.of(program)?.filter(|read| read.is_own());
        Ok(read.and_then(|read| Some(Goal { table: Arc::clone(read.table.as_ref().ok()?), audit: read.audit })))
    }

    fn testimony(&self) -> Option<Testimony> {
        self.witness.as_ref().map(Witness::testimony)
    }

    pub(crate) fn is_uncertain(&self) -> bool {
        self.testimony().is_some_and(|testimony| testimony.uncertain)
    }

    fn check_trusted(&self) -> Result<()> {
        if self.failed || self.is_uncertain() { Err(Error::NeedsRecovery) } else { Ok(()) }
    }

    /// Whether the last record may not be in force yet.
    pub(crate) fn is_half_made(&self) -> bool {
        self.testimony().is_some_and(|testimony| testimony.applied < self.store.sequence())
    }
}
