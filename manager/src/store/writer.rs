//! The one way to make a change.

use std::sync::Arc;
use std::time::Instant;

use cgdev_state::{Caller, ContainerName};
use nix::errno::Errno;

use super::transaction::Transaction;
use super::{Mode, Store};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::resolve::{RememberedNames, Resolver};

/// How often a change starts again because a look-up has gone stale, before it gives up.
const MOST_RESTARTS: usize = 32;

/// A change, as the four steps that [`Writer::run`] takes. Each step leaves what it finds in `self` for the next.
pub(crate) trait Operation: Sized {
    type Output;

    fn mode(&self) -> Mode {
        Mode::Change
    }

    /// Step 1, without the lock: looks up targets and names, and asks drivers.
    fn look_up(&mut self, _resolver: &mut Resolver<'_>) -> Result<()> {
        Ok(())
    }

    /// Step 2, under the lock: tells whether what was looked up fits the store. If not, the change starts again.
    ///
    /// It may commit what is due in any case, such as pruning or a waiting persistent policy, but not the change itself.
    fn check(&mut self, _tx: &mut Transaction<'_>, _resolver: &mut Resolver<'_>) -> Result<bool> {
        Ok(true)
    }

    /// Step 3, under the lock: builds one batch, and gives it to [`Transaction::commit`].
    fn commit(&mut self, tx: &mut Transaction<'_>, resolver: &Resolver<'_>) -> Result<Self::Output>;

    /// Step 4, without the lock: makes nodes, calls systemd and waits for holders.
    fn finish(self, output: Self::Output, _writer: &Writer) -> Result<Self::Output> {
        Ok(output)
    }
}

/// Makes changes to a store, or in a dry run only checks them.
#[derive(Clone, Debug)]
pub(crate) struct Writer {
    pub(crate) store: Arc<Store>,
    pub(crate) config: Arc<Config>,
    pub(crate) dry_run: bool,
    /// Who the history says has asked, unless that is this process.
    pub(crate) caller: Option<Arc<Caller>>,
}

impl Writer {
    /// Takes the four steps. It goes back to the first if the check fails or a look-up has gone stale.
    pub(crate) fn run<O: Operation>(&self, mut operation: O) -> Result<O::Output> {
        let (mut resolver, mut restarts) = (self.resolver(), 0);
        while restarts < MOST_RESTARTS {
            operation.look_up(&mut resolver)?;
            // These are the stored names that this step, or the check of an earlier pass, has asked for.
            resolver.look_up_noted();

            let looked_up = Instant::now();
            let mut tx = self.store.begin(operation.mode(), !self.dry_run)?;
            tx.caller = self.caller.as_deref();
            if resolver.is_current(tx.locked_at - looked_up) && operation.check(&mut tx, &mut resolver)? {
                let output = operation.commit(&mut tx, &resolver)?;
                // The last step may wait, so it holds neither the lock nor a driver's library.
                drop((tx, resolver));
                return operation.finish(output, self);
            }
            // Forgetting a discovery may shut a driver's library down, which is slow.
            drop(tx);
            // Any other pass is for a claim to examine devices that it has not examined yet, and so cannot recur for ever.
            restarts += usize::from(resolver.forget_if_stale());
        }
        Err(Error::cannot("look the devices up, since their numbers keep changing")(Errno::EAGAIN))
    }

    /// Runs a change that stores no numbers from a look-up, and so needs only the third step.
    pub(crate) fn update<T>(&self, commit: impl FnMut(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        self.run(commit)
    }

    pub(crate) fn resolver(&self) -> Resolver<'_> {
        Resolver::new(&self.config, &self.store.hierarchy, &*self.store)
    }
}

impl<T, F: FnMut(&mut Transaction<'_>) -> Result<T>> Operation for F {
    type Output = T;

    fn commit(&mut self, tx: &mut Transaction<'_>, _: &Resolver<'_>) -> Result<T> {
        self(tx)
    }
}

impl RememberedNames for Store {
    fn remembered_names(&self) -> Result<Vec<ContainerName>> {
        Ok(self.read()?.files().containers().cloned().collect())
    }
}
