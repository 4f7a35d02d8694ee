//! Claims the accelerators that a runtime has given a container, and fences the rest.

use std::sync::Arc;

use cgdev_state::limits::{MAJORS, MAX_OWNER, MINORS};
use cgdev_state::{
    Access, CgroupPath, DeviceType, Entry, Node, Owner, Requests, Rule, RuleSet, Selector, StoredClaim, Table, Text,
    Verdict,
};

use super::release::Release;
use super::{ClaimRequest, MakeClaim, fence_for};
use crate::accelerator::{Inventory, Request};
use crate::cgroup::{CRUN_CHILD, Cgroup};
use crate::error::{CONTAINER_OWNER, Error, Outcome, Result};
use crate::filter::InForce;
use crate::policy::{self, BatchSize, Claimed, Draft, Step};
use crate::resolve::{Resolver, Target};
use crate::runtime::engine::name_at_start;
use crate::runtime::state::HookState;
use crate::store::{Transaction, Update, Writer};

/// The note of the hook's claims. Anyone may choose an owner that looks like a container's.
const NOTE: &str = "container";
const OPEN: [Access; 2] = [Access::READ, Access::WRITE];

/// What a container is to get of the accelerators that it was given.
#[derive(Clone, Debug)]
pub(crate) enum Choice {
    /// What its annotation asks for.
    Annotated(Vec<Request>),
    /// This, if it was given a whole kind of it.
    ByDefault(Vec<Request>),
}

/// Claims for a container that has yet to run. What the choice does not mention is claimed as it was given.
pub(crate) fn claim_given(writer: &Writer, cgroup: &Cgroup, state: &HookState, choice: Choice) -> Result<()> {
    // Most containers have no use for a driver, and one that hangs must not keep them down.
    if matches!(choice, Choice::ByDefault(_)) && has_only_common_devices(writer, cgroup)? {
        return Ok(());
    }
    // The name is only a label here, so the id serves as well.
    let name = name_at_start(&writer.config.sysroot, state).map_or_else(|_| state.id.clone(), |it| it.name);
    let owner = format!("{CONTAINER_OWNER}{}", Text(name));
    let owner = owner[..owner.floor_char_boundary(MAX_OWNER)].parse()?;
    let request = ClaimRequest::new(Target::of(cgroup)?, []).claimant(owner).note(NOTE);
    let claim = MakeClaim::of(request, (cgroup.id, Entry::new(cgroup.path.clone())), Default::default());
    let steps: Vec<Box<dyn Step>> = vec![Box::new(Release::Stopped(cgroup.id)), Box::new(ClaimGiven { claim, choice })];
    let warnings = policy::apply(writer, steps)?.into_iter().flat_map(|outcome| outcome.warnings);
    warnings.for_each(|warning| tracing::warn!("{warning}"));
    Ok(())
}

/// Whether the hook has made the claim.
pub(super) fn is_containers(claim: &StoredClaim) -> bool {
    claim.claimant.as_str().starts_with(CONTAINER_OWNER) && claim.note == NOTE
}

/// Denies what the claim's devices would add to what was `given`, such as control nodes that the runtime left out.
///
/// The rules are the default owner's, so that an operator's later `allow` overrides them.
pub(super) fn withhold(rules: &mut RuleSet, claim: &StoredClaim, given: &Table) {
    let granted = rules.edits.get(&claim.owner()).into_iter().flatten().flat_map(Rule::selectors);
    let added =
        granted.filter_map(|(selector, access)| Some((selector, access - given.get(selector.node()?).permitted())));
    let denies =
        added.filter(|(_, access)| !access.is_empty()).map(|(it, access)| Rule::new(Verdict::Deny, it, access));
    rules.edit(&Owner::default(), denies.collect::<Vec<_>>());
}

/// Whether its own policy opens no more than what runtimes give every container.
fn has_only_common_devices(writer: &Writer, cgroup: &Cgroup) -> Result<bool> {
    let Some(entry) = writer.store.read()?.entry(cgroup.id)?.filter(|it| !it.rules.audit) else {
        return Ok(false);
    };
    let (mut rules, owner) = (entry.rules, Owner::default());
    rules.fence = None;
    // Memory devices, terminals and the tunnel.
    for (major, minor) in [(1, None), (5, None), (136, None), (10, Some(200))] {
        let common = Selector::new(Some(DeviceType::Char), Some(major), minor)?;
        rules.edit(&owner, [Rule::new(Verdict::Deny, common, Access::all())]);
    }
    Ok(rules.table()?.find(Selector::ALL, opens).is_none())
}

fn opens(requests: Requests) -> bool {
    OPEN.into_iter().any(|bit| requests.passes(bit))
}

/// A claim whose requests follow from the filters in force, as a step of a batch.
struct ClaimGiven {
    claim: MakeClaim,
    choice: Choice,
}

