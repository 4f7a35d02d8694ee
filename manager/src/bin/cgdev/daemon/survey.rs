//! Polls the accelerators' health, and follows the inventory for those who watch it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cgdev::{Condition, Result};
use cgdev_proto::v1;
use tokio::sync::{mpsc, watch};
use tonic::Status;

use super::api::{Replies, failure, inventory, stopping};
use super::chore::{self, Bell};
use super::{Daemon, log};

const SETTLE: Duration = Duration::from_millis(50);

/// An inventory, and when taking it began.
type Taken = Option<(Instant, Result<v1::Inventory, Status>)>;

#[derive(Default)]
pub(super) struct Survey {
    pub(super) health: Bell,
    pub(super) inventory: Bell,
    latest: watch::Sender<Taken>,
}

pub(super) fn start(daemon: &Arc<Daemon>) -> Result<()> {
    chore::spawn(daemon, "health", |daemon| {
        let mut known = Vec::new();
        daemon.survey.health.serve(SETTLE, chore::LONGEST_REST, || {
            poll_health(daemon, &mut known);
            daemon.survey.inventory.ring();
            daemon.settings.health_interval
        })
    })?;
    chore::spawn(daemon, "inventory", |daemon| {
        daemon.survey.inventory.serve(SETTLE, chore::LONGEST_REST, || {
            // Any change may be a claim, so this runs often, and must cost nothing where nobody looks.
            if daemon.settings.metrics.is_some() || daemon.survey.latest.receiver_count() > 0 {
                take_inventory(daemon);
            }
            daemon.settings.sweep_interval
        })
    })
}

fn poll_health(daemon: &Daemon, known: &mut Vec<Condition>) {
    let conditions = match daemon.manager.health(&[]) {
        Ok(conditions) => conditions,
        Err(error) => {
            daemon.heed(&error);
            return tracing::warn!("cannot check the accelerators: {}", log::explained(&error));
        }
    };
    for now in &conditions {
        let before = known.iter().find(|before| before.name == now.name);
        let fit = before.is_none_or(Condition::is_usable);
        if fit != now.is_usable() || (!fit && before.is_some_and(|before| before.health != now.health)) {
            let quarantine = now.quarantine.as_ref().map(|why| format!(", and quarantined for {why:?}"));
            tracing::info!("{} is {}{}", now.name, now.health, quarantine.unwrap_or_default());
        }
    }
    if daemon.settings.metrics.is_some() {
        daemon.metrics.set_health(conditions.clone(), daemon.manager.stats(&[]).unwrap_or_default());
    }
    *known = conditions;
}

fn take_inventory(daemon: &Daemon) {
    let (start, devices) = (Instant::now(), daemon.manager.devices());
    if let Ok(devices) = &devices
        && daemon.settings.metrics.is_some()
        && let Ok(claims) = daemon.manager.claims()
    {
        daemon.metrics.set_inventory(devices.kinds.clone(), claims.len());
    }
    daemon.survey.latest.send_replace(Some((start, devices.as_ref().map(inventory).map_err(failure))));
}

impl Daemon {
    /// The inventory as it is now, and after each change. A slow watcher skips to the latest.
    pub(super) fn watch_inventory(self: &Arc<Self>) -> Replies<v1::Inventory> {
        let (since, mut latest) = (Instant::now(), self.survey.latest.subscribe());
        self.survey.inventory.ring();
        let (daemon, (sender, replies)) = (Arc::clone(self), mpsc::channel(1));
        tokio::spawn(async move {
            let mut sent = None;
            loop {
                let taken = tokio::select! {
                    _ = latest.changed() => latest.borrow_and_update().clone(),
                    () = daemon.stopped() => Some((since, Err(stopping()))),
                    () = sender.closed() => return,
                };
                let Some((_, found)) = taken.filter(|(start, _)| *start >= since) else { continue };
                if sent.is_some() && found.as_ref().ok() == sent.as_ref() {
                    continue;
                }
                sent = found.as_ref().ok().cloned();
                if sender.send(found).await.is_err() || sent.is_none() {
                    return;
                }
            }
        });
        replies.into()
    }
}
