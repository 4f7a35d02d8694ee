//! The questions that a damaged store can still answer in part.

use cgdev_state::checkpoint::Damage;

use super::devices::{self, Devices};
use super::history::{self, HistoryEntry, HistoryFilter};
use super::list::{self, States};
use super::state::{self, OtherFilter, State};
use crate::accelerator::AcceleratorName;
use crate::claim::{Condition, Snapshot};
use crate::error::{Claim, Error, Result};
use crate::resolve::Target;
use crate::store::{Store, Writer};

/// An answer that is whole only if there is no `damage`.
#[derive(Debug)]
#[must_use = "it may be only a part of the answer"]
#[non_exhaustive]
pub struct Partial<T> {
    /// What could be read.
    pub read: T,
    /// An [`Error::Damaged`], if the store has lost something. What was read may then be out of date, too.
    pub damage: Option<Error>,
}

impl<T> Partial<T> {
    pub(crate) fn new(read: T, store: &Store, damage: Vec<Damage>) -> Self {
        Self { read, damage: (!damage.is_empty()).then(|| Error::Damaged { folder: store.dir.clone(), damage }) }
    }

    /// The answer, or the error if it is not whole.
    pub fn whole(self) -> Result<T> {
        self.damage.map_or(Ok(self.read), Err)
    }
}

/// The [`Manager`](crate::Manager)'s questions, answered from as much of the store as can be read. It changes nothing.
#[derive(Clone, Copy, Debug)]
pub struct Readable<'a>(pub(crate) &'a Writer);

impl Readable<'_> {
    /// As [`Manager::list`](crate::Manager::list), with one cgroup's rules in memory at a time.
    ///
    /// A cgroup that has a filter and whose policy is lost is listed as [`Status::Unknown`](crate::Status::Unknown).
    pub fn list(self) -> Result<Partial<States>> {
        list::list(&self.0.store)
    }

    /// As [`Manager::state`](crate::Manager::state).
    pub fn state(self, target: impl Into<Target>) -> Result<Partial<State>> {
        state::state(&self.0.store, self.0.resolver().with_name(&target.into())?)
    }

    /// As [`Manager::other_filters`](crate::Manager::other_filters), with the cgroup's own filter too.
    pub fn filters(self, target: impl Into<Target>) -> Result<Vec<OtherFilter>> {
        state::all_filters(&self.0.store, &self.0.resolver().locate(&target.into())?.live()?)
    }

    /// As [`Manager::claims`](crate::Manager::claims).
    pub fn claims(self) -> Result<Partial<Vec<Claim>>> {
        let (snapshot, damage) = Snapshot::readable(&self.0.store.read()?)?;
        Ok(Partial::new(snapshot.claims(), &self.0.store, damage))
    }

    /// As [`Manager::history`](crate::Manager::history).
    pub fn history(self, filter: &HistoryFilter) -> Result<Partial<Vec<HistoryEntry>>> {
        history::history(self.0, filter)
    }

    /// As [`Manager::devices`](crate::Manager::devices). With damage any device may be claimed, so none counts as free.
    pub fn devices(self) -> Result<Partial<Devices>> {
        devices::devices(&self.0.store, self.0.resolver().inventory_to_ask()?)
    }

    /// As [`Manager::health`](crate::Manager::health), but it quarantines nothing.
    pub fn health(self, names: &[AcceleratorName]) -> Result<Partial<Vec<Condition>>> {
        devices::conditions(&self.0.store, self.0.resolver().inventory_to_ask()?, names)
    }
}
