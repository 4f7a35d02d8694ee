//! The client of cgdev's daemon.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use cgdev_proto::v1::manager_client::ManagerClient;
use cgdev_proto::v1::{self, Denial};
use tokio::sync::mpsc::Sender;
use tokio::time::sleep;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

/// Longer than the daemon waits for its lock.
const TIMEOUT: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(500);

pub type Manager = ManagerClient<Channel>;

/// A call that has failed, as a person is told of it.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message())]
pub struct Failed(pub Status);

// The status is not given as the source, since it prints as a dump of the transport's types.
impl From<Status> for Failed {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl Failed {
    /// Whether the fault is with the daemon or the way to it, and not with what was asked.
    pub fn is_outage(&self) -> bool {
        v1::Failure::of(&self.0).is_none() || matches!(self.0.code(), Code::Unavailable | Code::DataLoss)
    }

    /// Whether the daemon has understood the request, and changed nothing.
    pub fn is_refusal(&self) -> bool {
        !self.is_outage() && self.0.code() != Code::Unknown
    }

    /// What keeps a change that is stored all the same from its effect.
    pub fn shortfalls(&self) -> Option<Vec<v1::Shortfall>> {
        v1::Failure::of(&self.0).filter(|it| it.effect() == v1::failure::Effect::Stored).map(|it| it.shortfalls)
    }
}

/// What the daemon tells by itself.
#[derive(Debug)]
pub enum News {
    /// It has started or stopped, or the accelerators have changed.
    Changed,
    Denials(Vec<Denial>),
}

/// A channel that connects at its first call, and again after the server has restarted.
pub fn channel(socket: &Path, timeout: Duration) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("unix://{}", std::path::absolute(socket)?.display()));
    Ok(endpoint.with_context(|| format!("cannot use {}", socket.display()))?.timeout(timeout).connect_lazy())
}

/// A cgroup's path as a target, even if it starts like the daemon's mount of the hierarchy.
pub fn target(path: &str) -> String {
    format!("0::{path}")
}

/// Gives a client, and follows the daemon's streams for as long as the program runs.
pub fn start<T: From<News> + Send + 'static>(socket: &Path, to: &Sender<T>) -> Result<Manager> {
    let manager = ManagerClient::new(channel(socket, TIMEOUT)?);
    tokio::spawn(follow_inventory(manager.clone(), to.clone()));
    tokio::spawn(follow_denials(manager.clone(), to.clone()));
    Ok(manager)
}

async fn follow_inventory<T: From<News>>(mut manager: Manager, to: Sender<T>) {
    loop {
        if let Ok(stream) = manager.watch_inventory(v1::WatchInventoryRequest {}).await {
            let (mut stream, mut has_told) = (stream.into_inner(), false);
            while let Ok(Some(_)) = stream.message().await {
                has_told = to.send(News::Changed.into()).await.is_ok();
            }
            if has_told {
                let _ = to.send(News::Changed.into()).await;
            }
        }
        sleep(RETRY).await;
    }
}

async fn follow_denials<T: From<News>>(mut manager: Manager, to: Sender<T>) {
    loop {
        if let Ok(stream) = manager.watch_denials(v1::WatchDenialsRequest::default()).await {
            let mut stream = stream.into_inner();
            while let Ok(Some(message)) = stream.message().await {
                // A pod that floods must not keep the runtime's calls out of the queue.
                if to.capacity() > to.max_capacity() - 16 {
                    let _ = to.try_send(News::Denials(message.denials).into());
                }
            }
        }
        sleep(RETRY).await;
    }
}
