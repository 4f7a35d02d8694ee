//! Faults, and the quarantine that keeps a device from being claimed.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;

use cgdev_state::Host;
use serde::Serialize;
use uuid::Uuid;

use super::Manager;
use super::accelerators::chosen;
use crate::accelerator::{self, Accelerator, Health, Held, Holding, Inventory};
use crate::claim::holding;
use crate::error::Lift;
use crate::ledger::Transaction;
use crate::names::discover;
use crate::{Claim, Error, Result};

/// The longest reason for a quarantine, in bytes.
const MAX_REASON: usize = 1024;

/// How one accelerator stands.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Condition {
    /// Its stable name.
    pub name: accelerator::Name,
    /// Its index among its kind, if it is there and has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<u32>,
    /// What its checks say, less a fault whose quarantine an operator has lifted.
    pub health: Health,
    /// Why it, or the card that it is part of, is quarantined.
    pub quarantine: Option<String>,
    /// The claims on it, on its parent or on a slice of it.
    pub claims: Vec<Claim>,
}

impl Condition {
    /// Whether it is fit to be claimed.
    pub fn is_usable(&self) -> bool {
        self.health.is_usable() && self.quarantine.is_none()
    }
}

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

/// What the store says of accelerators, copied out so that drivers are asked without the lock.
pub(super) struct Standing {
    host: Host,
    boot: Uuid,
    claims: Vec<(Claim, Vec<Held>)>,
}

impl Standing {
    pub(super) fn read(transaction: &mut Transaction<'_>) -> Result<Self> {
        transaction.check_sound()?;
        let mut claims = Vec::new();
        for (_, entry) in transaction.claimants()? {
            for claim in &entry.claims {
                let held = claim.held.iter().map(|held| Ok(Held { holding: holding(held)?, holder: String::new() }));
                claims.push((Claim::of(claim, &entry.path), held.collect::<Result<_>>()?));
            }
        }
        Ok(Self { host: transaction.store().host().clone(), boot: transaction.boot(), claims })
    }

    pub(super) fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.claims.iter().map(|claim| &claim.0)
    }

    pub(super) fn claims_on(&self, inventory: &Inventory, device: &Accelerator) -> Vec<Claim> {
        let on_it = self.claims.iter().filter(|(_, held)| !inventory.holders(device, held).is_empty());
        on_it.map(|claim| claim.0.clone()).collect()
    }

    pub(super) fn condition(&self, inventory: &Inventory, device: &Accelerator, health: Health) -> Condition {
        Condition {
            name: device.name(),
            index: device.index,
            health: unforgiven(&self.host, self.boot, device, health),
            quarantine: quarantine_of(&self.host, device),
            claims: self.claims_on(inventory, device),
        }
    }

    /// The devices that are claimed or quarantined, and that discovery no longer finds.
    fn missing(&self, inventory: &Inventory) -> Vec<Condition> {
        let holdings: Vec<_> =
            self.claims.iter().flat_map(|claim| &claim.1).map(|held| &held.holding).collect::<Vec<&Holding>>();
        let quarantined = self
            .host
            .quarantine
            .keys()
            .filter_map(|name| name.parse().ok())
            .filter(|name| inventory.held_as(name).is_empty());
        let names: BTreeSet<_> = inventory.allocation_of(holdings).missing.into_iter().chain(quarantined).collect();
        let condition = |name: accelerator::Name| {
            let text = name.to_string();
            let claims = self.claims().filter(|claim| claim.devices.contains(&text)).cloned().collect();
            Condition {
                index: None,
                health: match inventory.is_withdrawn(&name) {
                    true => Health::Unknown("it is no longer declared".to_owned()),
                    false => inventory.health_of(&name),
                },
                quarantine: self.host.quarantine.get(&text).cloned(),
                claims,
                name,
            }
        };
        names.into_iter().map(condition).collect()
    }
}

impl Manager {
    /// Checks the named accelerators, or all and any that have vanished, and quarantines those with a fatal fault.
    pub fn health(&self, names: &[accelerator::Name]) -> Result<Vec<Condition>> {
        let inventory = discover(&self.config)?;
        let chosen = chosen(&inventory, names)?;
        let checked: Vec<_> = hardware(&inventory, &chosen).into_iter().map(|it| (it, inventory.health(it))).collect();
        let note = |host: &mut Host, boot| note_faults(host, boot, &inventory, checked.iter().map(|it| (it.0, &it.1)));
        let mut standing = Standing::read(&mut self.reading()?)?;
        if note(&mut standing.host, standing.boot) {
            self.change_host(|host, boot| Ok(note(host, boot)))?;
        }
        let present = checked.into_iter().map(|(device, health)| standing.condition(&inventory, device, health));
        Ok(present.chain(if names.is_empty() { standing.missing(&inventory) } else { Vec::new() }).collect())
    }

    /// Keeps the named accelerators from being claimed until [`lift_quarantine`](Self::lift_quarantine). Claims stay.
    pub fn quarantine(&self, name: &accelerator::Name, reason: &str) -> Result<Vec<Condition>> {
        if reason.len() > MAX_REASON {
            return Err(crate::ParseError::TooLong { what: "the reason", limit: MAX_REASON }.into());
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

    fn change_host<T>(&self, change: impl FnOnce(&mut Host, Uuid) -> Result<T, Error>) -> Result<Standing> {
        let mut transaction = self.changing()?;
        let mut standing = Standing::read(&mut transaction)?;
        change(&mut standing.host, standing.boot)?;
        transaction.commit(&[], Some(standing.host.clone())).map(|()| standing)
    }
}

/// The devices behind any CDI or generic names among `devices`, so that no other name gets round a quarantine.
fn hardware<'a>(inventory: &'a Inventory, devices: &[&'a Accelerator]) -> Vec<&'a Accelerator> {
    let mut seen = BTreeSet::new();
    devices.iter().flat_map(|device| inventory.hardware(device)).filter(|device| seen.insert(device.name())).collect()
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
