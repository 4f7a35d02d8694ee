//! Chooses accelerators for a cgroup from what is known under the lock.

use std::cell::RefCell;

use cgdev_state::{Entry, Host};
use rustc_hash::FxHashMap;

use super::quarantine::{quarantine_of, unforgiven};
use crate::accelerator::{self, Accelerator, Allocation, DeviceNode, Health, Inventory, Request};
use crate::cgroup::Cgroup;
use crate::decision::requests_within;
use crate::error::Lift;
use crate::filters::InForce;
use crate::ledger::Transaction;
use crate::{Access, Reason, Result, Verdict};

/// What had to be asked of a device outside the lock, since a vendor's library or `/proc` may stall.
pub(super) struct Examination<'a> {
    pub(super) device: &'a Accelerator,
    pub(super) health: Health,
    /// The former claimants that were looked into.
    pub(super) former: Vec<u64>,
    pub(super) busy: Option<String>,
}

pub(super) type Examinations<'a> = FxHashMap<accelerator::Name, Examination<'a>>;

/// Tells the allocator which devices this cgroup cannot have, from what is known under the lock.
pub(super) struct Picker<'a> {
    transaction: &'a Transaction<'a>,
    cgroup: &'a Cgroup,
    entry: &'a Entry,
    host: &'a Host,
    examined: &'a Examinations<'a>,
    unexamined: RefCell<FxHashMap<accelerator::Name, Vec<u64>>>,
}

impl<'a> Picker<'a> {
    pub(super) fn new(
        transaction: &'a Transaction<'a>,
        cgroup: &'a Cgroup,
        entry: &'a Entry,
        host: &'a Host,
        examined: &'a Examinations<'a>,
    ) -> Self {
        Self { transaction, cgroup, entry, host, examined, unexamined: RefCell::default() }
    }

    pub(super) fn pick<'i>(
        &self,
        inventory: &'i Inventory,
        requests: &[Request],
        claimants: &[(u64, Entry)],
    ) -> Result<Allocation<'i>> {
        let held = super::claimants::holdings(claimants, |_| true)?;
        let (_, filters) = self.transaction.others_on(self.cgroup.id, &self.cgroup.path)?;
        let updating = super::firmware::under_way(self.transaction.ledger.folder())?;
        let unavailable = |device: &Accelerator| {
            let name = device.name();
            if let Some(reason) = quarantine_of(self.host, device) {
                return Some(format!("quarantined: {reason}"));
            }
            if updating.contains(&name.to_string()) {
                return Some("having its firmware updated".to_owned());
            }
            self.blocker(device, &filters).or_else(|| self.fault(device, name))
        };
        inventory.allocate(requests, &held, &unavailable).lift()
    }

    fn blocker(&self, device: &Accelerator, filters: &[InForce]) -> Option<String> {
        device.granted_nodes().find_map(|DeviceNode { node, access, .. }| {
            let open = *access - Access::MKNOD;
            let mut denies = open.iter().map(|bit| self.entry.rules.explain(*node, bit));
            if let Some(reason) =
                denies.find(|reason| matches!(reason, Reason::Edit { .. }) && reason.verdict() == Verdict::Deny)
            {
                return Some(format!("denied by {reason}"));
            }
            let requests = requests_within(open);
            let (filter, (_, request)) =
                filters.iter().find_map(|it| Some((it, it.refusal((*node).into(), &requests)?)))?;
            let decision = filter.decide(*node, request, self.transaction.rules_behind(filter).ok().flatten().as_ref());
            if decision.reason == Some(Reason::Fence) {
                return Some(format!("{decision}; claim on a parent or on its children, not on both"));
            }
            Some(format!("{decision}{}", decision.hint().map(|hint| format!("; {hint}")).unwrap_or_default()))
        })
    }

    fn fault(&self, device: &Accelerator, name: accelerator::Name) -> Option<String> {
        let had =
            |released: &&cgdev_state::Released| device.nodes.iter().any(|node| released.nodes.contains(&node.node));
        let former = self.host.released.iter().filter(|released| released.boot == self.transaction.boot()).filter(had);
        let former: Vec<_> = former.map(|released| released.cgroup).filter(|&id| id != self.cgroup.id).collect();
        let Some(examination) = self.examined.get(&name).filter(|examination| examination.former == former) else {
            self.unexamined.borrow_mut().insert(name, former);
            return None;
        };
        let health = unforgiven(self.host, self.transaction.boot(), device, examination.health.clone());
        // The devices behind a CDI or generic name answer for their own health.
        examination
            .busy
            .clone()
            .or_else(|| (device.same_as.is_empty() && !health.is_usable()).then(|| health.to_string()))
    }

    /// The picked devices, and the hardware behind their names, that were only assumed to be fit.
    pub(super) fn unexamined_among<'i>(
        &self,
        allocation: &Allocation<'i>,
        inventory: &'i Inventory,
    ) -> Vec<(&'i Accelerator, Vec<u64>)> {
        let behind =
            allocation.accelerators.iter().flat_map(|device| &device.same_as).filter_map(|name| inventory.get(name));
        let mut unexamined = self.unexamined.borrow_mut();
        let picked = allocation.accelerators.iter().copied().chain(behind);
        picked.filter_map(|device| Some((device, unexamined.remove(&device.name())?))).collect()
    }
}
