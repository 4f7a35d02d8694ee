//! How accelerators stand: their health, their quarantine and their claims.

use std::collections::BTreeSet;

use cgdev_state::Host;
use serde::Serialize;
use uuid::Uuid;

use super::quarantine::{quarantine_of, unforgiven};
use crate::accelerator::{self, Accelerator, Health, Holding, Inventory};
use crate::ledger::Transaction;
use crate::{Claim, Result};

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

/// What the store says of accelerators, copied out so that drivers are asked without the lock.
pub(super) struct Standing {
    pub(super) host: Host,
    pub(super) boot: Uuid,
    claims: Vec<(Claim, Vec<Holding>)>,
}

impl Standing {
    pub(super) fn read(transaction: &mut Transaction<'_>) -> Result<Self> {
        transaction.check_sound()?;
        let mut claims = Vec::new();
        for (_, entry) in transaction.pruned_claimants()? {
            for claim in &entry.claims {
                let held = claim.held.iter().map(Holding::from_stored);
                claims.push((Claim::of(claim, &entry.path), held.collect::<Result<_>>()?));
            }
        }
        Ok(Self { host: transaction.store().host().clone(), boot: transaction.boot(), claims })
    }

    pub(super) fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.claims.iter().map(|claim| &claim.0)
    }

    pub(super) fn claims_on(&self, inventory: &Inventory, device: &Accelerator) -> Vec<Claim> {
        let on_it = self.claims.iter().filter(|(_, held)| held.iter().any(|it| inventory.excludes(it, device)));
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
    pub(super) fn missing(&self, inventory: &Inventory) -> Vec<Condition> {
        let holdings = self.claims.iter().flat_map(|claim| &claim.1);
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
