//! Gives a cgroup accelerators to the exclusion of every other claim.

use cgdev_state::{Claim as Stored, Entry, Host, Named, Subject};

use super::Manager;
use super::blockers::Scope;
use super::claimants::holdings;
use super::fence::{renew_holdings, renewed_fence};
use super::picker::{Examination, Examinations, Picker};
use super::quarantine::note_faults;
use crate::accelerator::{Accelerator, Allocation, Holding, Inventory};
use crate::cgroup::Cgroup;
use crate::ledger::Update;
use crate::names::{Resolver, making_nodes};
use crate::{
    Access, Claim, ClaimRequest, Error, Grant, Holders, Name, Owner, Resolution, Result, Rule, Shortfall, Verdict,
};

enum Attempt<'a> {
    Granted(Box<Grant>, Box<Entry>),
    /// These were picked, and have to be examined first.
    Unexamined(Vec<(&'a Accelerator, Vec<u64>)>),
}

impl Manager {
    /// Gives the cgroup all the accelerators asked for, or none.
    ///
    /// From then on its base grants no accelerator: it has what it claims. Devices that are unhealthy, quarantined,
    /// still open in a former claimant, or blocked by another filter are passed over by counts and refused by name.
    pub fn claim(&self, request: ClaimRequest) -> Result<Grant> {
        if request.requests.is_empty() {
            return Err(Error::invalid("nothing was requested; `gpu:0` claims no device"));
        }
        if request.claimant == Owner::repair() {
            return Err(Error::invalid("the owner `repair` is kept for what `checkpoint repair` reserves"));
        }
        let cgroup = self.changeable(&request.target)?.live()?;
        if request.create_nodes {
            super::nodes::check_possible(&cgroup, &[])?;
        }
        let resolver = self.resolver();
        let inventory = resolver.for_fence()?;
        let mut examined = Examinations::default();
        let (mut grant, entry) = loop {
            match self.attempt(&cgroup, &request, &resolver, &examined)? {
                Attempt::Granted(grant, entry) => break (grant, entry),
                Attempt::Unexamined(devices) => {
                    for (device, former) in devices {
                        let (health, busy) = (inventory.health(device), self.busy(device, &former)?);
                        examined.insert(device.name(), Examination { device, health, former, busy });
                    }
                }
            }
        };
        grant.shortfalls.extend(self.follow_with_nodes(cgroup.id, &entry, true));
        if grant.shortfalls.is_empty() { Ok(*grant) } else { Err(Error::Unconfirmed(grant)) }
    }

    /// Only former claimants count: a host's monitor holds every GPU open, and uses none.
    fn busy(&self, device: &Accelerator, former: &[u64]) -> Result<Option<String>> {
        let nodes: Vec<_> = device.nodes.iter().map(|node| (node.node.into(), Access::all())).collect();
        for &id in former {
            let Some(cgroup) = self.hierarchy().by_id(id)? else { continue };
            let Holders { holders, uninspected } = Holders::within(&cgroup, &nodes)?;
            if let Some(why) = holders.first().map(ToString::to_string).or(uninspected.into_iter().next()) {
                return Ok(Some(format!("busy in its former claimant {}: {why}", cgroup.path)));
            }
        }
        Ok(None)
    }

    /// Makes or repeats the claim under the lock, unless it picks a device that has yet to be examined.
    fn attempt<'a>(
        &self,
        cgroup: &Cgroup,
        request: &ClaimRequest,
        resolver: &'a Resolver<'_>,
        examined: &Examinations<'_>,
    ) -> Result<Attempt<'a>> {
        let inventory = resolver.inventory()?;
        let mut transaction = self.changing_at([(cgroup.id, &cgroup.path)])?;
        let claimants = transaction.pruned_claimants()?;
        let stored = transaction.starting_entry(cgroup.id, &cgroup.path)?;
        if stored.rules.audit {
            let path = &cgroup.path;
            return Err(Error::invalid(format_args!("{path} only audits, so a claim would keep nothing from it")));
        }
        let (mut entry, mut host) = (stored.clone(), transaction.store().host().clone());
        let earlier = earlier_claim(&claimants, cgroup, request)?;
        let mut claim = match earlier {
            Some(claim) => claim.clone(),
            None => {
                let found = examined.values().map(|examination| (examination.device, &examination.health));
                if note_faults(&mut host, transaction.boot(), inventory, found) {
                    transaction.commit(&[], Some(host.clone()))?;
                }
                let picker = Picker::new(&transaction, cgroup, &entry, &host, examined);
                let allocation = picker.pick(inventory, &request.requests, &claimants)?;
                let pending = picker.unexamined_among(&allocation, inventory);
                if !pending.is_empty() {
                    return Ok(Attempt::Unexamined(pending));
                }
                new_claim(request, &allocation, &mut host)?
            }
        };
        renew_holdings(&mut claim, inventory);
        let own = allocation_of(inventory, [&claim])?;
        if earlier.is_some() {
            check_undisputed(&claim, &own, &claimants, inventory)?;
        }
        enter(&mut entry, &claim, request.create_nodes, resolver)?;

        let (all, opens) = (allocation_of(inventory, &entry.claims)?, opens(&entry, &claim));
        let update = Update { stored: entry == stored, ..Update::write(cgroup.id, entry.clone())? };
        let mut shortfalls = self.blockers(&transaction, &update, &opens, Scope::Edits)?;
        if let Some(blocked) = shortfalls.iter().find(|shortfall| shortfall.is_certain()) {
            return Err(Error::Unavailable(blocked.to_string()));
        }
        let gone = |name| Shortfall::unfinished(format_args!("{name} has vanished, or is no longer declared"));
        shortfalls.extend(own.missing.iter().map(gone));
        transaction.commit(std::slice::from_ref(&update), Some(host))?;

        let grant = Grant {
            claim: Claim::of(&claim, &cgroup.path),
            repeated: earlier.is_some(),
            nodes: own.nodes(),
            environment: all.environment(),
            oci: all.oci_edits(),
            shortfalls,
        };
        Ok(Attempt::Granted(Box::new(grant), Box::new(entry)))
    }
}

