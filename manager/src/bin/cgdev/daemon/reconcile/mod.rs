//! Keeps the kernel in line with the checkpoint as the host changes.
//!
//! | Event | Work |
//! |---|---|
//! | a managed cgroup is removed | prune |
//! | a persistent policy's cgroup is made, or a pin is lost | attach the filter at once, asking no driver |
//! | the store changes | learn which cgroups to watch |
//! | a filter was attached, a device or a CDI spec changes, or the sweep is due | a full recovery |

mod cgroups;
mod devices;
mod events;
mod lookout;
mod pins;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cgdev::{Disposition, Error, Manager, Problem, Report, Result};
use cgdev_state::Text;
use parking_lot::RwLock;
use sd_notify::NotifyState;
use tokio::sync::oneshot;

use self::events::Events;
use super::chore::{self, Bell};
use super::{Daemon, log, notify};

/// A driver makes its nodes one by one.
const SETTLE: Duration = Duration::from_millis(200);
/// A cgroup that appears while that chore rests is unconfined meanwhile.
const UNCONFINED_REST: Duration = Duration::from_millis(20);
/// How soon work that failed is tried again.
const RETRY: Duration = Duration::from_secs(15);
/// The most findings of one run that are logged. After a reboot there is one for every cgroup.
const MOST_LOGGED: usize = 100;

#[derive(Default)]
pub(super) struct Reconciler {
    recover: Bell,
    prune: Bell,
    attach: Bell,
    /// Each run holds it for reading.
    running: RwLock<()>,
    pins_doubted: AtomicBool,
    /// Set when folders may have come that no event tells of.
    folders_doubted: AtomicBool,
}

impl Reconciler {
    /// Whether a recovery has run since the last call, so that the reporter's pins may be others.
    pub(super) fn take_pins_doubted(&self) -> bool {
        self.pins_doubted.swap(false, Ordering::Relaxed)
    }

    /// Waits a little for runs under way, and lets no other begin.
    pub(super) fn stop(&self, patience: Duration) {
        std::mem::forget(self.running.try_write_for(patience));
    }
}

/// `recovered` hears when the first recovery has ended, and of a fault that only another configuration mends.
pub(super) fn start(daemon: &Arc<Daemon>, recovered: oneshot::Sender<Result<()>>) -> Result<()> {
    let (watching, began_watching) = std::sync::mpsc::channel::<()>();
    chore::spawn(daemon, "events", |daemon| {
        let events = Events::new(daemon);
        drop(watching);
        events.follow()
    })?;
    chore::spawn(daemon, "prune", |daemon| {
        daemon.serve_part(&daemon.reconciler.prune, chore::LONGEST_REST, "prune", Manager::prune)
    })?;
    chore::spawn(daemon, "attach", |daemon| {
        daemon.serve_part(&daemon.reconciler.attach, UNCONFINED_REST, "attach missing filters", Manager::attach_missing)
    })?;
    chore::spawn(daemon, "recover", move |daemon| {
        // Watching begins first, so that no event falls between the two.
        let _ = began_watching.recv();
        let (mut recovered, mut last_fault) = (Some(recovered), None);
        daemon.reconciler.recover.serve(SETTLE, chore::LONGEST_REST, || {
            let result = daemon.recover(&mut last_fault);
            let period = if result.is_ok() { Duration::MAX } else { RETRY };
            let hopeless = result.err().filter(|error| matches!(error, Error::NoBpffs(_)));
            recovered.take().map(|recovered| recovered.send(hopeless.map_or(Ok(()), Err)));
            period.min(daemon.settings.sweep_interval)
        })
    })
}

impl Daemon {
    /// Recovers soon if an error shows that the store has stopped taking changes.
    pub(super) fn heed(&self, error: &Error) {
        let stopped =
            matches!(error, Error::Damaged { .. } | Error::NeedsRecovery | Error::Uncertain(_) | Error::NewerFormat(_));
        if stopped && *self.serving.borrow() {
            self.reconciler.recover.ring();
        }
    }

    fn recover(&self, last_fault: &mut Option<String>) -> Result<()> {
        let result = self.reconcile(Manager::recover);
        self.reconciler.pins_doubted.store(true, Ordering::Relaxed);
        self.reconciler.folders_doubted.store(true, Ordering::Relaxed);
        let fault = match &result {
            Ok(report) => {
                self.metrics.set_drift(report);
                let damage = report.findings.iter().find(|finding| finding.problem == Problem::Damage);
                damage.map(|it| {
                    format!("{it}; the filters stay as they are, and `cgdev checkpoint repair` rebuilds the store")
                })
            }
            Err(error) => Some(log::explained(error)),
        };
        if fault != *last_fault {
            match &fault {
                Some(fault) => tracing::error!("not serving changes: {fault}"),
                None => tracing::info!("serving changes again"),
            }
            notify(NotifyState::Status(&Text(fault.as_deref().unwrap_or_default()).to_string()));
        }
        self.metrics.serving.set(fault.is_none().into());
        self.serving.send_replace(fault.is_none());
        *last_fault = fault;
        result.map(drop)
    }

    fn serve_part(&self, bell: &Bell, longest_rest: Duration, action: &str, part: fn(&Manager) -> Result<Report>) {
        bell.serve(Duration::ZERO, longest_rest, || match self.reconcile(part) {
            Ok(report) => {
                // A filter that was attached in haste may have accelerators, nodes or an adoption to see to.
                if report.findings.iter().any(|it| matches!(it.problem, Problem::Appeared | Problem::LostPin)) {
                    self.reconciler.recover.ring();
                }
                if report.is_complete() {
                    self.settings.sweep_interval
                } else {
                    RETRY.min(self.settings.sweep_interval)
                }
            }
            Err(error) => {
                self.heed(&error);
                tracing::warn!("cannot {action}: {}", log::explained(&error));
                RETRY
            }
        })
    }

    fn reconcile(&self, work: fn(&Manager) -> Result<Report>) -> Result<Report> {
        let _running = self.reconciler.running.read();
        let report = work(&self.manager)?;
        self.metrics.count_findings(&report);
        for finding in report.findings.iter().take(MOST_LOGGED) {
            match finding.disposition {
                Disposition::Mended if finding.problem == Problem::Gone => tracing::info!("pruned {finding}"),
                Disposition::Mended => tracing::info!("mended {finding}"),
                Disposition::Open => tracing::warn!("found {finding}"),
                _ => tracing::warn!("cannot mend {finding}"),
            }
        }
        if report.findings.len() > MOST_LOGGED {
            tracing::info!("and {} more findings", report.findings.len() - MOST_LOGGED);
        }
        Ok(report)
    }
}
