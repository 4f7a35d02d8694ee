//! The node service: the [`Manager`] over gRPC, kept in line with the host by events.
//!
//! One thread runs the sockets. Every call of the manager blocks, so it runs on another: a request on tokio's blocking
//! threads, and each background task on its own. A vendor's library that hangs thus stops only what needs it.

mod api;
mod chore;
pub(crate) mod client;
mod denials;
mod log;
mod metrics;
mod reconcile;
mod scrape;
pub(crate) mod settings;
mod socket;
mod survey;
mod watchers;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cgdev::{Error, Manager, Result};
use cgdev_state::Text;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use self::api::Calls;
use self::metrics::Metrics;
use self::reconcile::Reconciler;
use self::settings::Settings;
use self::socket::{Socket, StoreClaim};
use self::survey::Survey;
use self::watchers::Watchers;
use crate::error::cannot;

/// How long replies and background work get at the end. Cutting either short is as safe as a crash.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// What the daemon's parts share.
struct Daemon {
    manager: Manager,
    settings: Settings,
    calls: Calls,
    metrics: Metrics,
    reconciler: Reconciler,
    survey: Survey,
    watchers: Watchers,
    /// Whether the last recovery found a store that takes changes.
    serving: watch::Sender<bool>,
    stopping: watch::Sender<bool>,
}

impl Daemon {
    async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|&stopping| stopping).await;
    }
}

/// Serves until SIGTERM or SIGINT.
pub(crate) fn run(manager: Manager, socket: &Path, settings: Settings) -> Result<()> {
    log::start();
    let _claim = StoreClaim::take(&manager.config().state_dir)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(cannot("start the daemon's runtime"))?;
    let daemon = Arc::new(Daemon {
        manager,
        settings,
        calls: Calls::default(),
        metrics: Metrics::default(),
        reconciler: Reconciler::default(),
        survey: Survey::default(),
        watchers: Watchers::default(),
        serving: watch::Sender::new(false),
        stopping: watch::Sender::new(false),
    });
    let served = runtime.block_on(serve(&daemon, socket));
    daemon.reconciler.stop(LAST_WORDS);
    // Dropping the runtime would wait for calls that hang in a vendor's library.
    runtime.shutdown_background();
    served
}

async fn serve(daemon: &Arc<Daemon>, path: &Path) -> Result<()> {
    let mut told_to_stop = std::pin::pin!(interruption()?);
    // Bound first, so that clients wait for the recovery instead of failing.
    let socket = Socket::bind(path)?;
    if let Some(address) = daemon.settings.metrics {
        scrape::start(daemon, address).await?;
    }
    tokio::spawn(feed_watchdog());
    tokio::select! {
        started = start(daemon) => started?,
        () = &mut told_to_stop => return Ok(()),
    }

    let mut server = tokio::spawn(api::serve(Arc::clone(daemon), socket.accept(daemon)));
    tracing::info!("listening on {}", Text(path.display()));
    notify(NotifyState::Ready);
    tokio::select! {
        () = told_to_stop => {}
        ended = &mut server => {
            ended.map_err(Error::system)??;
            return Err(Error::Incomplete("the server ended by itself".to_owned()));
        }
    }

    notify(NotifyState::Stopping);
    tracing::info!("stopping; every filter stays attached");
    daemon.stopping.send_replace(true);
    let finished =
        timeout(daemon.manager.config().lock_timeout.saturating_add(LAST_WORDS), daemon.calls.finish()).await;
    let _ = timeout(LAST_WORDS, server).await;
    finished.map_err(|_| Error::Incomplete("stopped without a change that was still waiting".to_owned()))
}

/// Catches SIGTERM and SIGINT from now on, and ends at the first.
fn interruption() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).map_err(cannot("listen for signals"));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () }
    })
}

/// Recovers, and starts the background tasks.
async fn start(daemon: &Arc<Daemon>) -> Result<()> {
    let patience = daemon.manager.config().lock_timeout;
    let (recovered, first_recovery) = oneshot::channel();
    reconcile::start(daemon, recovered)?;
    match timeout(patience, first_recovery).await {
        Ok(recovered) => recovered.map_err(Error::system)??,
        Err(_) => tracing::warn!("recovery has not ended after {patience:?}, and goes on in the background"),
    }
    let (tried, first_try) = oneshot::channel();
    denials::start(daemon, tried)?;
    let _ = timeout(patience, first_try).await;
    survey::start(daemon)
}

/// It vouches only for the thread that runs the sockets: a restart would cure no hung device.
async fn feed_watchdog() {
    let Some(period) = sd_notify::watchdog_enabled() else { return };
    loop {
        notify(NotifyState::Watchdog);
        tokio::time::sleep(period / 3).await;
    }
}

fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify the service manager: {error}");
    }
}

/// The name that a variant has in JSON.
fn word(variant: impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}
