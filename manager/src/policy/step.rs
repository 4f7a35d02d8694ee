//! Makes a batch out of steps. Changes to policies are steps, and so are the next layer's claims and releases.

use cgdev_state::limits::MAX_BATCH_CLAIMS;
use cgdev_state::{CgroupPath, LimitError, StoredClaim};

use super::batch_size::BatchSize;
use super::claimed::Claimed;
use super::draft::{Draft, Drafted};
use super::persistent::prepare_targets;
use crate::error::{Error, Outcome, Result};
use crate::resolve::Resolver;
use crate::store::{NO_CGROUP, Operation, Transaction, Update, Writer};

/// One part of a batch. Its methods are called in this order, those up to [`draft`](Self::draft) once in each pass.
pub(crate) trait Step {
    /// Whether it needs the draft's claimants. Finding them searches the whole store.
    fn concerns_claims(&self) -> bool {
        false
    }

    /// Whether its look-up asks the drivers. An earlier step may be the one that discovers the accelerators.
    fn asks_drivers(&self) -> bool {
        false
    }

    /// Without the lock: looks up names, and asks drivers.
    fn look_up(&mut self, _resolver: &Resolver<'_>, _size: &mut BatchSize) -> Result<()> {
        Ok(())
    }

    /// Under the lock, before anything is drafted. It may commit what is due even if the batch fails.
    fn prepare(&mut self, _tx: &mut Transaction<'_>, _resolver: &Resolver<'_>) -> Result<()> {
        Ok(())
    }

    /// The cgroup whose persistent policy has to be in force first: its id if it exists, and its path.
    fn target(&self) -> Option<(Option<u64>, &CgroupPath)> {
        None
    }

    /// Adds itself to what the steps before it have drafted.
    fn draft(&mut self, draft: &mut Draft, tx: &Transaction<'_>, resolver: &Resolver<'_>) -> Result<()>;

    /// After the commit, for each of its outcomes. `update` is what the whole batch made of the outcome's cgroup.
    fn report(&self, claimed: &Claimed<'_, '_>, resolver: &Resolver<'_>, update: &Update, outcome: &mut Outcome);

    /// The same without the lock: makes nodes, and looks for holders.
    fn finish(&self, writer: &Writer, update: &Update, outcome: &mut Outcome);
}

/// Makes all the steps as one batch, or none.
pub(crate) fn apply(writer: &Writer, steps: Vec<Box<dyn Step>>) -> Result<Vec<Outcome>> {
    writer.run(Apply { steps, pruned: Vec::new(), drafted: Drafted::default(), authors: Vec::new() })
}

/// Refuses too many claims and releases for one batch. Each goes over all stored claims, under the lock.
pub(crate) fn check_claim_count(count: usize) -> Result<()> {
    if count > MAX_BATCH_CLAIMS { Err(LimitError::BatchClaims.into()) } else { Ok(()) }
}

/// [`Writer::run`] calls the four methods below, in order.
struct Apply {
    steps: Vec<Box<dyn Step>>,
    /// The claims that any pass has pruned.
    pruned: Vec<StoredClaim>,
    drafted: Drafted,
    /// For each outcome, the position of its step.
    authors: Vec<usize>,
}

impl Operation for Apply {
    type Output = Vec<Outcome>;

    fn look_up(&mut self, resolver: &mut Resolver<'_>) -> Result<()> {
        if self.steps.iter().any(|step| step.asks_drivers()) {
            resolver.keep_nvml();
        }
        let mut size = BatchSize::new(resolver.config.max_batch_size);
        self.steps.iter_mut().try_for_each(|step| step.look_up(resolver, &mut size))
    }

    fn check(&mut self, tx: &mut Transaction<'_>, resolver: &mut Resolver<'_>) -> Result<bool> {
        let concerns_claims = self.steps.iter().any(|step| step.concerns_claims());
        let claimants = concerns_claims.then(|| tx.prune_claimants(&mut self.pruned)).transpose()?;
        self.steps.iter_mut().try_for_each(|step| step.prepare(tx, resolver))?;
        let guards = if concerns_claims { tx.guards()? } else { Vec::new() };
        if !prepare_targets(tx, resolver, self.steps.iter().filter_map(|step| step.target()))?
            || claimants
                .as_ref()
                .is_some_and(|all| !resolver.agrees_with(all.iter().map(|(_, entry)| entry).chain(&guards)))
        {
            return Ok(false);
        }
        let mut draft = Draft::new(claimants, self.pruned.clone(), resolver.config.max_batch_size);
        self.authors.clear();
        let drafted = self.steps.iter_mut().enumerate().try_for_each(|(position, step)| {
            step.draft(&mut draft, tx, resolver).map(|()| self.authors.resize(draft.outcome_count(), position))
        });
        // An error that follows a provisional step may not recur once that step is settled.
        if draft.is_provisional {
            return Ok(false);
        }
        self.drafted = drafted.and_then(|()| draft.lower(tx))?;
        // A device that has appeared since the last recovery is closed no later than it is claimed.
        let fence =
            resolver.discovered().filter(|_| !guards.is_empty()).map(|it| tx.claimants().map(|all| it.fence(&all)));
        if let Some(fence) = fence.transpose()? {
            let renewed = guards.iter().map(|guard| resolver.refresh(guard, Some(&fence), |_| false).0);
            for (renewed, _) in renewed.zip(&guards).filter(|(new, old)| new != *old) {
                self.drafted.batch.updates.push(Update::of(NO_CGROUP, renewed)?);
            }
        }
        Ok(true)
    }

    fn commit(&mut self, tx: &mut Transaction<'_>, resolver: &Resolver<'_>) -> Result<Vec<Outcome>> {
        tx.commit_as(std::mem::take(&mut self.drafted.events), &self.drafted.batch)?;
        let (claimed, mut outcomes) = (Claimed::new(tx), std::mem::take(&mut self.drafted.outcomes));
        for ((step, update), outcome) in self.origins().zip(&mut outcomes) {
            outcome.unrestricted = update.desired().is_none_or(|desired| desired.table.is_unrestricted());
            step.report(&claimed, resolver, update, outcome);
        }
        Ok(outcomes)
    }

    fn finish(self, mut outcomes: Vec<Outcome>, writer: &Writer) -> Result<Vec<Outcome>> {
        self.origins().zip(&mut outcomes).for_each(|((step, update), outcome)| step.finish(writer, update, outcome));
        let is_met = outcomes.iter().all(|outcome| outcome.shortfalls.is_empty());
        if is_met { Ok(outcomes) } else { Err(Error::Unmet(outcomes)) }
    }
}

impl Apply {
    /// For each outcome, its step and the update of its cgroup.
    fn origins(&self) -> impl Iterator<Item = (&dyn Step, &Update)> {
        let Drafted { batch, positions, .. } = &self.drafted;
        self.authors.iter().zip(positions).map(|(&step, &update)| (&*self.steps[step], &batch.updates[update]))
    }
}
