//! `daemon`: runs `cgdev daemon` in the pod, for as long as the node has no daemon of its own.
//!
//! A store has one daemon, and the node's is the better one, since it starts before the kubelet.

mod store;
mod unit;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tracing::info;

use self::store::Store;
use crate::manager;

const SOCKET: &str = "/run/cgdev/cgdev.sock";
/// The pod is in the node's pid namespace.
const NODE_ROOT: &str = "/proc/1/root";
/// The package's unit sets the same, and says why.
const SMALL_THREAD_CACHES: (&str, &str) = ("GLIBC_TUNABLES", "glibc.malloc.tcache_max=128");

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long a daemon of the node's that is not enabled may be gone, as during a restart, before the pod takes over.
const RESTART_GRACE: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Settings {
    /// Start nothing, and fail unless the daemon answers or is the node's to run
    #[arg(long)]
    probe: bool,
    /// On stopping, delete the store if this program made it and it holds nothing
    #[arg(long, env = "CGDEV_UNINSTALL")]
    uninstall: bool,
    /// Flags of `cgdev daemon`
    #[arg(last = true)]
    flags: Vec<OsString>,
}

pub async fn run(settings: Settings) -> Result<()> {
    if settings.probe {
        return probe().await;
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut told_to_stop = async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };
    let store = Store::of_node();

    if !is_enabled()? && !is_listening() {
        store.mark_if_new()?;
        let mut command = Command::new("cgdev");
        let daemon = command.envs([SMALL_THREAD_CACHES]).arg("daemon").args(&settings.flags).spawn();
        let mut daemon = daemon.context("cannot start `cgdev daemon`")?;
        tokio::select! {
            watched = until_node_has_its_own(&mut daemon) => stop(&mut daemon).and(watched)?,
            () = told_to_stop() => return shut_down(&mut daemon, settings.uninstall.then_some(&store)).await,
        }
    }
    if is_enabled()? {
        store.unmark()?;
    }
    info!("standing by, since the node has a daemon of its own");
    // The container is then started again, with fresh mounts: removing the package may have removed their directories.
    tokio::select! { gone = until_node_has_none() => gone, () = told_to_stop() => Ok(()) }
}

fn is_enabled() -> Result<bool> {
    unit::is_enabled(Path::new(NODE_ROOT)).context("cannot tell whether the node has enabled cgdev.service")
}

/// Trying the daemon's lock would tell too, but could keep the node's daemon from starting.
fn is_listening() -> bool {
    UnixStream::connect(SOCKET).is_ok()
}

/// The node's daemon tries for the lock each second, so it is in time to stop ours once that one is enabled.
async fn until_node_has_its_own(daemon: &mut Child) -> Result<()> {
    while !is_enabled()? {
        if let Some(status) = daemon.try_wait()? {
            bail!("`cgdev daemon` has ended ({status})");
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

async fn until_node_has_none() -> Result<()> {
    let mut last_seen = Instant::now();
    while last_seen.elapsed() < RESTART_GRACE {
        sleep(POLL_INTERVAL).await;
        if is_enabled()? || is_listening() {
            last_seen = Instant::now();
        }
    }
    info!("the node's daemon has gone; ending, to be started again in its place");
    Ok(())
}

async fn shut_down(daemon: &mut Child, unwanted: Option<&Store>) -> Result<()> {
    let Some(store) = unwanted else { return stop(daemon) };
    let is_empty = timeout(CALL_TIMEOUT, store::is_empty(manager::channel(SOCKET.as_ref(), CALL_TIMEOUT)?)).await;
    stop(daemon)?;
    if is_empty?.context("the store stays, since it cannot be told what it holds")? && store.delete_if_marked()? {
        info!("deleted the store and the pins");
    } else {
        info!("the store stays: it has the filters of adopted containers, or is not the chart's alone");
    }
    Ok(())
}

/// Lets the daemon finish the changes under way. Every filter stays attached.
fn stop(daemon: &mut Child) -> Result<()> {
    if daemon.try_wait()?.is_none() {
        kill(Pid::from_raw(daemon.id().try_into()?), Signal::SIGTERM)?;
        let status = daemon.wait()?;
        ensure!(status.success(), "`cgdev daemon` did not stop cleanly ({status})");
    }
    Ok(())
}

/// Any answer will do: a restart cures a daemon that hangs, and not one that cannot serve.
async fn probe() -> Result<()> {
    if !is_enabled()? {
        let mut health = HealthClient::new(manager::channel(SOCKET.as_ref(), CALL_TIMEOUT)?);
        health.check(HealthCheckRequest::default()).await.context("the daemon does not answer")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_pod_and_the_unit_give_the_daemon_the_same_variables() {
        let unit = include_str!("../../packaging/cgdev.service");
        let variables = unit.lines().filter_map(|line| line.strip_prefix("Environment=")?.split_once('='));
        assert_eq!(Vec::from_iter(variables), [super::SMALL_THREAD_CACHES]);
    }
}
