//! Background work that is done on request, with requests that come close together served by one run.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use cgdev::Result;
use parking_lot::{Condvar, Mutex};

use super::Daemon;
use crate::error::cannot;

/// The longest that a chore rests after a run.
pub(super) const LONGEST_REST: Duration = Duration::from_secs(5);

/// Asks for a chore to be done.
#[derive(Default)]
pub(super) struct Bell {
    rung: Mutex<bool>,
    waiter: Condvar,
}

impl Bell {
    /// A run begins after this call.
    pub(super) fn ring(&self) {
        *self.rung.lock() = true;
        self.waiter.notify_one();
    }

    /// Does `work` now, and then whenever the bell has rung or the time that it last gave has passed.
    ///
    /// `settle` lets a burst of events end first, and `longest_rest` bounds the pause after a run.
    pub(super) fn serve(&self, settle: Duration, longest_rest: Duration, mut work: impl FnMut() -> Duration) -> ! {
        loop {
            *self.rung.lock() = false;
            let start = Instant::now();
            let period = work();
            let rest = rest_after(start).min(longest_rest).min(period);
            sleep(rest);
            self.waiter.wait_while_for(&mut self.rung.lock(), |rung| !*rung, period - rest);
            sleep(settle);
        }
    }
}

/// Long enough that no storm of events keeps the store's lock from changes.
pub(super) fn rest_after(start: Instant) -> Duration {
    (start.elapsed() * 9).min(LONGEST_REST)
}

/// Starts a thread that is never waited for.
pub(super) fn spawn(daemon: &Arc<Daemon>, name: &str, work: impl FnOnce(&Daemon) + Send + 'static) -> Result<()> {
    let daemon = Arc::clone(daemon);
    // A daemon that went on without one of its tasks would only seem to work.
    let guarded = move || catch_unwind(AssertUnwindSafe(|| work(&daemon))).unwrap_or_else(|_| std::process::abort());
    std::thread::Builder::new().name(name.to_owned()).spawn(guarded).map(drop).map_err(cannot("start a thread"))
}
