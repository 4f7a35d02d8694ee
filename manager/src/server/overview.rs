//! What `status` shows: who has each accelerator, who waits, and who computes without a claim.

use std::collections::BTreeMap;
use std::time::SystemTime;

use cgdev_state::{CgroupPath, Entry, Owner, StoredClaim};
use serde::Serialize;

use super::names::UserNames;
use super::order::Recorded;
use super::processes::{is_within, keeping_busy};
use crate::accelerator::{AcceleratorName, Gap, Health, HoldingIndex, Stats};
use crate::claim::{Condition, Snapshot};
use crate::error::{Holder, Result, container_of, in_rfc3339};
use crate::inspect::{Partial, rfc3339, warn_if_guarded};
use crate::store::Writer;

/// The answer of [`Manager::overview`](crate::Manager::overview).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[doc(alias = "status")]
pub struct Overview {
    /// Each accelerator once, whatever other names it has, and then those that are claimed or quarantined and have gone.
    pub devices: Vec<DeviceUse>,
    /// The requests that wait, in order.
    pub queue: Vec<Waiter>,
    /// What discovery could not look at.
    pub gaps: Vec<Gap>,
}

/// One accelerator, and what is being done with it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceUse {
    /// Its stable name.
    pub name: AcceleratorName,
    /// As [`Condition::short_id`].
    pub short_id: String,
    /// Its index among its kind.
    pub index: Option<u32>,
    /// A slice's profile, or else the product's name.
    pub model: Option<String>,
    /// A slice's card.
    pub parent: Option<AcceleratorName>,
    /// Whether it is split into slices. Only those then have claims and processes.
    pub partitioned: bool,
    /// Its readings, each absent where it is unknown.
    #[serde(flatten)]
    pub stats: Stats,
    /// What its checks say.
    pub health: Health,
    /// Why it is quarantined.
    pub quarantine: Option<String>,
    /// The claims that hold it.
    pub claims: Vec<ClaimUse>,
    /// A former claimant's process that still has it, so that nobody else can claim it.
    pub kept_by: Option<Process>,
    /// The processes that use it outside those claims.
    pub unclaimed: Vec<Process>,
}

/// A claim on one accelerator.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ClaimUse {
    /// Its id.
    pub id: String,
    /// The user whose job or reservation it is, or else root.
    pub uid: u32,
    /// That user's name, or else the id.
    pub user: String,
    /// Who asked for it.
    pub claimant: Owner,
    /// The name of the container that it is for.
    pub container: Option<String>,
    /// The cgroup that holds it, unless it is a reservation.
    pub cgroup: Option<CgroupPath>,
    /// What it is for. A job's is its program's name, unless its user gave another.
    pub note: String,
    /// When it began, unless an older cgdev made it.
    #[serde(serialize_with = "in_rfc3339")]
    pub start: Option<SystemTime>,
    /// When it ends, if it has a time limit.
    #[serde(serialize_with = "in_rfc3339")]
    pub end: Option<SystemTime>,
    /// Its processes that use this accelerator.
    pub processes: Vec<Process>,
}

/// As much of a process as any user may be told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// Its real user id, if that could be read.
    pub uid: Option<u32>,
    /// That user's name, or else the id.
    pub user: Option<String>,
    /// The name that it gave itself, with no arguments.
    pub program: String,
}

/// A request in the queue.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Waiter {
    /// Its place, from 1.
    pub position: usize,
    /// Who asks.
    pub uid: u32,
    /// That user's name, or else the id.
    pub user: String,
    /// What it asks for.
    pub requests: Vec<String>,
    /// What that is for.
    pub note: String,
    /// When it began to wait.
    #[serde(serialize_with = "rfc3339")]
    pub since: SystemTime,
    /// Whether its process is stopped, so that later requests pass it.
    pub stopped: bool,
}

