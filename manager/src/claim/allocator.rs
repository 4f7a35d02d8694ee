//! Chooses accelerators for a cgroup, and passes over those that it cannot have.

use std::cell::{OnceCell, RefCell};

use cgdev_state::{Access, CgroupPath, Entry, Holding, Reason, Verdict};
use rustc_hash::{FxHashMap, FxHashSet};

use super::faults::{note_faults, quarantine_of, unforgiven};
use super::firmware::being_updated;
use super::former::Former;
use super::request::ClaimRequest;
use super::sharing::{Others, Users};
use crate::accelerator::{Accelerator, AcceleratorName, HealthReport, Inventory};
use crate::cgroup::Hierarchy;
use crate::error::{DeviceNode, Lift, Result, Warning};
use crate::policy::{Claimed, Draft, Explainer, Reach};
use crate::store::{Batch, Transaction, held_by};

/// What had to be asked of a device outside the lock, since a vendor's library or `/proc` may stall.
struct Examination {
    health: HealthReport,
    /// The former claimants that were looked into.
    former: Vec<Former>,
    busy: Option<String>,
}

#[derive(Default)]
pub(super) struct Allocator {
    reach: Reach,
    examined: FxHashMap<AcceleratorName, Examination>,
    /// The devices that were chosen and have yet to be examined, with their former claimants.
    wanted: Vec<(AcceleratorName, Vec<Former>)>,
    users: Users,
    /// The devices that a count has chosen, and whose users have yet to be asked for.
    unasked: Vec<AcceleratorName>,
    /// Who else has the devices that a count last chose.
    pub(super) warnings: Vec<Warning>,
}

impl Allocator {
    pub(super) fn new(reach: Reach) -> Self {
        Self { reach, ..Self::default() }
    }

    /// Examines the devices that were last chosen. The caller does not hold the lock.
    pub(super) fn examine(&mut self, inventory: &Inventory, hierarchy: &Hierarchy) -> Result<()> {
        for (name, former) in self.wanted.drain(..) {
            let Some(device) = inventory.get(&name) else { continue };
            let busy = former.iter().find_map(|it| it.busy(inventory, hierarchy, device).transpose()).transpose()?;
            let health = inventory.health(device);
            self.examined.insert(name, Examination { health, former, busy });
        }
        let unasked: Vec<_> = self.unasked.drain(..).filter_map(|name| inventory.get(&name)).collect();
        self.users.ask(inventory, &unasked);
        Ok(())
    }

    /// Quarantines the examined devices that have a fatal fault, even if the claim then fails.
    pub(super) fn commit_faults(&self, tx: &mut Transaction<'_>, inventory: &Inventory) -> Result<()> {
        let mut host = tx.files().host().clone();
        let checked = self.examined.iter().filter_map(|(name, it)| Some((inventory.get(name)?, &it.health)));
        note_faults(&mut host, tx.boot, inventory, checked);
        tx.commit(&Batch { host: Some(host), ..Batch::default() })
    }

    /// Whether a device that was last chosen has yet to be examined, so that the choice may not stand.
    pub(super) fn is_provisional(&self) -> bool {
        !self.wanted.is_empty() || !self.unasked.is_empty()
    }

