//! Turns targets and device names into ids and numbers, and tells whether those still hold once the lock is taken.

mod container;
mod lasting;
mod names;
mod paths;
mod refresh;
mod target;
mod walk;

use std::cell::{Cell, OnceCell, RefCell};
use std::time::Duration;

use cgdev_state::{Selector, Text};
use rustc_hash::FxHashMap;

use self::container::Found;
pub(crate) use self::container::RememberedNames;
pub(crate) use self::refresh::Refreshed;
use self::refresh::StoredNames;
pub(crate) use self::target::Located;
pub use self::target::Target;
use crate::accelerator::{Drivers, GenericResources, Inventory};
use crate::cgroup::Hierarchy;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::host::{ConfigFile, Registered};

/// Discovery is too slow to repeat under the lock, so it is repeated after a wait for the lock that is longer than this.
const LONG_WAIT: Duration = Duration::from_millis(10);
/// How often, so that a busy store starves no change.
const MOST_REPEATS_FOR_WAITING: u8 = 2;

/// The look-ups of one call. Drivers are listed and accelerators discovered only if a name needs them.
///
/// [`Error::NoDevice`] means that a full look found nothing. Any other error means that the answer is not known.
pub(crate) struct Resolver<'a> {
    pub(crate) config: &'a Config,
    pub(crate) hierarchy: &'a Hierarchy,
    store: &'a dyn RememberedNames,
    /// What each path led to.
    seen: RefCell<FxHashMap<String, Vec<Selector>>>,
    /// What each text after `container:` led to.
    containers: RefCell<FxHashMap<String, Option<Found>>>,
    drivers: OnceCell<Vec<Registered>>,
    inventory: OnceCell<Inventory>,
    keeps_nvml: Cell<bool>,
    /// What the store was seen to hold before these look-ups began.
    stored: StoredNames,
    is_stale: bool,
    repeats_for_waiting: u8,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(config: &'a Config, hierarchy: &'a Hierarchy, store: &'a dyn RememberedNames) -> Self {
        let (seen, containers, drivers, inventory, keeps_nvml, stored) = Default::default();
        Self {
            config,
            hierarchy,
            store,
            seen,
            containers,
            drivers,
            inventory,
            keeps_nvml,
            stored,
            is_stale: false,
            repeats_for_waiting: 0,
        }
    }

    /// Checks under the lock that paths and drivers mean what they did, and that discovery is recent. If not, it is stale.
    pub(crate) fn is_current(&mut self, waited: Duration) -> bool {
        let sysroot = &self.config.sysroot;
        self.is_stale |= self.has_a_path_moved()
            || self.drivers.get().is_some_and(|drivers| Registered::list(sysroot).ok().as_ref() != Some(drivers));
        if self.discovered().is_some() && waited > LONG_WAIT && self.repeats_for_waiting < MOST_REPEATS_FOR_WAITING {
            (self.is_stale, self.repeats_for_waiting) = (true, self.repeats_for_waiting + 1);
        }
        !self.is_stale
    }

    /// Forgets all answers if any has turned out to be stale, and tells whether one had.
    pub(crate) fn forget_if_stale(&mut self) -> bool {
        if self.is_stale {
            (self.seen, self.containers, self.drivers, self.inventory, self.stored.found) = Default::default();
        }
        std::mem::take(&mut self.is_stale)
    }

    fn drivers(&self) -> Result<&[Registered]> {
        let (sysroot, file) = (&self.config.sysroot, Registered::FILE);
        let list =
            || Registered::list(sysroot).map_err(Error::cannot(format_args!("read {}", sysroot.join(file).display())));
        once(&self.drivers, list).map(Vec::as_slice)
    }

    /// The host's accelerators, with the generic resources that the configuration file declares now.
    ///
    /// NVML holds every GPU open, so by default discovery unloads it. Asking a driver loads it again.
    pub(crate) fn inventory(&self) -> Result<&Inventory> {
        once(&self.inventory, || self.discover().map(|it| if self.keeps_nvml.get() { it } else { it.without_nvml() }))
    }

    /// Has discovery leave NVML loaded from now on, for a call that will ask the drivers. Starting it is slow.
    pub(crate) fn keep_nvml(&self) {
        self.keeps_nvml.set(true);
    }

    /// The inventory for a call that asks the drivers next.
    pub(crate) fn inventory_to_ask(&self) -> Result<&Inventory> {
        self.keep_nvml();
        self.inventory()
    }

    fn discover(&self) -> Result<Inventory> {
        let ConfigFile { resources, nodes, .. } = self.config.read_file()?;
        let declared = GenericResources::new(&resources, &nodes).map_err(|error| {
            Error::invalid(format_args!("{}: {error}", Text(self.config.config_file_or_default().display())))
        })?;
        // A file that declares none leaves an embedder's own in place.
        let declared = Some(declared).filter(|resources| *resources != GenericResources::default());
        let drivers = declared.into_iter().fold(self.config.drivers.clone(), Drivers::with_resources);
        drivers.discover_with(&self.config.sysroot, self.config.driver_library()).map_err(Error::system)
    }

    /// The inventory for making a fence, which would have holes if the drivers' majors could not be read.
    pub(crate) fn inventory_for_fence(&self) -> Result<&Inventory> {
        self.drivers().and(self.inventory())
    }

    /// The inventory, if discovery has been done. This is safe to call under the lock.
    pub(crate) fn discovered(&self) -> Option<&Inventory> {
        self.inventory.get()
    }
}

fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| make().map(|value| cell.get_or_init(|| value)), Ok)
}
