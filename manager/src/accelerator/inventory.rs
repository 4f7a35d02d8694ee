//! What one discovery found, and the questions that go back to a device's driver.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use cgdev_state::{Node, Text};
use rustc_hash::FxHashMap;
use serde::Serialize;
use tracing::warn;

use super::fence::HostFence;
use super::name::kind_matches;
use super::short_id::IdsByClass;
use super::{Accelerator, AcceleratorName, Driver, DriverError, Health, HealthReport, Host, Progress, Source, Stats};

/// A host's accelerators at one moment. Run discovery again to see new devices and new faults.
#[derive(derive_more::Debug)]
pub struct Inventory {
    #[debug(skip)]
    pub(super) host: Host,
    #[debug(skip)]
    pub(super) drivers: Vec<Arc<dyn Driver>>,
    pub(super) accelerators: Vec<Accelerator>,
    /// The totals of the generic resources that are only counted.
    pub(crate) counted: BTreeMap<String, u64>,
    /// Where each stable name is among the accelerators.
    pub(super) positions: FxHashMap<AcceleratorName, usize>,
    /// The nodes that a driver vouches for as no accelerator's own. A CDI spec may list anything as common.
    pub(super) harmless_nodes: BTreeSet<Node>,
    /// Names that are declared but cannot be used, and why.
    pub(crate) unusable: Vec<(AcceleratorName, String)>,
    /// Those among them that two CDI specs define, as they may while one is being replaced.
    pub(super) defined_twice: Vec<AcceleratorName>,
    /// Whether a CDI spec was skipped as malformed.
    pub(super) spec_skipped: bool,
    pub(super) gaps: Vec<Gap>,
    pub(super) ids_by_class: OnceLock<IdsByClass>,
    /// The fence around all that discovery found, which one change asks for several times.
    pub(super) fence: OnceLock<Arc<HostFence>>,
}

/// Something that discovery could not look at. Devices may be missing because of the gap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
#[display("cannot see every {} device: {}", Text(kinds.first().map_or("CDI", String::as_str)), Text(reason))]
#[non_exhaustive]
pub struct Gap {
    /// The kinds affected. Empty for an unreadable CDI spec, whose kind is unknown.
    pub kinds: Vec<String>,
    /// What went wrong.
    pub reason: String,
}

impl Inventory {
    pub(super) fn empty(host: Host, drivers: Vec<Arc<dyn Driver>>) -> Self {
        let (accelerators, positions, counted, harmless_nodes) = Default::default();
        let (unusable, defined_twice, spec_skipped, gaps, ids_by_class, fence) = Default::default();
        Self {
            host,
            drivers,
            accelerators,
            positions,
            counted,
            harmless_nodes,
            unusable,
            defined_twice,
            spec_skipped,
            gaps,
            ids_by_class,
            fence,
        }
    }

    /// Gives the accelerators their indexes, and lets [`get`](Self::get) find them.
    pub(super) fn index(&mut self) {
        let mut next = FxHashMap::default();
        for (position, device) in self.accelerators.iter_mut().enumerate() {
            self.positions.entry(device.name()).or_insert(position);
            if device.source != Source::Cdi {
                device.index = Some(*next.entry(device.kind.clone()).and_modify(|index| *index += 1).or_insert(0));
            }
        }
    }

    /// Unloads NVML, which holds every GPU open, until a driver is next asked.
    pub(crate) fn without_nvml(mut self) -> Self {
        self.host.nvidia.unload();
        self
    }

    /// Whether something that is declared could not be read or found, so that nodes may be missing.
    pub(super) fn is_declared_in_part(&self) -> bool {
        self.spec_skipped || !self.unusable.is_empty()
    }

    pub(super) fn add_gap(&mut self, kinds: Vec<String>, failure: &DriverError) {
        let gap = Gap { kinds, reason: failure.to_string() };
        warn!("{gap}");
        self.gaps.push(gap);
    }

    /// Every accelerator, by driver and then in bus order, with slices after their parents.
    pub fn accelerators(&self) -> &[Accelerator] {
        &self.accelerators
    }

    /// What could not be looked at.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// The accelerator with exactly this stable name. [`resolve`](Self::resolve) takes every other spelling.
    pub(crate) fn get(&self, name: &AcceleratorName) -> Option<&Accelerator> {
        self.accelerators.get(*self.positions.get(name)?)
    }

    /// Reads a device's sensors. A slice has only its own readings, except where its driver keeps none but the card's.
    pub(crate) fn stats(&self, device: &Accelerator) -> Result<Stats, DriverError> {
        let (driver, device) = self.driver_of(device, "stats")?;
        let stats = driver.stats(&self.host, device)?;
        if stats == Stats::default() { Err(DriverError::unsupported(device, "stats")) } else { Ok(stats) }
    }

