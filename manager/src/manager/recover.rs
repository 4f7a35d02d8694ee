//! Brings the kernel in line with the checkpoint, or only reports where they differ.

use cgdev_state::Entry;

use super::Manager;
use super::pass::{Extent, walk};
use super::refresh::Lookups;
use crate::ledger::Intent;
use crate::{Disposition, Problem, Report, Result};

impl Manager {
    /// Finishes half-made changes, attaches lost filters, looks names up again, applies persistent policies whose
    /// cgroups have appeared, and prunes what is gone.
    ///
    /// With a damaged store it changes no filter that is attached, and attaches only what it can read and is missing.
    pub fn recover(&self) -> Result<Report> {
        self.reconcile(Extent::All)
    }

    /// Reports what [`recover`](Self::recover) would do, and changes nothing.
    pub fn verify(&self) -> Result<Report> {
        self.dry_run().recover()
    }

    /// The part of recovery that drops the entries of removed cgroups, with their pins and claims.
    pub fn prune(&self) -> Result<Report> {
        self.reconcile(Extent::Gone)
    }

    /// The part of recovery that applies the persistent policies whose cgroups have appeared.
    pub(crate) fn apply_persistent(&self) -> Result<Report> {
        self.reconcile(Extent::Appeared)
    }

    /// The part of recovery that gives a filter to each cgroup that lacks one, through a lost pin or a waiting
    /// persistent policy. It works with a damaged store too.
    ///
    /// It asks no driver, since one may hang, so accelerators keep their stored numbers until the next recovery.
    pub fn attach_missing(&self) -> Result<Report> {
        self.reconcile(Extent::Unconfined)
    }

    fn reconcile(&self, extent: Extent) -> Result<Report> {
        let mut lookups = Lookups::new(self.resolver());
        let transaction = self.reading()?;
        let keys = extent.keys(&transaction);
        if keys.is_empty() && extent != Extent::All {
            return Ok(Report::default());
        }
        if extent != Extent::Gone {
            keys.iter().filter_map(|key| transaction.get(key).ok()?).for_each(|entry| lookups.want(&entry));
        }
        drop(transaction);
        if extent == Extent::Unconfined {
            lookups.forgo_discovery();
        }
        lookups.look_up();

        // Mending pays for reading the files anew, and goes on beside damage.
        let transaction = match extent {
            Extent::All | Extent::Unconfined => self.ledger.begin(Intent::Mend { for_real: !self.dry_run })?,
            _ => self.changing()?,
        };
        let (mut report, later) = walk(transaction, lookups, extent)?;
        let done = Disposition::of_mending(!self.dry_run);
        for (id, entry) in later.into_iter().filter(|_| extent != Extent::Unconfined) {
            self.finish_unlocked(id, &entry, done, &mut report);
        }
        Ok(report)
    }

    /// The parts of recovery that talk to systemd or enter a container.
    fn finish_unlocked(&self, id: u64, entry: &Entry, done: Disposition, report: &mut Report) {
        let path = Some(&entry.path);
        if entry.adoption.as_ref().is_some_and(|adoption| adoption.unfinished) {
            let what = "its adoption was interrupted";
            match self.hierarchy().reopen(id, &entry.path).and_then(|cgroup| self.take_over(&cgroup, None)) {
                Ok(_) => report.add(path, Problem::UnfinishedAdoption, done, what),
                Err(error) => {
                    report.add(path, Problem::UnfinishedAdoption, Disposition::Failed, format_args!("{what}: {error}"))
                }
            }
        }
        for shortfall in self.follow_with_nodes(id, entry, true) {
            report.add(path, Problem::Nodes, Disposition::Failed, shortfall);
        }
    }
}
