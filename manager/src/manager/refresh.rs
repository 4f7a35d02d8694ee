//! Looks the stored names up again, because dynamic majors and disk minors move.

use cgdev_state::{Entry, Named, Referent, Subject};
use rustc_hash::FxHashMap;

use super::fence::{renew_holdings, renewed_fence};
use crate::names::{Resolver, making_nodes};
use crate::{Error, Name, Resolution, Rule, Text, Verdict};

/// What a name stands for now.
enum Found {
    /// The stable name, and its devices.
    Devices(Name, Vec<Referent>),
    Nothing,
    /// The look-up failed or was partial, which changes nothing.
    Unknown(String),
}

/// The answers for the names of some entries, gathered outside the lock.
pub(super) struct Lookups<'a> {
    resolver: Resolver<'a>,
    found: FxHashMap<(Name, Verdict), Option<Found>>,
    fence_wanted: bool,
    /// Why discovery failed, if a fence needed it.
    undiscovered: Option<String>,
}

/// What looking again did to an entry.
#[derive(Default)]
pub(super) struct Refreshed {
    pub(super) moved: Vec<String>,
    pub(super) lost_denies: Vec<String>,
    pub(super) unchecked: Vec<String>,
}

impl<'a> Lookups<'a> {
    pub(super) fn new(resolver: Resolver<'a>) -> Self {
        Self { resolver, found: FxHashMap::default(), fence_wanted: false, undiscovered: None }
    }

    /// Notes what the entry needs looked up.
    pub(super) fn want(&mut self, entry: &Entry) {
        self.fence_wanted |= entry.rules.fence.is_some();
        for (_, rule) in entry.rules.rules() {
            rule.name().map(|name| self.found.entry((name.clone(), rule.verdict())).or_default());
        }
    }

    /// Leaves accelerators and fences as they are stored.
    pub(super) fn forgo_discovery(&mut self) {
        self.found.retain(|(name, _), _| !matches!(name, Name::Accelerator(_)));
        self.fence_wanted = false;
    }

    pub(super) fn look_up(&mut self) {
        for ((name, verdict), found) in &mut self.found {
            *found = Some(match self.resolver.resolve(name, *verdict) {
                Ok((name, referents)) => Found::Devices(name, referents),
                Err(error @ Error::NoDevice(_)) if self.resolver.may_be_hidden(name) => {
                    Found::Unknown(format!("{error} in this process's /dev, which is not the host's"))
                }
                Err(Error::NoDevice(_)) => Found::Nothing,
                Err(Error::Invalid(_)) if matches!(name, Name::Path(_)) => Found::Nothing,
                Err(error) => Found::Unknown(error.to_string()),
            });
        }
        let discovered = self.fence_wanted.then(|| self.resolver.for_fence());
        self.undiscovered = discovered.and_then(Result::err).map(|error| error.to_string());
    }

    pub(super) fn apply(&self, entry: &mut Entry) -> Refreshed {
        let mut refreshed = Refreshed::default();
        for rule in &mut entry.rules.base {
            self.renew(rule, &mut refreshed);
        }
        for (owner, rules) in &mut entry.rules.edits {
            // Withdrawing a generic resource takes nothing from the job that has claimed it.
            for rule in rules.iter_mut().filter(|rule| owner.claim().is_none() || !self.is_withdrawn(rule)) {
                self.renew(rule, &mut refreshed);
            }
        }
        match (&mut entry.rules.fence, &self.undiscovered, self.resolver.discovered()) {
            (Some(fence), None, Some(inventory)) => {
                let renewed = renewed_fence(Some(fence), inventory, &self.resolver);
                if renewed != *fence {
                    refreshed.moved.push("the host's accelerators have changed".to_owned());
                    *fence = renewed;
                }
                entry.claims.iter_mut().for_each(|claim| renew_holdings(claim, inventory));
            }
            (Some(_), Some(why), _) => refreshed.unchecked.push(why.clone()),
            _ => {}
        }
        if !refreshed.moved.is_empty() {
            entry.rules.tidy();
        }
        for found in [&mut refreshed.lost_denies, &mut refreshed.unchecked] {
            found.sort();
            found.dedup();
        }
        refreshed
    }

    fn is_withdrawn(&self, rule: &Rule) -> bool {
        let (Some(Name::Accelerator(name)), Some(inventory)) = (rule.name(), self.resolver.discovered()) else {
            return false;
        };
        name.parse().is_ok_and(|name| inventory.is_withdrawn(&name))
    }

    fn renew(&self, rule: &mut Rule, refreshed: &mut Refreshed) {
        if let Some(renewed) = self.renewed(rule, refreshed) {
            *rule = renewed;
        }
    }

    fn renewed(&self, rule: &Rule, refreshed: &mut Refreshed) -> Option<Rule> {
        let named = Subject::of(rule).named()?;
        let mut name = &named.name;
        let (resolution, referents) = match self.found.get(&(named.name.clone(), rule.verdict()))?.as_ref()? {
            Found::Unknown(why) => {
                refreshed.unchecked.push(why.clone());
                return None;
            }
            // A pending name may still be the index that was typed. A stored id that reads as one has lost its device.
            Found::Devices(stable, referents) if *stable == named.name || named.resolution == Resolution::Pending => {
                name = stable;
                (Resolution::Resolved, referents.clone())
            }
            _ if named.resolution == Resolution::Pending => return None,
            _ if rule.verdict() == Verdict::Deny => {
                refreshed
                    .lost_denies
                    .push(format!("{} no longer resolves, so `{rule}` keeps its old numbers", Text(&named.name)));
                (Resolution::Lost, named.referents.clone())
            }
            _ => (if named.optional { Resolution::Pending } else { Resolution::Lost }, Vec::new()),
        };
        let subject = Subject::Named(Box::new(Named { name: name.clone(), resolution, referents, ..*named }));
        let renewed = making_nodes(subject.into_rule(rule.verdict(), rule.access()), named.create_nodes);
        if !renewed.selectors().eq(rule.selectors()) {
            refreshed.moved.push(format!("`{rule}` is now `{renewed}`"));
        }
        Some(renewed)
    }
}