impl ClaimGiven {
    fn requests(&self, inventory: &Inventory, given: &Given) -> Result<Vec<Request>> {
        // No driver has the last number, so only a filter that allows every device passes it.
        let is_privileged = opens(given.by_own.get(Node::new(DeviceType::Char, MAJORS - 1, MINORS - 1)?));
        let mut requests = match &self.choice {
            Choice::Annotated(requests) => requests.clone(),
            Choice::ByDefault(it) if !is_privileged && inventory.gives_a_whole_kind(&given.by_own, it) => it.clone(),
            Choice::ByDefault(_) => Vec::new(),
        };
        if let Some(counted) = inventory.candidates(&requests).iter().find(|it| it.amount.is_some()) {
            return Err(Error::invalid(format_args!("{} is only counted, so no runtime gives it", counted.name)));
        }
        if !is_privileged {
            requests.extend(inventory.given_beside(&given.by_all, &requests).iter().map(|it| it.name().into()));
            refuse_unseen(inventory, &given.by_all)?;
        }
        Ok(requests)
    }
}

/// Fails rather than fence a device that was given, and that discovery has missed.
fn refuse_unseen(inventory: &Inventory, given: &Table) -> Result<()> {
    let Some(gap) = inventory.gaps().iter().find(|gap| !gap.kinds.is_empty()) else { return Ok(()) };
    let known = inventory.accelerators().iter().flat_map(|it| it.granted_nodes().chain(&it.admin_nodes));
    let mut rules = RuleSet::of_base(Verdict::Allow, Vec::new());
    rules.fence = Some(inventory.fence(&[]).renew(&Entry::new(CgroupPath::new("/")), None));
    rules.edit(&Owner::default(), known.map(|it| Rule::new(Verdict::Allow, it.node, Access::all())));
    let lost = given.zip(&rules.table()?, |given, fenced| opens(given) && !opens(fenced))?;
    let unseen = |node| Err(Error::Incomplete(format!("cannot tell which accelerator {node} is: {gap}")));
    lost.find(Selector::ALL, |is_lost| is_lost).map_or(Ok(()), unseen)
}

impl Step for ClaimGiven {
    fn concerns_claims(&self) -> bool {
        true
    }

    fn asks_drivers(&self) -> bool {
        true
    }

    fn look_up(&mut self, resolver: &Resolver<'_>, size: &mut BatchSize) -> Result<()> {
        self.claim.look_up(resolver, size)
    }

    fn prepare(&mut self, tx: &mut Transaction<'_>, resolver: &Resolver<'_>) -> Result<()> {
        self.claim.prepare(tx, resolver)
    }

    fn target(&self) -> Option<(Option<u64>, &CgroupPath)> {
        self.claim.target()
    }

    fn draft(&mut self, draft: &mut Draft, tx: &Transaction<'_>, resolver: &Resolver<'_>) -> Result<()> {
        let (inventory, (slot, mut entry)) = (resolver.inventory()?, draft.open_claimant(tx, &self.claim.claimant)?);
        let given = Given::read(tx, self.claim.claimant.0, &self.claim.claimant.1.path, &entry)?;
        self.claim.request.requests = self.requests(inventory, &given)?;
        self.claim.request.given = Some(Arc::new(given.by_all));
        if !inventory.asks_for_nothing(&self.claim.request.requests) {
            return self.claim.draft(draft, tx, resolver);
        }
        entry.rules.fence = Some(fence_for(&entry, draft.claimants(), inventory));
        draft.put(slot, Some(Arc::new(entry)), None);
        Ok(())
    }

    fn report(&self, claimed: &Claimed<'_, '_>, resolver: &Resolver<'_>, update: &Update, outcome: &mut Outcome) {
        self.claim.report(claimed, resolver, update, outcome);
    }

    fn finish(&self, _: &Writer, _: &Update, _: &mut Outcome) {}
}

/// What a container could open with no fence and no guard of this store.
struct Given {
    /// By the filters on its own cgroups, which tell what it asked its runtime for.
    by_own: Table,
    /// By those of its ancestors too, as far as they can be read.
    by_all: Table,
}

impl Given {
    fn read(tx: &Transaction<'_>, id: u64, path: &CgroupPath, entry: &Entry) -> Result<Self> {
        let mut rules = entry.rules.clone();
        rules.fence = None;
        let (own_guards, table) = (tx.guard_programs()?, rules.table()?);
        let mut given = Self { by_own: table.clone(), by_all: table };
        let (_, filters) = tx.others_on(id, path, &|program, _| !own_guards.contains(&program))?;
        for InForce { filter, decoded, .. } in filters.iter().filter(|it| !it.decoded.audit) {
            let places = [path.as_path(), &path.as_path().join(CRUN_CHILD)].map(ToOwned::to_owned);
            let is_own = filter.cgroup.as_ref().is_some_and(|at| places.iter().any(|it| it == at.as_path()));
            match &decoded.table {
                Ok(table) if is_own => {
                    given = Self { by_own: given.by_own.intersect(table)?, by_all: given.by_all.intersect(table)? }
                }
                Ok(table) => given.by_all = given.by_all.intersect(table)?,
                Err(why) if is_own => {
                    return Err(Error::Incomplete(format!(
                        "cannot tell what the runtime gave, since {filter} cannot be read: {why}"
                    )));
                }
                Err(_) => {}
            }
        }
        Ok(given)
    }
}
