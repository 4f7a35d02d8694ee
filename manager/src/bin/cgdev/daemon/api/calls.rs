//! Runs the manager's calls off the sockets' thread, each to its end.

use std::sync::Arc;

use cgdev::{Error, Manager, Result};
use tokio::sync::{RwLock, Semaphore};
use tonic::Status;

use super::receipt::Receipt;
use super::status::{failure, stopping, unavailable};
use crate::daemon::Daemon;

/// What a call may wait for. Each has threads of its own, so calls that are stuck in one hold up none in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// The store.
    Store,
    /// Accelerators' drivers and vendors' libraries.
    Drivers,
    /// Other processes: a device's holders, or systemd.
    Processes,
}

pub(in crate::daemon) struct Calls {
    lanes: [Arc<Semaphore>; 3],
    /// Each change under way holds it for reading.
    changing: Arc<RwLock<()>>,
}

impl Default for Calls {
    fn default() -> Self {
        Self { lanes: [8, 16, 128].map(|threads| Arc::new(Semaphore::new(threads))), changing: Arc::default() }
    }
}

impl Calls {
    /// Waits for the changes under way.
    pub(in crate::daemon) async fn finish(&self) {
        drop(self.changing.write().await);
    }
}

impl Daemon {
    /// Asks the manager something.
    pub(super) async fn ask<T: Send + 'static>(
        self: &Arc<Self>,
        lane: Lane,
        call: impl FnOnce(&Manager) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        tokio::select! {
            answer = self.run(lane, false, |daemon| call(&daemon.manager)) => answer,
            () = self.stopped() => Err(stopping()),
        }
    }

    /// Makes a change and records it, whether or not its caller still listens. A dry run is only a question.
    pub(super) async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        lane: Lane,
        dry_run: bool,
        receipt: Receipt,
        call: impl FnOnce(&Manager) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        if dry_run {
            return self.ask(lane, |manager| call(&manager.dry_run())).await;
        }
        self.run(lane, true, move |daemon| receipt.keep(daemon, || call(&daemon.manager))).await
    }

    async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        lane: Lane,
        changes: bool,
        call: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let (patience, threads) = (self.manager.config().lock_timeout, Arc::clone(&self.calls.lanes[lane as usize]));
        let thread = tokio::select! {
            biased;
            () = self.stopped() => return Err(stopping()),
            thread = threads.acquire_owned() => thread,
            () = tokio::time::sleep(patience) => {
                return Err(unavailable(format_args!("earlier calls have not ended after {patience:?}")));
            }
        };
        let under_way = changes.then(|| Arc::clone(&self.calls.changing).try_read_owned());
        let (under_way, daemon) = (under_way.transpose().map_err(|_| stopping())?, Arc::clone(self));
        let ended = tokio::task::spawn_blocking(move || {
            let _held = (thread, under_way);
            call(&daemon).inspect_err(|error| daemon.heed(error)).map_err(|error| failure(&error))
        });
        ended.await.unwrap_or_else(|panic| Err(failure(&Error::Incomplete(panic.to_string()))))
    }
}
