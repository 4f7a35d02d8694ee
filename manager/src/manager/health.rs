//! Faults, and the quarantine that keeps a device from being claimed.

use cgdev_state::Host;
use serde::Serialize;
use uuid::Uuid;

use super::Manager;
use super::accelerators::chosen;
use crate::accelerator::{self, Accelerator, Health, Held, Holding, Inventory};
use crate::claim::holding;
use crate::error::Lift;
use crate::ledger::Session;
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

pub(super) fn quarantine_of<'a>(host: &'a Host, device: &Accelerator) -> Option<&'a String> {
    let names = [device.name()].into_iter().chain(device.parent.clone()).chain(device.same_as.iter().cloned());
    names.into_iter().find_map(|name| host.quarantine.get(&name.to_string()))
}

/// Counters start again at each boot, so the same words after one are a new fault.
fn fault(boot: Uuid, health: &Health) -> String {
    format!("{boot} {health}")
}

/// A fatal fault stays in the counters and the log after the device is reset, so lifting its quarantine forgives it.
pub(super) fn unforgiven(host: &Host, boot: Uuid, name: &accelerator::Name, health: Health) -> Health {
    if host.forgiven.get(&name.to_string()) == Some(&fault(boot, &health)) { Health::Healthy } else { health }
}

/// Quarantines a device for a new fatal fault, and tells whether it did.
pub(super) fn quarantining(host: &mut Host, boot: Uuid, name: &accelerator::Name, health: &Health) -> bool {
    let Health::Fatal(reason) = unforgiven(host, boot, name, health.clone()) else { return false };
    !host.quarantine.contains_key(&name.to_string()) && host.quarantine.insert(name.to_string(), reason).is_none()
}

/// What the store says of accelerators, copied out so that drivers are asked without the lock.
pub(super) struct Standing {
    host: Host,
    boot: Uuid,
    claims: Vec<(Claim, Vec<Held>)>,
}

impl Standing {
    pub(super) fn read(session: &mut Session<'_>) -> Result<Self> {
        session.check_sound()?;
        let mut claims = Vec::new();
        for (_, entry) in session.claimants()? {
            for claim in &entry.claims {
                let held = claim.held.iter().map(|held| Ok(Held { holding: holding(held)?, holder: String::new() }));
                claims.push((Claim::of(claim, &entry.path), held.collect::<Result<_>>()?));
            }
        }
        Ok(Self { host: session.store().host().clone(), boot: session.boot(), claims })
    }

    pub(super) fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.claims.iter().map(|claim| &claim.0)
    }

    pub(super) fn claims_on(&self, inventory: &Inventory, device: &Accelerator) -> Vec<Claim> {
        let on_it = self.claims.iter().filter(|(_, held)| !inventory.holders(device, held).is_empty());
        on_it.map(|claim| claim.0.clone()).collect()
    }

    pub(super) fn condition(&self, inventory: &Inventory, device: &Accelerator, health: Health) -> Condition {
        let (name, quarantine) = (device.name(), quarantine_of(&self.host, device).cloned());
        let health = unforgiven(&self.host, self.boot, &name, health);
        Condition { name, health, quarantine, claims: self.claims_on(inventory, device) }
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
            .filter(|name| inventory.get(name).is_none());
        let names: std::collections::BTreeSet<_> =
            inventory.allocation_of(holdings).missing.into_iter().chain(quarantined).collect();
        let condition = |name: accelerator::Name| {
            let text = name.to_string();
            let claims = self.claims().filter(|claim| claim.devices.contains(&text)).cloned().collect();
            Condition {
                health: inventory.health_of(&name),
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
        let checked: Vec<_> =
            chosen(&inventory, names)?.into_iter().map(|device| (device, inventory.health(device))).collect();
        let mut standing = Standing::read(&mut self.reading()?)?;
        let quarantine = |host: &mut Host, boot| {
            checked.iter().filter(|(device, health)| quarantining(host, boot, &device.name(), health)).count()
        };
        if quarantine(&mut standing.host, standing.boot) > 0 {
            self.change_host(|host, boot| Ok(quarantine(host, boot)))?;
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
        let standing = self.change_host(|host, _| {
            host.quarantine.extend(devices.iter().map(|device| (device.name().to_string(), reason.to_owned())));
            Ok(())
        })?;
        Ok(devices.iter().map(|device| standing.condition(&inventory, device, inventory.health(device))).collect())
    }

    /// Lets the named accelerators and their slices be claimed again. The faults that they show now no longer count.
    pub fn lift_quarantine(&self, name: &accelerator::Name) -> Result<Vec<Condition>> {
        let inventory = discover(&self.config)?;
        // A device that has vanished is known only by the name that it was quarantined under.
        let found = inventory.resolve(name).map(|found| hardware(&inventory, &found.accelerators));
        let named = found.clone().unwrap_or_default();
        let is_meant = |device: &&Accelerator| {
            named.iter().any(|it| it.name() == device.name() || Some(it.name()) == device.parent)
        };
        let checked: Vec<_> =
            inventory.accelerators().iter().filter(is_meant).map(|device| (device, inventory.health(device))).collect();
        let standing = self.change_host(|host, boot| {
            if host.quarantine.remove(&name.to_string()).is_none() {
                found.lift()?;
            }
            for (device, health) in &checked {
                let name = device.name().to_string();
                host.quarantine.remove(&name);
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
        let mut session = self.changing()?;
        let mut standing = Standing::read(&mut session)?;
        change(&mut standing.host, standing.boot)?;
        session.commit(&[], Some(standing.host.clone())).map(|()| standing)
    }
}

/// The devices behind any CDI or generic names among `devices`, so that no other name gets round a quarantine.
fn hardware<'a>(inventory: &'a Inventory, devices: &[&'a Accelerator]) -> Vec<&'a Accelerator> {
    let behind = |device: &&'a Accelerator| match &device.same_as[..] {
        [] => vec![*device],
        names => names.iter().filter_map(|name| inventory.get(name)).collect(),
    };
    devices.iter().flat_map(behind).collect()
}
