//! Takes over the filters that a runtime or systemd has put on a cgroup.
//!
//! The order is: read them; commit a base that allows no more than they do; take the scope's devices from systemd;
//! detach them. Ours is in force before any goes, and the record says what is left to do after a crash.

use std::os::fd::AsFd;

use cgdev_ebpf::{AttachMode, Program, attached, detach};
use cgdev_state::{Entry, Requests, RuleSet, Table};
use serde::Serialize;

use super::Manager;
use crate::cgroup::Cgroup;
use crate::decision::requests_within;
use crate::error::Lift;
use crate::filters::InForce;
use crate::ledger::Update;
use crate::runtime::hand_over::FilteredScope;
use crate::runtime::unit::{Unit, UnitKind, is_named_crun_child, is_named_scope};
use crate::{Access, CgroupPath, Error, Filter, OwnedRule, Policy, Result, Rule, Target, Tool, Verdict};

/// What [`Manager::adopt`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Adoption {
    /// The cgroup that has the policy: the container's topmost.
    pub cgroup: CgroupPath,
    /// The filters that the base stands in for now.
    pub filters: Vec<Filter>,
    /// The scope whose device settings systemd has given up.
    pub unit: Option<String>,
    /// The stored allows that those filters blocked, and that now take effect.
    pub widened: Vec<OwnedRule>,
    /// The accesses that those filters let pass only in some combinations, and that are now denied. The last
    /// rule that matches decides, so an allow is an exception to the denies before it.
    pub narrowed: Vec<Rule>,
}

impl Manager {
    /// Replaces other tools' filters on a cgroup with a base that allows what they and any base it has all allow.
    ///
    /// A filter that cannot be read is an error, unless `word` says what it allows. An adoption that was interrupted
    /// is finished by calling this again, or by [`recover`](Self::recover).
    pub fn adopt(&self, target: impl Into<Target>, word: Option<&Policy>) -> Result<Adoption> {
        let cgroup = self.topmost(self.changeable(&target.into())?.live()?)?;
        let word = word.map(|policy| {
            let (resolver, mut rules) = (self.resolver(), RuleSet::default());
            let base = policy.rules.iter().map(|(verdict, device)| resolver.rule(*verdict, device));
            rules.set_base(policy.default, base.collect::<Result<_>>()?);
            Ok::<_, Error>(rules.table()?)
        });
        self.take_over(&cgroup, word.transpose()?.as_ref())
    }

    /// The scope, where crun runs the container in a child of it.
    pub(super) fn topmost(&self, cgroup: Cgroup) -> Result<Cgroup> {
        let parent = if is_named_crun_child(&cgroup.path) { cgroup.parent()? } else { None };
        Ok(parent.filter(|parent| is_named_scope(&parent.path) && !self.hierarchy().is_top(parent)).unwrap_or(cgroup))
    }

    pub(super) fn take_over(&self, cgroup: &Cgroup, word: Option<&Table>) -> Result<Adoption> {
        let unit = Unit::owning(cgroup.path.as_path());
        let is_scope = unit.as_ref().is_some_and(|unit| unit.name.kind() == UnitKind::Scope);
        let child = cgroup.crun_child()?;
        let places: Vec<_> = [Some(cgroup), child.as_ref()].into_iter().flatten().collect();
        let mut adoption = Adoption {
            cgroup: cgroup.path.clone(),
            filters: Vec::new(),
            unit: None,
            widened: Vec::new(),
            narrowed: Vec::new(),
        };

        if let Some(unit) = unit.as_ref().filter(|_| !is_scope)
            && self.foreign_on(&places)?.iter().any(|found| found.filter.tool == Tool::Systemd)
        {
            return Err(Error::invalid(format_args!(
                "systemd would put its filter back on {0}, and only scopes are handed over; drop DevicePolicy= and \
                 DeviceAllow= from the unit, and give it `ExecStartPre=+cgdev set unit:%n ...`",
                unit.name
            )));
        }
        // Asked before anything is stored, so that a bus that is down changes nothing.
        let scope = unit.filter(|_| is_scope).map(FilteredScope::of).transpose()?.flatten();
        if !self.absorb(cgroup, &places, word, &mut adoption)? {
            return Ok(adoption);
        }
        adoption.unit = scope.as_ref().map(FilteredScope::name);
        if self.dry_run {
            return Ok(adoption);
        }
        let mut finish = || {
            scope.as_ref().map_or(Ok(()), FilteredScope::hand_over)?;
            // A reload may have slipped another filter in before the hand-over.
            self.absorb(cgroup, &places, word, &mut adoption)?;
            self.detach_adopted(cgroup, &places)
        };
        finish().map_err(|error| {
            Error::Incomplete(format!(
                "{} is only partly adopted, and as strict as before; adopt it again: {error}",
                cgroup.path
            ))
        })?;
        Ok(adoption)
    }

    /// The filters that other tools have on the cgroups themselves.
    fn foreign_on(&self, places: &[&Cgroup]) -> Result<Vec<InForce>> {
        let mut found = Vec::new();
        for place in places {
            let (mode, programs) = attached(place.as_fd()).lift()?;
            for program in programs {
                if mode != AttachMode::Multi {
                    let reason = format!("program {program} on {} was attached without ALLOW_MULTI", place.path);
                    return Err(Error::AttachRefused { cgroup: place.path.clone(), reason });
                }
                let read = self.ledger.readings.of(program)?.filter(|read| !read.is_own());
                found.extend(read.map(|read| InForce::new(program, Some((place.id, place.path.clone())), read)));
            }
        }
        Ok(found)
    }

