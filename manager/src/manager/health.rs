//! Checks accelerators for faults.

use std::collections::BTreeSet;

use cgdev_state::Host;

use super::Manager;
use super::accelerators::chosen;
use super::quarantine::note_faults;
use super::standing::{Condition, Standing};
use crate::Result;
use crate::accelerator::{self, Accelerator, Inventory};
use crate::names::discover;

impl Manager {
    /// Checks the named accelerators, or all and any that have vanished, and quarantines those with a fatal fault.
    pub fn health(&self, names: &[accelerator::Name]) -> Result<Vec<Condition>> {
        let inventory = discover(&self.config)?;
        let chosen = chosen(&inventory, names)?;
        let checked: Vec<_> = hardware(&inventory, &chosen).into_iter().map(|it| (it, inventory.health(it))).collect();
        let note = |host: &mut Host, boot| note_faults(host, boot, &inventory, checked.iter().map(|it| (it.0, &it.1)));
        let mut standing = Standing::read(&mut self.reading()?)?;
        if note(&mut standing.host, standing.boot) {
            self.change_host(|host, boot| {
                note(host, boot);
                Ok(())
            })?;
        }
        let present = checked.into_iter().map(|(device, health)| standing.condition(&inventory, device, health));
        Ok(present.chain(if names.is_empty() { standing.missing(&inventory) } else { Vec::new() }).collect())
    }
}

/// The devices behind any CDI or generic names among `devices`, so that no other name gets round a quarantine.
pub(super) fn hardware<'a>(inventory: &'a Inventory, devices: &[&'a Accelerator]) -> Vec<&'a Accelerator> {
    let mut seen = BTreeSet::new();
    devices.iter().flat_map(|device| inventory.hardware(device)).filter(|device| seen.insert(device.name())).collect()
}