    /// What the claim is to hold.
    pub(super) fn choose(
        &mut self,
        tx: &Transaction<'_>,
        draft: &Draft,
        inventory: &Inventory,
        (id, path): (u64, &CgroupPath),
        entry: &Entry,
        request: &ClaimRequest,
    ) -> Result<Vec<Holding>> {
        let host = draft.host(tx);
        let former = |device: &Accelerator| -> Vec<_> {
            let mut all = Former::all(host, &draft.released, tx.boot, device);
            all.retain(|&it| it != Former::Cgroup(id) && Some(it) != request.user.map(Former::User));
            all
        };
        let examination =
            |device: &Accelerator| self.examined.get(&device.name()).filter(|it| it.former == former(device));
        let (claimed, hint) = (Claimed::drafted(tx, draft), OnceCell::new());
        // The claim itself is what gets past this store's guards.
        let own_guards = tx.guard_programs()?;
        let guards = |program, _: &_| !own_guards.contains(&program);
        let filters =
            if entry.user().is_some() { Vec::new() } else { self.reach.filters(&claimed, id, path, &guards)?.1 };
        let updating = being_updated(tx.store)?;
        let explainer = Explainer { claimed: &claimed, asked: path, filters: &filters, inventory: None };
        let has_denies = entry.rules.edits.values().flatten().any(|rule| rule.verdict() == Verdict::Deny);
        let blocker = |node: &DeviceNode| {
            has_denies.then(|| denying_edit(entry, node)).flatten().or_else(|| refusal(&explainer, node, &hint))
        };
        let unavailable = |device: &Accelerator| {
            let unfit = |Examination { health, busy, .. }: &Examination| {
                // The devices behind a CDI or generic name answer for their own health.
                let health = unforgiven(host, tx.boot, device, health);
                busy.clone().or_else(|| (device.same_as.is_empty() && !health.is_usable()).then(|| health.to_string()))
            };
            let is_updated = || updating.iter().any(|name| *name == device.name().to_string());
            (quarantine_of(host, inventory, device).map(|reason| format!("quarantined: {reason}")))
                .or_else(|| is_updated().then(|| "having its firmware updated".to_owned()))
                .or_else(|| match &request.given {
                    Some(given) => (!device.is_given_by(given)).then(|| "not given to the container".to_owned()),
                    None => device.granted_nodes().find_map(blocker),
                })
                .or_else(|| examination(device).and_then(unfit))
        };
        let (others, candidates) = (OnceCell::new(), RefCell::new(FxHashSet::default()));
        let others = || others.get_or_init(|| Others::new(tx, inventory, &self.users, entry));
        let is_used = |device: &Accelerator| {
            candidates.borrow_mut().insert(device.name());
            others().have(device)
        };
        let held = [&held_by(draft.claimants())[..], &request.kept].concat();
        let allocation = inventory.allocate(&request.requests, &held, &unavailable, &is_used).lift();
        let allocation = allocation.map_err(|error| error.with_hint(hint.get()))?;
        let behind = allocation.accelerators.iter().flat_map(|it| &it.same_as).filter_map(|name| inventory.get(name));
        let unexamined = allocation.accelerators.iter().copied().chain(behind).filter(|it| examination(it).is_none());
        self.wanted = unexamined.map(|device| (device.name(), former(device))).collect();
        let counted = || allocation.accelerators.iter().filter(|it| candidates.borrow().contains(&it.name()));
        self.unasked = counted().filter(|device| !self.users.knows(device)).map(|device| device.name()).collect();
        self.warnings = counted().filter_map(|device| others().warning(device)).collect();
        Ok(allocation.holdings())
    }
}

/// The edit that would keep the cgroup from a node, even with a claim.
fn denying_edit(entry: &Entry, device: &DeviceNode) -> Option<String> {
    let is_denying_edit = |reason: &Reason| matches!(reason, Reason::Edit { .. }) && reason.verdict() == Verdict::Deny;
    let mut reasons = (device.access - Access::MKNOD).iter().map(|bit| entry.rules.explain(device.node, bit));
    reasons.find(is_denying_edit).map(|reason| format!("denied by {reason}"))
}

/// The filter that would do so. The first one leaves its hint.
fn refusal(explainer: &Explainer<'_, '_>, device: &DeviceNode, hint: &OnceCell<String>) -> Option<String> {
    let (node, open) = (device.node, device.access - Access::MKNOD);
    let requests = open.requests_within();
    let (filter, refusal) = explainer.filters.iter().find_map(|it| Some((it, it.refusal(node.into(), &requests)?)))?;
    let decision =
        explainer.decide(filter, refusal, open, explainer.claimed.rules_behind(filter).ok().flatten().as_ref());
    if let Some(own) = decision.hint().filter(|_| decision.held_by.is_empty()) {
        hint.get_or_init(|| own);
    }
    Some(decision.to_string())
}
