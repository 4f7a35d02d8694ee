//! Gives a cgroup accelerators to the exclusion of every other claim. That begins at [`claim`].

mod allocator;
mod container;
mod drain;
mod exemption;
mod faults;
mod firmware;
mod former;
mod guard;
mod id;
mod quarantine;
mod release;
mod request;
mod sharing;
mod snapshot;
mod time_limit;

use std::sync::Arc;

use cgdev_state::{CgroupPath, Entry, Fence, Name, Owner, Released, Rule, RuleSet, StoredClaim, double_claims};

use self::allocator::Allocator;
pub(crate) use self::container::{Choice, claim_given};
pub use self::drain::Drain;
pub(crate) use self::drain::drain;
pub(crate) use self::firmware::update_firmware;
pub(crate) use self::former::{Former, released, without_gone_claimants};
use self::former::{handed_over, still_open, without_former_claimants};
pub use self::guard::GuardRequest;
pub(crate) use self::guard::{remove_guard, set_guard};
pub(crate) use self::quarantine::{health, lift_quarantine, quarantine};
pub(crate) use self::release::{Release, end, release, release_all, release_own};
pub use self::request::ClaimRequest;
pub(crate) use self::request::check_note;
pub use self::snapshot::Condition;
pub(crate) use self::snapshot::Snapshot;
pub use self::time_limit::TimeLimit;
pub(crate) use self::time_limit::now;
use crate::accelerator::Inventory;
use crate::error::{Claim, Error, Grant, OciEdits, Outcome, Result, Shortfall, Warning};
use crate::filter::DesiredFilter;
use crate::host::uid_of;
use crate::policy::{
    self, BatchSize, Claimed, Draft, Reach, RuleKind, Step, blockers, check_nodes_possible, fence_refuses_mknod, opens,
    update_nodes,
};
use crate::resolve::{Resolver, Target};
use crate::store::{Claimant, NO_CGROUP, Transaction, Update, Writer};

/// Makes a batch of one claim.
pub(crate) fn claim(writer: &Writer, request: ClaimRequest) -> Result<Grant> {
    let grant = |mut outcomes: Vec<Outcome>| outcomes.pop().and_then(|it| it.grant).expect("a claim has a grant");
    match policy::apply(writer, vec![Box::new(MakeClaim::new(writer, request)?)]) {
        Ok(outcomes) => Ok(*grant(outcomes)),
        Err(Error::Unmet(outcomes)) => Err(Error::Unconfirmed(grant(outcomes))),
        Err(error) => Err(error),
    }
}

/// A claim, as a step of a batch. A new one takes two passes: devices are chosen under the lock, their drivers are
/// asked about them without it, and then they are chosen again.
pub(crate) struct MakeClaim {
    request: ClaimRequest,
    /// The cgroup or user, with an empty entry. No descriptor is kept, so a batch may pass the limit on open files.
    claimant: Claimant,
    reach: Reach,
    allocator: Allocator,
    /// The claim as last drafted, and whether the request repeats it.
    drafted: Option<(StoredClaim, bool)>,
    /// Its nodes that the same batch takes from other cgroups.
    handed_over: Vec<Released>,
}

impl MakeClaim {
    pub(crate) fn new(writer: &Writer, mut request: ClaimRequest) -> Result<Self> {
        if request.requests.is_empty() {
            return Err(Error::invalid("nothing was requested; `gpu:0` claims no device"));
        }
        if request.claimant == Owner::repair() {
            return Err(Error::invalid("the owner `repair` is kept for what `checkpoint repair` reserves"));
        }
        let (claimant, reach) = match &request.target {
            Target::User(_) if request.create_nodes => {
                return Err(Error::invalid("a user has no /dev to make nodes in"));
            }
            Target::User(name) => ((NO_CGROUP, Entry::of_user(uid_of(name)?)), Reach::default()),
            target => {
                let cgroup = writer.resolver().changeable(target)?.live()?;
                let reach = request.create_nodes.then(|| check_nodes_possible(&writer.store.hierarchy, &cgroup, &[]));
                ((cgroup.id, Entry::new(cgroup.path)), reach.transpose()?.unwrap_or_default())
            }
        };
        request.user = request.user.or(claimant.1.user()).filter(|&uid| uid != 0);
        check_note(&request.note)?;
        Ok(Self::of(request, claimant, reach))
    }

    fn of(request: ClaimRequest, claimant: Claimant, reach: Reach) -> Self {
        let allocator = Allocator::new(reach.clone());
        Self { request, claimant, reach, allocator, drafted: None, handed_over: Vec::new() }
    }

