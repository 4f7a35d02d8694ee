//! The quarantine that keeps a device from being claimed, and the faults that lead to it.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;

use cgdev_state::Host;
use uuid::Uuid;

use super::Manager;
use super::health::hardware;
use super::standing::{Condition, Standing};
use crate::Result;
use crate::accelerator::{self, Accelerator, Health, Inventory};
use crate::error::Lift;
use crate::names::discover;

/// The longest reason for a quarantine, in bytes.
const MAX_REASON: usize = 1024;

/// Why the device is quarantined: itself, or through its parent or the hardware behind its name.
pub(super) fn quarantine_of(host: &Host, device: &Accelerator) -> Option<String> {
    let reason = |name: &accelerator::Name| host.quarantine.get(&name.to_string());
    let mut others = device.parent.iter().chain(&device.same_as);
    let own = device.recorded_names().find_map(|name| reason(&name)).cloned();
    own.or_else(|| others.find_map(|name| Some(format!("{} (on {name})", reason(name)?))))
}

/// Counters start again at each boot, so the same words after one are a new fault.
fn fault(boot: Uuid, health: &Health) -> String {
    format!("{boot} {health}")
}

/// A fatal fault stays in the counters and the log after the device is reset, so lifting its quarantine forgives it.
pub(super) fn unforgiven(host: &Host, boot: Uuid, device: &Accelerator, health: Health) -> Health {
    let (fault, mut names) = (fault(boot, &health), [device.name()].into_iter().chain(device.same_as.iter().cloned()));
    if names.any(|name| host.forgiven.get(&name.to_string()) == Some(&fault)) { Health::Healthy } else { health }
}

/// Quarantines the cards that have a new fatal fault, and tells whether `host` has changed.
pub(super) fn note_faults<'a>(
    host: &mut Host,
    boot: Uuid,
    inventory: &Inventory,
    found: impl IntoIterator<Item = (&'a Accelerator, &'a Health)>,
) -> bool {
    let mut changed = false;
    for (device, health) in found.into_iter().filter(|(device, _)| device.same_as.is_empty()) {
        if *health == Health::Healthy {
            // The fault has passed. If it comes back in the same words, it is a new one.
            changed |= host.forgiven.remove(&device.name().to_string()).is_some();
        } else if let Health::Fatal(reason) = unforgiven(host, boot, device, health.clone())
            && let Entry::Vacant(vacant) = host.quarantine.entry(inventory.whole_of(device).to_string())
        {
            vacant.insert(reason);
            changed = true;
        }
    }
    changed
}

impl Manager {
    /// Keeps the named accelerators from being claimed until [`lift_quarantine`](Self::lift_quarantine). Claims stay.
    pub fn quarantine(&self, name: &accelerator::Name, reason: &str) -> Result<Vec<Condition>> {
        if reason.len() > MAX_REASON {
            return Err(crate::ParseError::too_long("the reason", MAX_REASON).into());
        }
        let inventory = discover(&self.config)?;
        let devices = hardware(&inventory, &inventory.resolve(name).lift()?.accelerators);
        let names = devices.iter().map(|device| device.name()).chain(whole_cards(&inventory, &devices));
        let standing = self.change_host(|host, _| {
            host.quarantine.extend(names.map(|name| (name.to_string(), reason.to_owned())));
            Ok(())
        })?;
        Ok(devices.iter().map(|device| standing.condition(&inventory, device, inventory.health(device))).collect())
    }

    /// Lets the named accelerators and their slices be claimed again. The faults that they show now no longer count.
    ///
    /// A slice of a quarantined card stays quarantined, as its [`Condition`] says.
    pub fn lift_quarantine(&self, name: &accelerator::Name) -> Result<Vec<Condition>> {
        let inventory = discover(&self.config)?;
        // A device that has vanished is known only by the name that it was quarantined under.
        let found = inventory.resolve(name).map(|found| hardware(&inventory, &found.accelerators));
        let named: Vec<_> = found.iter().flatten().map(|device| device.name()).collect();
        let is_meant =
            |device: &&Accelerator| named.contains(&device.name()) || named.contains(&inventory.whole_of(device));
        let meant: Vec<_> = inventory.accelerators().iter().filter(is_meant).collect();
        let meant = hardware(&inventory, &meant);
        let checked: Vec<_> = meant.iter().map(|&device| (device, inventory.health(device))).collect();
        let standing = self.change_host(|host, boot| {
            if host.quarantine.remove(&name.to_string()).is_none() {
                found.lift()?;
            }
            for name in meant.iter().flat_map(|device| device.recorded_names()).chain(whole_cards(&inventory, &meant)) {
                host.quarantine.remove(&name.to_string());
            }
            for (device, health) in &checked {
                let name = device.name().to_string();
                match health {
                    Health::Fatal(_) | Health::Unhealthy(_) => host.forgiven.insert(name, fault(boot, health)),
                    _ => host.forgiven.remove(&name),
                };
            }
            Ok(())
        })?;
        Ok(checked.into_iter().map(|(device, health)| standing.condition(&inventory, device, health)).collect())
    }

    pub(super) fn change_host(&self, change: impl FnOnce(&mut Host, Uuid) -> Result<()>) -> Result<Standing> {
        let mut transaction = self.changing()?;
        let mut standing = Standing::read(&mut transaction)?;
        change(&mut standing.host, standing.boot)?;
        transaction.commit(&[], Some(standing.host.clone())).map(|()| standing)
    }
}

/// The cards of which every part is among `devices`. A card's quarantine outlasts any change to its partitions.
fn whole_cards(inventory: &Inventory, devices: &[&Accelerator]) -> BTreeSet<accelerator::Name> {
    let mut cards: BTreeSet<_> = devices.iter().map(|device| inventory.whole_of(device)).collect();
    let is_left_out =
        |part: &&Accelerator| part.same_as.is_empty() && devices.iter().all(|it| it.name() != part.name());
    for part in inventory.accelerators().iter().filter(is_left_out) {
        cards.remove(&inventory.whole_of(part));
    }
    cards
}
