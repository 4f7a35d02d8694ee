//! The swaps that take links from what they enforce to what they should, and back if one fails.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cgdev_ebpf::{Loader, Program};
use rustc_hash::FxHashMap;

use super::{Goal, Transaction, Update};
use crate::error::Lift;
use crate::{CgroupPath, Error, Result};

/// A program, or no filter at all.
type Filter = Option<Rc<Program>>;

struct Step<'a> {
    id: u64,
    path: &'a CgroupPath,
    from: Filter,
    to: Filter,
}

/// Loaded and checked swaps. All that take access away come before any that gives it.
pub(super) struct Steps<'a>(Vec<Step<'a>>);

pub(super) struct Failure {
    pub(super) error: Error,
    /// Whether every link is as it was.
    pub(super) undone: bool,
}

/// Keeps one descriptor for each program, so that a batch of thousands needs few.
struct Programs<'a> {
    transaction: &'a Transaction<'a>,
    loader: Option<Loader<'a>>,
    open: FxHashMap<u32, Rc<Program>>,
    last: Option<(Goal, Rc<Program>)>,
    /// For a pair of programs, the one that allows only what both do.
    between: FxHashMap<(u32, u32), Rc<Program>>,
}

impl Programs<'_> {
    fn in_force(&mut self, cgroup: u64) -> Result<Filter> {
        let Some(id) = self.transaction.program_on(cgroup)? else { return Ok(None) };
        match self.open.get(&id) {
            Some(program) => Ok(Some(Rc::clone(program))),
            None => Ok(Program::by_id(id).lift()?.map(|program| self.keep(program))),
        }
    }

    fn load(&mut self, goal: &Goal) -> Result<Rc<Program>> {
        if let Some((_, program)) = self.last.as_ref().filter(|last| last.0 == *goal) {
            return Ok(Rc::clone(program));
        }
        let loader = match &mut self.loader {
            Some(loader) => loader,
            empty => empty.insert(self.transaction.ledger.pins().loader().lift()?),
        };
        let program = loader.program(&goal.table, goal.audit, &mut self.transaction.ledger.recent.lock()).lift()?;
        let program = self.keep(program);
        self.last = Some((goal.clone(), Rc::clone(&program)));
        Ok(program)
    }

    fn keep(&mut self, program: Program) -> Rc<Program> {
        Rc::clone(self.open.entry(program.id()).or_insert_with(|| Rc::new(program)))
    }

    /// The filter that refuses each request that either refuses. Each of its verdicts is the old one or the new one.
    fn between(&mut self, from: &Filter, to: &Filter, goal: Option<&Goal>) -> Result<Filter> {
        let (Some(old), Some(new), Some(goal)) = (from, to, goal) else { return Ok(to.clone().or(from.clone())) };
        if let Some(known) = self.between.get(&(old.id(), new.id())) {
            return Ok(Some(Rc::clone(known)));
        }
        let read = self.transaction.ledger.readings.of(old.id())?.filter(|read| !read.audit);
        let between = match read.as_ref().and_then(|read| read.table.as_ref().ok()) {
            None => Rc::clone(new),
            Some(_) if goal.audit => Rc::clone(old),
            Some(table) => self.load(&Goal { table: Arc::new(table.intersect(&goal.table)?), audit: false })?,
        };
        Ok(Some(Rc::clone(self.between.entry((old.id(), new.id())).or_insert(between))))
    }
}

fn live(updates: &[Update]) -> impl Iterator<Item = (u64, &Update)> {
    updates.iter().filter_map(|update| Some((update.id?, update)))
}

impl<'a> Steps<'a> {
    /// Checks what can be checked without loading anything.
    pub(super) fn rehearse(transaction: &Transaction<'_>, updates: &[Update]) -> Result<()> {
        for (id, update) in live(updates).filter(|(_, update)| update.after.is_some()) {
            if transaction.program_on(id)?.is_none() {
                transaction.ledger.hierarchy.reopen(id, &update.path)?.check_attachable()?;
            }
        }
        Ok(())
    }

    /// Loads every program that is needed, to go forward or back. Nothing in force changes.
    pub(super) fn prepare(transaction: &Transaction<'_>, updates: &'a [Update]) -> Result<Self> {
        let (open, between) = Default::default();
        let mut programs = Programs { transaction, loader: None, open, last: None, between };
        let (mut taking, mut giving) = (Vec::new(), Vec::new());
        let mut prepared = false;
        let several = live(updates).nth(1).is_some();
        for (id, update) in live(updates) {
            let (path, from) = (&update.path, programs.in_force(id)?);
            // A swap needs no folder that is not there already, so for swaps one check of the folders does.
            if !prepared
                && (from.is_none()
                    || transaction.witness.is_none()
                    || !transaction.ledger.folders_checked.load(Ordering::Relaxed))
            {
                transaction.ledger.pins().prepare().lift()?;
                transaction.ledger.folders_checked.store(true, Ordering::Relaxed);
                prepared = true;
            }
            if from.is_none() && update.after.is_some() {
                transaction.ledger.hierarchy.reopen(id, path)?.check_attachable()?;
            }
            let to = update.goal().map(|goal| programs.load(goal)).transpose()?;
            let between = if several { programs.between(&from, &to, update.goal())? } else { from.clone() };
            let differ = |a: &Filter, b: &Filter| a.as_ref().map(|it| it.id()) != b.as_ref().map(|it| it.id());
            if differ(&from, &between) {
                taking.push(Step { id, path, from, to: between.clone() });
            }
            // A dead link's pin has to go too.
            if differ(&between, &to) || to.is_none() {
                giving.push(Step { id, path, from: between, to });
            }
        }
        taking.append(&mut giving);
        Ok(Self(taking))
    }

    pub(super) fn take(&self, transaction: &Transaction<'_>) -> Result<(), Failure> {
        for (done, step) in self.0.iter().enumerate() {
            if let Err(error) = step.enforce(transaction, &step.to) {
                let undo =
                    |step: &Step<'_>| matches!(step.enforce(transaction, &step.from), Ok(()) | Err(Error::NoCgroup(_)));
                // Going on past a swap that stays would give a device back to one cgroup while another still has it.
                return Err(Failure { error, undone: self.0[..=done].iter().rev().all(undo) });
            }
        }
        Ok(())
    }
}

impl Step<'_> {
    fn enforce(&self, transaction: &Transaction<'_>, filter: &Filter) -> Result<()> {
        let pins = transaction.ledger.pins();
        let Some(program) = filter else { return transaction.detach(self.id) };
        let enforced = match transaction.take_link(self.id)? {
            Some(link) if link.program() == Some(program.id()) => Ok(()),
            Some(link) if link.program().is_some() => {
                link.swap(program).map(|link| transaction.link.set(Some((self.id, link))))
            }
            _ => pins.attach(transaction.ledger.hierarchy.reopen(self.id, self.path)?.as_fd(), self.id, program),
        };
        // The kernel has several errors for a cgroup that is being removed.
        enforced.lift().or_else(|error| transaction.ledger.hierarchy.reopen(self.id, self.path).and(Err(error)))
    }
}
