//! Checks accelerators for faults, and keeps them from being claimed or lets them be again.

use std::collections::BTreeSet;

use cgdev_state::{HostState, ParseError};
use uuid::Uuid;

use super::faults::{forgive, note_faults};
use super::snapshot::{Condition, Snapshot};
use crate::accelerator::{Accelerator, AcceleratorName, HealthReport, Inventory, Origin};
use crate::error::{Lift, Result};
use crate::store::{Batch, Writer};

/// The longest reason for a quarantine, in bytes.
const MAX_REASON: usize = 1024;

type Checked<'a> = Vec<(&'a Accelerator, HealthReport)>;

pub(crate) fn health(writer: &Writer, inventory: &Inventory, names: &[AcceleratorName]) -> Result<Vec<Condition>> {
    let checked = check_hardware(inventory, &inventory.select(names).lift()?);
    let note = |host: &mut HostState, boot| note_faults(host, boot, inventory, checked.iter().map(|it| (it.0, &it.1)));
    let mut snapshot = Snapshot::read(&writer.store.read()?)?;
    let before = snapshot.host.clone();
    note(&mut snapshot.host, snapshot.boot);
    if snapshot.host != before {
        change_host(writer, |host, boot| {
            note(host, boot);
            Ok(())
        })?;
    }
    let missing = if names.is_empty() { snapshot.missing(inventory) } else { Vec::new() };
    Ok([conditions(&snapshot, inventory, &checked), missing].concat())
}

pub(crate) fn quarantine(writer: &Writer, name: &AcceleratorName, reason: &str) -> Result<Vec<Condition>> {
    if reason.len() > MAX_REASON {
        return Err(ParseError::too_long("the reason", MAX_REASON).into());
    }
    let resolver = writer.resolver();
    let inventory = resolver.inventory_to_ask()?;
    let devices = hardware(inventory, &inventory.resolve_typed(name).lift()?.accelerators);
    let snapshot = change_host(writer, |host, _| {
        host.quarantine.extend(names_to_quarantine(inventory, &devices).map(|name| (name, reason.to_owned())));
        Ok(())
    })?;
    Ok(conditions(&snapshot, inventory, &check_hardware(inventory, &devices)))
}

/// Quarantines the devices, and gives them with their slices. An earlier reason stays.
pub(super) fn quarantine_for_drain<'a>(
    writer: &Writer,
    inventory: &'a Inventory,
    devices: &[&'a Accelerator],
) -> Result<Vec<&'a Accelerator>> {
    let named = hardware(inventory, devices);
    change_host(writer, |host, _| {
        for name in names_to_quarantine(inventory, &named) {
            host.quarantine.entry(name).or_insert_with(|| "taken out of service by drain".to_owned());
        }
        Ok(())
    })?;
    let is_part = |part: &&Accelerator| named.iter().any(|device| part.parent.as_ref() == Some(&device.name()));
    let parts = inventory.accelerators().iter().filter(is_part);
    Ok(hardware(inventory, &named.iter().copied().chain(parts).collect::<Vec<_>>()))
}

fn names_to_quarantine(inventory: &Inventory, devices: &[&Accelerator]) -> impl Iterator<Item = String> {
    devices.iter().map(|device| device.name()).chain(whole_cards(inventory, devices)).map(|name| name.to_string())
}

pub(crate) fn lift_quarantine(writer: &Writer, name: &AcceleratorName) -> Result<Vec<Condition>> {
    let resolver = writer.resolver();
    let inventory = resolver.inventory_to_ask()?;
    // A device that has vanished is known only by the name that it was quarantined under.
    let (name, origin) = &quarantined_as(writer.store.read()?.files().host(), inventory, name);
    let found = if *origin == Origin::Stored { inventory.resolve(name) } else { inventory.resolve_typed(name) };
    let found = found.map(|found| hardware(inventory, &found.accelerators));
    let named: Vec<_> = found.iter().flatten().map(|device| device.name()).collect();
    let is_meant =
        |device: &&Accelerator| named.contains(&device.name()) || named.contains(&inventory.whole_of(device));
    let meant = hardware(inventory, &inventory.accelerators().iter().filter(is_meant).collect::<Vec<_>>());
    let checked = check_hardware(inventory, &meant);
    let snapshot = change_host(writer, |host, boot| {
        if host.quarantine.remove(&name.to_string()).is_none() {
            found.clone().lift()?;
        }
        for name in meant.iter().flat_map(|device| device.recorded_names()).chain(whole_cards(inventory, &meant)) {
            host.quarantine.remove(&name.to_string());
        }
        checked.iter().for_each(|(device, report)| forgive(host, boot, device, report));
        Ok(())
    })?;
    Ok(conditions(&snapshot, inventory, &checked))
}

/// The quarantined name that `name` is, or is the only prefix of while it means no device. Otherwise `name`, as typed.
fn quarantined_as(host: &HostState, inventory: &Inventory, name: &AcceleratorName) -> (AcceleratorName, Origin) {
    if host.quarantine.contains_key(&name.to_string()) {
        return (name.clone(), Origin::Stored);
    }
    let stored = host.quarantine.keys().filter_map(|stored| stored.parse().ok());
    match &stored.filter(|stored| name.abbreviates(stored)).collect::<Vec<_>>()[..] {
        [only] if inventory.resolve_typed(name).is_err_and(|it| it.is_absent()) => (only.clone(), Origin::Stored),
        _ => (name.clone(), Origin::Typed),
    }
}

fn change_host(writer: &Writer, change: impl Fn(&mut HostState, Uuid) -> Result<()>) -> Result<Snapshot> {
    writer.update(|tx| {
        let mut snapshot = Snapshot::read(tx)?;
        change(&mut snapshot.host, tx.boot)?;
        tx.commit(&Batch { host: Some(snapshot.host.clone()), ..Batch::default() }).map(|()| snapshot)
    })
}

fn conditions(snapshot: &Snapshot, inventory: &Inventory, checked: &Checked<'_>) -> Vec<Condition> {
    snapshot.conditions(inventory, checked.iter().map(|(device, report)| (*device, report)))
}

fn check_hardware<'a>(inventory: &'a Inventory, devices: &[&'a Accelerator]) -> Checked<'a> {
    hardware(inventory, devices).into_iter().map(|device| (device, inventory.health(device))).collect()
}

/// The devices behind any CDI or generic names among `devices`, so that no other name gets round a quarantine.
fn hardware<'a>(inventory: &'a Inventory, devices: &[&'a Accelerator]) -> Vec<&'a Accelerator> {
    let mut seen = BTreeSet::new();
    devices.iter().flat_map(|device| inventory.hardware(device)).filter(|device| seen.insert(device.name())).collect()
}

/// The cards of which every part is among `devices`. A card's quarantine outlasts any change to its partitions.
fn whole_cards(inventory: &Inventory, devices: &[&Accelerator]) -> BTreeSet<AcceleratorName> {
    let mut cards: BTreeSet<_> = devices.iter().map(|device| inventory.whole_of(device)).collect();
    let is_left_out =
        |part: &&Accelerator| part.same_as.is_empty() && devices.iter().all(|it| it.name() != part.name());
    for part in inventory.accelerators().iter().filter(is_left_out) {
        cards.remove(&inventory.whole_of(part));
    }
    cards
}
