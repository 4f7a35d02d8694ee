//! Gives a cgroup accelerators to the exclusion of every other claim.

use cgdev_state::{Named, Subject};

use super::Manager;
use super::blockers::Scope;
use super::health::quarantining;
use super::picker::{Examination, Examinations, Picker};
use super::refresh::renewed_fence;
use crate::accelerator::Accelerator;
use crate::cgroup::Cgroup;
use crate::claim::{held, holding};
use crate::ledger::Update;
use crate::names::{Resolver, making_nodes};
use crate::outcome::Versions;
use crate::{Access, Claim, ClaimRequest, Error, Grant, Holders, Name, Resolution, Result, Rule, Shortfall, Verdict};

enum Attempt<'a> {
    Granted(Box<Grant>, Versions),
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
        let cgroup = self.changeable(&request.target)?.live()?;
        if request.create_nodes {
            super::nodes::check_possible(&cgroup, &[])?;
        }
        let resolver = self.resolver();
        let inventory = resolver.drivers().and(resolver.inventory())?;
        let mut examined = Examinations::default();
        let (mut grant, versions) = loop {
            match self.attempt(&cgroup, &request, &resolver, &examined)? {
                Attempt::Granted(grant, versions) => break (grant, versions),
                Attempt::Unexamined(devices) => {
                    for (device, former) in devices {
                        let examination =
                            Examination { health: inventory.health(device), busy: self.busy(device, &former)?, former };
                        examined.insert(device.name(), examination);
                    }
                }
            }
        };
        grant.shortfalls.extend(self.follow_with_nodes(cgroup.id, &versions));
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

    fn attempt<'a>(
        &self,
        cgroup: &Cgroup,
        request: &ClaimRequest,
        resolver: &'a Resolver<'_>,
        examined: &Examinations,
    ) -> Result<Attempt<'a>> {
        let inventory = resolver.inventory()?;
        let mut session = self.changing()?;
        let claimants = session.claimants()?;
        let mut entry = session.starting_entry(cgroup.id, &cgroup.path)?;
        if entry.rules.audit {
            return Err(Error::invalid(format_args!(
                "{} only audits, so a claim would keep nothing from it",
                cgroup.path
            )));
        }
        let (count, mut host) = (entry.rules.rule_count(), session.store().host().clone());
        let mut claims =
            claimants.iter().flat_map(|(id, entry)| entry.claims.iter().map(move |claim| (*id, &entry.path, claim)));
        let requests: Vec<_> = request.requests.iter().map(ToString::to_string).collect();
        let earlier = claims.find(|(.., claim)| Some(&claim.id) == request.id.as_ref());
        let claim = match earlier {
            Some((id, _, claim)) if id == cgroup.id && claim.requests == requests => claim.clone(),
            Some((_, path, claim)) => {
                let asked = claim.requests.join(" ");
                return Err(Error::invalid(format_args!(
                    "claim {} exists already, of {asked} in {path}; use another id",
                    claim.id
                )));
            }
            None => {
                let mut quarantined = false;
                for (name, examination) in examined {
                    quarantined |= quarantining(&mut host, session.boot(), name, &examination.health);
                }
                if quarantined {
                    session.commit(&[], Some(host.clone()))?;
                }
                let picker = Picker::new(&session, cgroup, &entry, &host, examined);
                let allocation = picker.pick(inventory, &request.requests, &claimants)?;
                let pending = picker.unexamined_among(&allocation, inventory);
                if !pending.is_empty() {
                    return Ok(Attempt::Unexamined(pending));
                }
                let random = || uuid::Uuid::new_v4().simple().to_string()[..12].parse();
                let id = request.id.clone().map_or_else(random, Ok)?;
                let held = allocation.holdings().iter().map(held).collect();
                let claim = cgdev_state::Claim { id, claimant: request.claimant.clone(), requests, held };
                let rules = allocation
                    .accelerators
                    .iter()
                    .map(|device| making_nodes(rule_for(device, resolver), request.create_nodes));
                entry.rules.edit(&claim.owner(), rules);
                entry.rules.fence = Some(renewed_fence(entry.rules.fence.as_ref(), inventory, resolver));
                entry.rules.check_growth(count)?;
                entry.claims.push(claim.clone());
                // Whoever held these before has been seen to have let go.
                let taken = |node: &_| claim.held.iter().any(|held| held.nodes.contains(node));
                host.released.iter_mut().for_each(|released| released.nodes.retain(|node| !taken(node)));
                host.released.retain(|released| !released.nodes.is_empty());
                claim
            }
        };

        let holdings = |claims: &[cgdev_state::Claim]| {
            claims.iter().flat_map(|claim| &claim.held).map(holding).collect::<Result<Vec<_>>>()
        };
        let (own, all) = (
            inventory.allocation_of(&holdings(std::slice::from_ref(&claim))?),
            inventory.allocation_of(&holdings(&entry.claims)?),
        );
        let opens = entry.rules.edits.get(&claim.owner()).into_iter().flatten();
        let opens: Vec<_> = opens
            .map(|rule| Subject::of(rule).clone().into_rule(Verdict::Allow, rule.access() - Access::MKNOD))
            .collect();
        let update = Update { stored: earlier.is_some(), ..Update::write(cgroup.id, entry)? };
        let mut shortfalls = self.blockers(&session, &update, &opens, Scope::Edits)?;
        if let Some(blocked) = shortfalls.iter().find(|shortfall| shortfall.is_certain()) {
            return Err(Error::Unavailable(blocked.to_string()));
        }
        shortfalls.extend(own.missing.iter().map(|name| Shortfall::unfinished(format_args!("{name} has vanished"))));
        session.commit(std::slice::from_ref(&update), Some(host))?;

        let (claim, repeated) = (Claim::of(&claim, &cgroup.path), earlier.is_some());
        let grant = Grant {
            claim,
            repeated,
            nodes: own.nodes(),
            environment: all.environment(),
            oci: all.oci_edits(),
            shortfalls,
        };
        Ok(Attempt::Granted(Box::new(grant), Versions { before: None, after: update.after.map(|after| after.0) }))
    }
}

fn rule_for(device: &Accelerator, resolver: &Resolver<'_>) -> Rule {
    let referents = resolver.referents(&device.granted_nodes().cloned().collect::<Vec<_>>(), Verdict::Allow);
    let (name, resolution) = (Name::Accelerator(device.name().to_string()), Resolution::Resolved);
    let named = Named { name, optional: false, create_nodes: false, resolution, referents };
    Subject::Named(Box::new(named)).into_rule(Verdict::Allow, Access::all())
}