    /// Commits a base that stands in for the filters not yet adopted, and tells whether any work is left.
    ///
    /// If any is, our filter is in force.
    fn absorb(
        &self,
        cgroup: &Cgroup,
        places: &[&Cgroup],
        word: Option<&Table>,
        adoption: &mut Adoption,
    ) -> Result<bool> {
        let mut transaction = self.changing_at([(cgroup.id, &cgroup.path)])?;
        let mut entry = transaction.starting_entry(cgroup.id, &cgroup.path)?;
        let mut programs = entry.adoption.as_ref().map(|adopted| adopted.programs.clone()).unwrap_or_default();
        let mut found = self.foreign_on(places)?;
        let fresh = found.iter().map(|it| it.filter.clone()).filter(|filter| !adoption.filters.contains(filter));
        adoption.filters.extend(fresh.collect::<Vec<_>>());
        found.retain(|it| !programs.contains(&it.filter.program_id));
        if found.is_empty() {
            let unfinished = entry.adoption.as_ref().is_some_and(|adopted| adopted.unfinished);
            if unfinished {
                // The pin may have been lost since, and the hand-over may take systemd's filter away at once.
                transaction.commit(&[Update { stored: true, ..Update::write(cgroup.id, entry)? }], None)?;
            }
            return Ok(unfinished);
        }
        if entry.rules.audit {
            return Err(Error::invalid(format_args!(
                "{} only audits, so it cannot stand in for a filter",
                cgroup.path
            )));
        }

        let mut theirs = Table::uniform(Requests::ALL);
        for InForce { filter, read, .. } in &found {
            let table = read.table.as_deref().or_else(|why| word.ok_or(why)).map_err(|why| {
                Error::Incomplete(format!(
                    "{filter} cannot be read and stays attached; --oci can say what it allows: {why}"
                ))
            })?;
            theirs = theirs.intersect(table)?;
            programs.push(filter.program_id);
        }
        adoption.narrowed.extend(narrow_base(&mut entry, &theirs)?);
        let (default, base) = (entry.rules.default, entry.rules.base.clone());
        entry.adoption = Some(cgdev_state::Adoption { default, base, unfinished: true, programs });
        let update = Update::write(cgroup.id, entry)?;
        if let Some((entry, goal)) = &update.after {
            adoption.widened.extend(widened(entry, &goal.table, &theirs)?);
        }
        transaction.commit(&[update], None).map(|()| true)
    }

    fn detach_adopted(&self, cgroup: &Cgroup, places: &[&Cgroup]) -> Result<()> {
        let mut transaction = self.changing()?;
        let mut entry = transaction.starting_entry(cgroup.id, &cgroup.path)?;
        let Some(adopted) = entry.adoption.clone() else { return Ok(()) };
        // Pins may have been lost since the base was committed, and nothing may go before ours is in force.
        transaction.commit(&[Update { stored: true, ..Update::write(cgroup.id, entry.clone())? }], None)?;
        for place in places {
            for id in attached(place.as_fd()).lift()?.1.into_iter().filter(|id| adopted.programs.contains(id)) {
                let detached =
                    Program::by_id(id).and_then(|program| program.map_or(Ok(()), |it| detach(place.as_fd(), &it)));
                if let Err(error) = detached
                    && attached(place.as_fd()).lift()?.1.contains(&id)
                {
                    return Err(Error::Incomplete(format!("program {id} stays, held by its owner's link: {error}")));
                }
            }
        }
        entry.adoption = Some(cgdev_state::Adoption { unfinished: false, programs: Vec::new(), ..adopted });
        transaction.commit(&[Update::write(cgroup.id, entry)?], None)
    }
}

/// Makes the base allow only what it and `theirs` both do, and gives the denies that go beyond either.
fn narrow_base(entry: &mut Entry, theirs: &Table) -> Result<Vec<Rule>> {
    let mut old = RuleSet::default();
    (old.default, old.base) = (entry.rules.default, entry.rules.base.clone());
    let both = old.table()?.intersect(theirs)?;
    let (default, mut base) = both.describe()?;
    // A deny by name has to go on following its device.
    let holds = |rule: &Rule| {
        rule.selectors().all(|(devices, bits)| both.find(devices, |it| it.permitted().intersects(bits)).is_none())
    };
    base.extend(
        old.base.into_iter().filter(|rule| rule.name().is_some() && rule.verdict() == Verdict::Deny && holds(rule)),
    );
    let count = entry.rules.rule_count();
    (entry.rules.default, entry.rules.base) = (default, base);
    entry.rules.check_growth(count)?;

    let kept = both.map(|passing| {
        let lost: Access =
            requests_within(Access::all()).into_iter().filter(|&request| passing.passes(request)).collect();
        Requests::permitting(Access::all() - (lost - passing.permitted()))
    });
    Ok(Table::uniform(Requests::ALL).rules_to_reach(&kept)?)
}

/// The allowing edits that `ours` honours somewhere that `theirs` did not.
fn widened(entry: &Entry, ours: &Table, theirs: &Table) -> Result<Vec<OwnedRule>> {
    let gained = ours.zip(theirs, |ours, theirs| ours & !theirs)?;
    let gains = |(devices, bits)| {
        requests_within(bits).into_iter().any(|request| gained.find(devices, |it| it.passes(request)).is_some())
    };
    let allows = entry.rules.rules().filter(|(owner, rule)| owner.is_some() && rule.verdict() == Verdict::Allow);
    let widened = allows.filter(|(_, rule)| rule.selectors().any(gains));
    Ok(widened.map(|(owner, rule)| OwnedRule { owner: owner.cloned(), rule: rule.clone() }).collect())
}