    /// Checks a device for faults. A check that is unsupported or fails gives [`Health::Unknown`].
    pub(crate) fn health(&self, device: &Accelerator) -> HealthReport {
        let check = |device| {
            self.driver_of(device, "health checks").and_then(|(driver, it)| driver.health_report(&self.host, it))
        };
        let unknown = |error: DriverError| Health::Unknown(error.to_string()).into();
        HealthReport::worst(self.hardware(device).map(|device| check(device).unwrap_or_else(unknown)))
            .unwrap_or_else(|| unknown(DriverError::unsupported(device, "health checks")))
    }

    /// Checks a device that an earlier discovery found, which may have vanished since.
    pub(crate) fn health_of(&self, name: &AcceleratorName) -> Health {
        match self.resolve(name) {
            Ok(found) => HealthReport::worst(found.accelerators.iter().map(|device| self.health(device)))
                .map_or_else(|| Health::Unknown(format!("{name} names no device")), |report| report.health),
            Err(_) if self.is_withdrawn(name) => Health::Unknown("it is no longer declared".to_owned()),
            Err(_) if let Some(device) = self.candidates_for(name).next() => {
                Health::Unknown(format!("it may be {}, which does not show its id now", device.name()))
            }
            Err(error) if error.is_absent() => Health::Unhealthy("it has vanished from this host".to_owned()),
            Err(error) => Health::Unknown(error.to_string()),
        }
    }

    /// Writes `image` to a device as its firmware. The caller makes sure that [`card`](Self::card) is unused.
    pub(crate) fn update(
        &self,
        device: &Accelerator,
        image: &[u8],
        progress: &mut dyn FnMut(&Progress),
    ) -> Result<(), DriverError> {
        let (driver, device) = self.driver_of(device, "firmware updates")?;
        driver.update(&self.host, device, image, progress)
    }

    /// Everything on the same hardware as `device`: itself, its parent, its siblings, its slices and their other names.
    pub(crate) fn card<'a>(&'a self, device: &'a Accelerator) -> Vec<&'a Accelerator> {
        let top = |device: &Accelerator| device.parent.clone().unwrap_or_else(|| device.name());
        let tops: Vec<_> = self.hardware(device).map(top).collect();
        let addresses: Vec<_> = self.hardware(device).filter_map(|device| device.pci_address).collect();
        let on_card = |other: &Accelerator| {
            tops.contains(&top(other))
                || other.pci_address.is_some_and(|address| addresses.contains(&address))
                || other.nodes.iter().any(|node| device.owns(node.node))
        };
        self.accelerators.iter().filter(|other| self.hardware(other).any(on_card)).collect()
    }

    /// The name of the card that `device` is a slice of, or else its own. A virtual function is no slice.
    pub(crate) fn whole_of(&self, device: &Accelerator) -> AcceleratorName {
        let is_card = |parent: &&AcceleratorName| {
            device.pci_address.is_some() && self.find(parent).iter().any(|it| it.pci_address == device.pci_address)
        };
        device.parent.as_ref().filter(is_card).cloned().unwrap_or_else(|| device.name())
    }

    /// The drivers' devices behind a CDI or generic name; any other device stands for itself.
    pub(crate) fn hardware<'a>(&'a self, device: &'a Accelerator) -> impl Iterator<Item = &'a Accelerator> {
        let itself = device.same_as.is_empty().then_some(device);
        itself.into_iter().chain(device.same_as.iter().filter_map(|name| self.get(name)))
    }

    fn driver_of<'a>(
        &'a self,
        device: &'a Accelerator,
        operation: &'static str,
    ) -> Result<(&'a dyn Driver, &'a Accelerator), DriverError> {
        let only = Some(device).filter(|device| device.same_as.len() <= 1).and_then(|it| self.hardware(it).next());
        only.and_then(|hardware| Some((&**self.drivers.get(hardware.driver?)?, hardware)))
            .ok_or_else(|| DriverError::unsupported(device, operation))
    }

    /// The kinds that this host has.
    pub(super) fn present_kinds(&self) -> BTreeSet<String> {
        let kinds = self.accelerators.iter().flat_map(|device| [Some(device.kind.clone()), device.profiled_kind()]);
        kinds.flatten().chain(self.counted.keys().cloned()).collect()
    }

    /// Whether a driver serves the kind, even if this host has no such device.
    pub(super) fn has_driver_for(&self, kind: &str) -> bool {
        self.drivers.iter().flat_map(|driver| driver.kinds()).any(|known| kind_matches(kind, &known))
    }

    /// A gap that may hide devices of `kind`.
    pub(crate) fn gap_for(&self, kind: &str) -> Option<&Gap> {
        let with_profile = |known: &str| kind.match_indices('-').any(|(end, _)| kind_matches(&kind[..end], known));
        self.gaps.iter().find(|gap| match &gap.kinds[..] {
            [] => !self.has_driver_for(kind) && !self.counted.contains_key(kind),
            kinds => kinds.iter().any(|known| kind_matches(kind, known) || with_profile(known)),
        })
    }
}