    /// Refuses a claim that a filter would block, and otherwise gives its shortfalls and warnings.
    fn verify(
        &self,
        claimed: &Claimed<'_, '_>,
        update: &Update,
        needed: &[Rule],
    ) -> Result<(Vec<Shortfall>, Vec<Warning>)> {
        if update.id.is_none() {
            return Ok((Vec::new(), unenforced(claimed.tx, update)?));
        }
        if self.request.given.is_some() {
            // It asks for nothing that a filter refuses.
            return Ok(Default::default());
        }
        let shortfalls = blockers(claimed, update, &self.reach, needed, RuleKind::Edits)?;
        if let Some(blocked) = shortfalls.iter().find(|shortfall| shortfall.is_certain()) {
            return Err(Error::Unavailable(blocked.to_string()).with_hint(blocked.hint()));
        }
        Ok((shortfalls, [claimed.cut_off_by(update, None), claimed.refused_later(&update.path, needed)].concat()))
    }
}

impl Step for MakeClaim {
    fn concerns_claims(&self) -> bool {
        true
    }

    fn asks_drivers(&self) -> bool {
        true
    }

    fn look_up(&mut self, resolver: &Resolver<'_>, _: &mut BatchSize) -> Result<()> {
        // The first pass only discovers the accelerators, since none has been chosen yet.
        self.allocator.examine(resolver.inventory_for_fence()?, resolver.hierarchy)
    }

    fn prepare(&mut self, tx: &mut Transaction<'_>, resolver: &Resolver<'_>) -> Result<()> {
        self.allocator.commit_faults(tx, resolver.inventory()?)
    }

    fn target(&self) -> Option<(Option<u64>, &CgroupPath)> {
        Some((Some(self.claimant.0), &self.claimant.1.path)).filter(|_| self.claimant.1.user().is_none())
    }

    fn draft(&mut self, draft: &mut Draft, tx: &Transaction<'_>, resolver: &Resolver<'_>) -> Result<()> {
        let Self { request, claimant, allocator, .. } = self;
        let ((id, path), inventory) = ((claimant.0, &claimant.1.path), resolver.inventory()?);
        let (slot, mut entry) = draft.open_claimant(tx, claimant)?;
        if entry.rules.audit {
            return Err(Error::invalid(format_args!("{path} only audits, so a claim would keep nothing from it")));
        }
        let earlier = request.earlier_claim(claimant, draft.claimants())?;
        if earlier.is_some() {
            // The commit lets a double claim pass that is stored already.
            let mut doubles = double_claims(draft.claimants().iter().map(|(id, entry)| (*id, entry)));
            doubles.retain(|double| double.claims.iter().any(|claim| Some(&claim.2) == request.id.as_ref()));
            doubles.pop().map_or(Ok(()), |double| Err(Error::Unavailable(format!("{double}; release one"))))?;
        } else {
            let held = allocator.choose(tx, draft, inventory, (id, path), &entry, request)?;
            draft.is_provisional |= allocator.is_provisional();
            entry.claims.push(request.to_claim(held)?);
        }
        let (position, count) = (earlier.unwrap_or(entry.claims.len() - 1), entry.rules.rule_count());
        entry.claims[position].held.iter_mut().for_each(|holding| inventory.renew(holding));
        request.renew(&mut entry.claims[position]);
        let claim = entry.claims[position].clone();
        grant_devices(&mut entry.rules, &claim, request.create_nodes, resolver)?;
        request.given.iter().for_each(|given| container::withhold(&mut entry.rules, &claim, given));
        entry.rules.fence = Some(fence_for(&entry, draft.claimants(), inventory));
        entry.rules.check_growth(count)?;
        if earlier.is_none() {
            draft.host = Some(without_former_claimants(draft.host(tx), &claim));
        }
        let entry = Arc::new(entry);
        if draft.is_provisional {
            draft.put(slot, Some(entry), None);
            return Ok(());
        }

        let desired = DesiredFilter::of(&entry.rules)?;
        let update = Update {
            id: Some(id).filter(|_| entry.user().is_none()),
            path: path.clone(),
            after: Some((Arc::clone(&entry), desired.clone())),
        };
        let notes = self.verify(&Claimed::drafted(tx, draft), &update, &opens(&entry, &claim))?;
        self.handed_over = handed_over(&draft.released, id, &claim);
        let is_over = earlier.is_some() && claim.is_due();
        let over =
            is_over.then(|| format!("the time of claim {} is up; repeat it with --time for a new end", claim.id));
        self.drafted = Some((claim, earlier.is_some()));
        let refuses_mknod = fence_refuses_mknod(resolver.hierarchy, &entry, &desired);
        let outcome = draft.put(slot, Some(entry), Some(desired));
        (outcome.shortfalls, outcome.warnings) = notes;
        outcome.warnings.append(&mut self.allocator.warnings);
        outcome.warnings.extend(over.map(Warning::note).into_iter().chain(refuses_mknod));
        Ok(())
    }

