//! The [`Manager`], one file for each thing that it does.

pub(crate) mod accelerators;
pub(crate) mod adopt;
mod batch;
mod blockers;
pub(crate) mod check;
mod claim;
mod claimants;
pub(crate) mod enclosure;
mod fence;
mod firmware;
mod health;
mod hook;
mod locate;
mod nodes;
mod pass;
mod picker;
mod plan;
mod quarantine;
mod recover;
mod refresh;
mod release;
mod repair;
pub(crate) mod report;
mod revoke;
pub(crate) mod standing;
pub(crate) mod state;
pub(crate) mod watch;
pub(crate) mod who_can;

use std::sync::Arc;

use crate::cgroup::{Hierarchy, Located};
use crate::ledger::{Intent, Ledger, Transaction};
use crate::names::Resolver;
use crate::{Change, Config, Device, Error, Outcome, Policy, Result, Target, host};

/// Holds each cgroup's device rules, checkpoints them and has the kernel enforce them.
///
/// Calls block, and none starts a thread, so a runtime may use it before it forks. Clones share everything. Any number
/// of managers, in any number of processes, may use one store. Dropping one detaches nothing.
///
/// When a change returns `Ok` it is durable and in force.
#[derive(Clone, Debug)]
pub struct Manager {
    config: Arc<Config>,
    ledger: Arc<Ledger>,
    dry_run: bool,
}

impl Manager {
    /// Checks for privilege and finds the cgroup2 mount. The store is created by the first change.
    pub fn open(config: Config) -> Result<Self> {
        host::check_privilege()?;
        Ok(Self { ledger: Arc::new(Ledger::open(&config)?), config: Arc::new(config), dry_run: false })
    }

    /// A manager whose calls report what they would do, and change nothing.
    #[must_use]
    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    /// What it was opened with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Replaces the cgroup's base, clears the edits of the default owner, and keeps all others.
    pub fn set(&self, target: impl Into<Target>, policy: Policy) -> Result<Outcome> {
        self.apply(Change::set(target, policy))
    }

    /// Allows the devices, all or none, as the default owner.
    ///
    /// If anything else still blocks one, the edits are stored all the same and the error is [`Error::Unmet`].
    pub fn allow(&self, target: impl Into<Target>, devices: impl IntoIterator<Item = Device>) -> Result<Outcome> {
        self.apply(Change::allow(target, devices))
    }

    /// Denies the devices, all or none, as the default owner. What is open already stays usable: see [`Change::kill`].
    pub fn deny(&self, target: impl Into<Target>, devices: impl IntoIterator<Item = Device>) -> Result<Outcome> {
        self.apply(Change::deny(target, devices))
    }

    /// Drops the cgroup's policy and its filter. An adopted cgroup goes back to what was adopted.
    pub fn remove(&self, target: impl Into<Target>) -> Result<Outcome> {
        self.apply(Change::remove(target))
    }

    /// Makes one change.
    pub fn apply(&self, change: Change) -> Result<Outcome> {
        Ok(self.batch([change])?.remove(0))
    }

    pub(crate) fn hierarchy(&self) -> &Hierarchy {
        &self.ledger.hierarchy
    }

    fn resolver(&self) -> Resolver<'_> {
        Resolver::new(&self.config)
    }

    fn reading(&self) -> Result<Transaction<'_>> {
        self.ledger.begin(Intent::Read)
    }

    fn changing(&self) -> Result<Transaction<'_>> {
        self.ledger.begin(if self.dry_run { Intent::Rehearse } else { Intent::Change })
    }

    /// Locates a cgroup that is to be changed.
    fn changeable(&self, target: &Target) -> Result<Located> {
        match self.hierarchy().locate(target)? {
            Located::Live(cgroup) if self.hierarchy().is_top(&cgroup) && !self.config.allow_root => {
                Err(Error::RootCgroup)
            }
            located => Ok(located),
        }
    }
}