pub(crate) fn overview(writer: &Writer) -> Result<Partial<Overview>> {
    let (resolver, store, names) = (writer.resolver(), &writer.store, UserNames::default());
    let inventory = resolver.inventory_to_ask()?;
    warn_if_guarded(store, inventory);
    let (snapshot, damage) = Snapshot::readable(&store.read()?)?;
    let held = snapshot.claimants.iter().flat_map(|(_, entry)| entry.holdings().map(move |it| (entry, it.0, it.1)));
    let held = Vec::from_iter(held);
    let index = HoldingIndex::new(inventory, held.iter().map(|it| it.2));

    let listed = Vec::from_iter(inventory.accelerators().iter().filter(|it| it.same_as.is_empty()));
    let conditions = snapshot.conditions(inventory, listed.iter().map(|&device| (device, inventory.health(device))));
    let whole = Vec::from_iter(listed.iter().copied().filter(|it| !it.partitioned));
    let mut users = inventory.users(&whole)?.into_iter();
    let mut devices = Vec::new();
    for (device, condition) in listed.into_iter().zip(conditions) {
        let (mut claims, mut using, mut keeper) = (BTreeMap::new(), Vec::new(), None);
        if !device.partitioned {
            claims.extend(index.excluding(device).into_iter().map(|at| (&held[at].1.id, (held[at].0, held[at].1))));
            using = users.next().unwrap_or_default();
            if claims.is_empty() {
                keeper = keeping_busy(inventory, &store.hierarchy, &snapshot, device, &using)?;
            }
        }
        devices.push(DeviceUse {
            model: device.profile.clone().or_else(|| device.model.clone()),
            parent: device.parent.clone(),
            partitioned: device.partitioned,
            stats: inventory.stats(device).unwrap_or_default(),
            kept_by: keeper.map(|it| process(&it, &names)),
            ..device_use(condition, claims.into_values(), using, &names)
        });
    }
    for condition in snapshot.missing(inventory) {
        let name = condition.name.to_string();
        let claims = held.iter().filter(|it| it.2.name == name).map(|it| (it.0, it.1));
        devices.push(device_use(condition, claims, Vec::new(), &names));
    }
    let queue = Recorded::all(store, false).into_iter().zip(1..).map(|(it, position)| {
        let stopped = it.process().is_some_and(|process| process.is_stopped);
        Waiter { position, uid: it.uid, user: it.user, requests: it.requests, note: it.note, since: it.since, stopped }
    });
    Ok(Partial::new(Overview { devices, queue: queue.collect(), gaps: inventory.gaps().to_vec() }, store, damage))
}

/// Shares the processes that are `using` a device out among its claims.
fn device_use<'a>(
    Condition { name, short_id, index, health, quarantine, .. }: Condition,
    claims: impl Iterator<Item = (&'a Entry, &'a StoredClaim)>,
    mut using: Vec<Holder>,
    names: &UserNames,
) -> DeviceUse {
    using.sort_by_key(|it| it.pid);
    using.dedup_by_key(|it| it.pid);
    let of_claim = |(entry, claim): (&Entry, &StoredClaim)| ClaimUse {
        id: claim.id.to_string(),
        uid: claim.user.unwrap_or_default(),
        user: names.of(claim.user.unwrap_or_default()),
        claimant: claim.claimant.clone(),
        container: container_of(&claim.claimant).map(str::to_owned),
        cgroup: entry.user().is_none().then(|| entry.path.clone()),
        note: claim.note.clone(),
        start: claim.start,
        end: claim.end,
        processes: using.extract_if(.., |it| is_within(it, entry)).map(|it| process(&it, names)).collect(),
    };
    let claims = claims.map(of_claim).collect();
    let unclaimed = using.iter().map(|it| process(it, names)).collect();
    let (model, parent, partitioned, stats, kept_by) = Default::default();
    DeviceUse {
        name,
        short_id,
        index,
        model,
        parent,
        partitioned,
        stats,
        health,
        quarantine,
        claims,
        kept_by,
        unclaimed,
    }
}

fn process(holder: &Holder, names: &UserNames) -> Process {
    Process {
        pid: holder.pid,
        uid: holder.uid,
        user: holder.uid.map(|uid| names.of(uid)),
        program: holder.comm.clone(),
    }
}