    fn report(&self, _: &Claimed<'_, '_>, resolver: &Resolver<'_>, update: &Update, outcome: &mut Outcome) {
        let Some(((claim, repeated), inventory)) = self.drafted.as_ref().zip(resolver.discovered()) else { return };
        let (own, style) = (inventory.allocation_of(&claim.held), self.request.env_style);
        let all = inventory.allocation_of(update.entry().into_iter().flat_map(Entry::holdings).map(|(_, it)| it));
        let gone = |name| Shortfall::unfinished(format_args!("{name} has vanished, or is no longer declared"));
        outcome.shortfalls.extend(own.missing.iter().map(gone));
        let (environment, unset) = (all.environment(style), all.unset_variables(style));
        let (claim, oci) = (Claim::of(claim, &self.claimant.1), OciEdits::new(&all.nodes(), &environment));
        let (repeated, nodes, (shortfalls, warnings)) = (*repeated, own.nodes(), Default::default());
        outcome.grant = Some(Box::new(Grant { claim, repeated, nodes, environment, unset, oci, shortfalls, warnings }));
    }

    fn finish(&self, writer: &Writer, update: &Update, outcome: &mut Outcome) {
        outcome
            .shortfalls
            .extend(update.id.zip(update.entry()).into_iter().flat_map(|(id, it)| update_nodes(writer, id, it, true)));
        outcome.shortfalls.extend(self.handed_over.iter().flat_map(|it| still_open(&writer.store.hierarchy, it)));
        if let Some(grant) = &mut outcome.grant {
            (grant.shortfalls, grant.warnings) = (outcome.shortfalls.clone(), outcome.warnings.clone());
        }
    }
}

/// A warning if no guard in force closes one of a user's devices to everyone else.
fn unenforced(tx: &Transaction<'_>, reservations: &Update) -> Result<Vec<Warning>> {
    let mut guarded = Vec::new();
    for guard in tx.guards()?.iter().filter(|guard| !guard.rules.audit) {
        // The commit attaches every guard whose cgroup exists.
        guarded.extend(tx.store.hierarchy.at_path(&guard.path)?.map(|_| guard.guarded()));
    }
    let mut nodes = reservations.entry().into_iter().flat_map(Entry::claimed_nodes);
    let note = "no guard enforces this reservation, so it keeps only other claims away; see `cgdev guard set --help`";
    Ok(nodes.any(|node| !guarded.iter().any(|it| it.contains(node))).then(|| Warning::note(note)).into_iter().collect())
}

/// Gives the claim an edit for each of its devices, with today's numbers.
fn grant_devices(rules: &mut RuleSet, claim: &StoredClaim, create_nodes: bool, resolver: &Resolver<'_>) -> Result<()> {
    let (inventory, mut edits) = (resolver.inventory()?, rules.edits.remove(&claim.owner()).unwrap_or_default());
    let create_nodes = create_nodes || edits.iter().any(Rule::makes_nodes);
    for holding in &claim.held {
        let [device] = inventory.held_as(&holding.name)[..] else { continue };
        let rule = resolver.claim_rule(Name::Accelerator(holding.name.clone()), device, create_nodes);
        match edits.iter_mut().find(|earlier| earlier.name() == rule.name()) {
            Some(_) if inventory.is_out_of_sight(holding) => {}
            Some(earlier) => *earlier = rule,
            None => edits.push(rule),
        }
    }
    rules.edit(&claim.owner(), edits);
    Ok(())
}

/// The fence that keeps the cgroup from every accelerator that it has not claimed.
///
/// While a CDI spec is broken, a first fence starts from another claimant's, which has the spec's devices.
fn fence_for(entry: &Entry, claimants: &[Claimant], inventory: &Inventory) -> Fence {
    let fence = inventory.fence(claimants);
    let others = claimants.iter().filter(|_| fence.declared_in_part).filter_map(|(_, it)| it.rules.fence.as_ref());
    fence.renew(entry, entry.rules.fence.as_ref().or(others.max_by_key(|fence| fence.denied.len())))
}