/// The claim that the request repeats. Any other use of its id is an error.
fn earlier_claim<'c>(
    claimants: &'c [(u64, Entry)],
    cgroup: &Cgroup,
    request: &ClaimRequest,
) -> Result<Option<&'c Stored>> {
    let mut claims = claimants.iter().flat_map(|(id, entry)| entry.claims.iter().map(move |it| (*id, &entry.path, it)));
    match claims.find(|(.., claim)| Some(&claim.id) == request.id.as_ref()) {
        None => Ok(None),
        Some((id, _, claim)) if id == cgroup.id && claim.requests == request.as_stored() => Ok(Some(claim)),
        Some((_, path, Stored { id, requests, .. })) => Err(Error::invalid(format_args!(
            "claim {id} exists already, of {} in {path}; use another id",
            requests.join(" ")
        ))),
    }
}

fn new_claim(request: &ClaimRequest, allocation: &Allocation<'_>, host: &mut Host) -> Result<Stored> {
    let random = || uuid::Uuid::new_v4().simple().to_string()[..12].parse();
    let id = request.id.clone().map_or_else(random, Ok)?;
    let held: Vec<_> = allocation.holdings().iter().map(Holding::to_stored).collect();
    // Whoever held these before has been seen to have let go.
    let taken = |node: &_| held.iter().any(|held| held.nodes.contains(node));
    host.released.iter_mut().for_each(|released| released.nodes.retain(|node| !taken(node)));
    host.released.retain(|released| !released.nodes.is_empty());
    Ok(Stored { id, claimant: request.claimant.clone(), requests: request.as_stored(), held })
}

/// After a driver has shuffled its minors, another claim's filter may still grant this one's new numbers.
fn check_undisputed(
    claim: &Stored,
    own: &Allocation<'_>,
    claimants: &[(u64, Entry)],
    inventory: &Inventory,
) -> Result<()> {
    let held = holdings(claimants, |other| other.id != claim.id)?;
    let holder_of = |device| held.iter().find(|other| inventory.excludes(&other.holding, device));
    match own.accelerators.iter().find_map(|&device| Some((device.name(), holder_of(device)?))) {
        None => Ok(()),
        Some((name, other)) => Err(Error::Unavailable(format!(
            "{name} now has numbers that {} holds; `cgdev recover` renews every claim",
            other.holder
        ))),
    }
}

/// Gives the entry the claim, its edits and the fence. A claim that is there already gets today's numbers.
fn enter(entry: &mut Entry, claim: &Stored, create_nodes: bool, resolver: &Resolver<'_>) -> Result<()> {
    let (inventory, count) = (resolver.inventory()?, entry.rules.rule_count());
    let mut rules = entry.rules.edits.remove(&claim.owner()).unwrap_or_default();
    let create_nodes =
        create_nodes || rules.iter().any(|rule| Subject::of(rule).named().is_some_and(|it| it.create_nodes));
    for held in claim.held.iter().filter(|held| held.amount.is_none()) {
        let name = Name::Accelerator(held.name.clone());
        let [device] = inventory.held_as(&held.name.parse().map_err(Error::system)?)[..] else { continue };
        let rule = making_nodes(rule_for(name.clone(), device, resolver), create_nodes);
        match rules.iter_mut().find(|earlier| earlier.name() == Some(&name)) {
            Some(earlier) => *earlier = rule,
            None => rules.push(rule),
        }
    }
    entry.rules.edit(&claim.owner(), rules);
    entry.rules.fence = Some(renewed_fence(entry.rules.fence.as_ref(), inventory, resolver));
    match entry.claims.iter_mut().find(|earlier| earlier.id == claim.id) {
        Some(earlier) => earlier.clone_from(claim),
        None => entry.claims.push(claim.clone()),
    }
    Ok(entry.rules.check_growth(count)?)
}

fn rule_for(name: Name, device: &Accelerator, resolver: &Resolver<'_>) -> Rule {
    let referents = resolver.referents(&device.granted_nodes().cloned().collect::<Vec<_>>(), Verdict::Allow);
    let named = Named { name, optional: false, create_nodes: false, resolution: Resolution::Resolved, referents };
    Subject::Named(Box::new(named)).into_rule(Verdict::Allow, Access::all())
}

/// What must pass for the claim to be of use: its edits, less `mknod`.
fn opens(entry: &Entry, claim: &Stored) -> Vec<Rule> {
    let edits = entry.rules.edits.get(&claim.owner()).into_iter().flatten();
    edits.map(|rule| Subject::of(rule).clone().into_rule(Verdict::Allow, rule.access() - Access::MKNOD)).collect()
}

fn allocation_of<'i, 'c>(
    inventory: &'i Inventory,
    claims: impl IntoIterator<Item = &'c Stored>,
) -> Result<Allocation<'i>> {
    let holdings =
        claims.into_iter().flat_map(|claim| &claim.held).map(Holding::from_stored).collect::<Result<Vec<_>>>()?;
    Ok(inventory.allocation_of(&holdings))
}
