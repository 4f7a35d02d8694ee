//! A plugin of the container runtime's, which holds a pod or a container until the agent has dealt with it.

mod messages;
mod wire;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cgdev_state::Text;
use prost::Message;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tonic::Code;

use self::messages::*;
use self::wire::{Connection, PLUGIN, REQUEST, RESPONSE, RUNTIME, Received, Request, Response, Status};
use crate::metrics::Metrics;
use crate::pod::{Pod, Uid};

const RETRY: Duration = Duration::from_secs(1);
/// What a runtime that names no timeout has.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

/// What the runtime has told of a pod.
#[derive(Debug)]
pub struct Sighting {
    pub uid: Uid,
    pub pod: Pod,
    /// Whether a container is about to be created, which is the one step that may be refused.
    ///
    /// containerd 2 keeps a record of a refused sandbox, and then fails at its own next start. A refused start would end
    /// a pod that is never restarted.
    pub is_creation: bool,
    /// Present if the runtime waits. It goes on if this is dropped.
    pub answer: Option<oneshot::Sender<Result<(), String>>>,
}

/// Registers with the runtime whenever its socket is there.
pub async fn serve<T: From<Sighting>>(path: PathBuf, to: mpsc::Sender<T>, metrics: Arc<Metrics>) {
    loop {
        if let Ok(socket) = UnixStream::connect(&path).await {
            let plugin =
                Plugin { to: &to, metrics: &metrics, timeout: DEFAULT_TIMEOUT, listed: Synchronize::default() };
            let Err(error) = plugin.run(Connection::new(socket)).await;
            metrics.nri_connected.set(0);
            tracing::warn!("the runtime's NRI connection has ended: {}", Text(format!("{error:#}")));
        }
        sleep(RETRY).await;
    }
}

struct Plugin<'a, T> {
    to: &'a mpsc::Sender<T>,
    metrics: &'a Metrics,
    timeout: Duration,
    /// The parts of a `Synchronize` so far.
    listed: Synchronize,
}

impl<T: From<Sighting>> Plugin<'_, T> {
    async fn run(mut self, mut connection: Connection<UnixStream>) -> Result<Infallible> {
        let payload = Registration { name: "cgdev".into(), index: "10".into() }.encode_to_vec();
        let register =
            Request { service: "nri.pkg.api.v1alpha1.Runtime".into(), method: "RegisterPlugin".into(), payload };
        connection.send(RUNTIME, 1, REQUEST, &register).await?;
        loop {
            let Received { channel, stream, body } = connection.receive().await?;
            if channel == RUNTIME {
                let Status { code, message } = Response::decode(&*body)?.status.unwrap_or_default();
                ensure!(code == 0, "it has refused the plugin: {message}");
                continue;
            }
            let (payload, status) = match self.answer(Request::decode(&*body)?).await? {
                Ok(payload) => (payload, Status::default()),
                Err(status) => (Vec::new(), status),
            };
            connection.send(PLUGIN, stream, RESPONSE, &Response { status: Some(status), payload }).await?;
        }
    }

    async fn answer(&mut self, Request { method, payload, .. }: Request) -> Result<Result<Vec<u8>, Status>> {
        let start = match &*method {
            "Configure" => {
                let named = Duration::from_millis(Configure::decode(&*payload)?.request_timeout_milliseconds);
                self.timeout = if named.is_zero() { DEFAULT_TIMEOUT } else { named };
                let events = [RUN_POD_SANDBOX, CREATE_CONTAINER, START_CONTAINER].map(|it| 1 << (it - 1)).iter().sum();
                return Ok(Ok(Configured { events }.encode_to_vec()));
            }
            "Synchronize" => return Ok(Ok(self.synchronize(Synchronize::decode(&*payload)?).await.encode_to_vec())),
            "RunPodSandbox" | "StartContainer" => Start::decode(&*payload)?,
            // Its container has no cgroup yet, and may never run.
            "CreateContainer" => Start { container: None, ..Start::decode(&*payload)? },
            "StateChange" => match StateChange::decode(&*payload)? {
                StateChange { event: RUN_POD_SANDBOX | START_CONTAINER, pod, container } => Start { pod, container },
                _ => Start::default(),
            },
            // Any other answer is empty too, and an error would fail the container.
            _ => Start::default(),
        };
        let held_back = |message| Status { code: Code::FailedPrecondition as i32, message };
        Ok(self.start(start, method == "CreateContainer").await.map(|()| Vec::new()).map_err(held_back))
    }

    async fn synchronize(&mut self, mut part: Synchronize) -> Synchronized {
        self.listed.pods.append(&mut part.pods);
        self.listed.containers.append(&mut part.containers);
        if !part.more {
            let (Synchronize { pods, containers, .. }, mut sightings) = (std::mem::take(&mut self.listed), Vec::new());
            for sandbox in pods {
                let own = containers.iter().filter(|it| it.sandbox_id == sandbox.id).map(|it| it.id.clone()).collect();
                sightings.push(sighting(sandbox, own));
            }
            // The runtime starts nothing until it has the answer, so a busy agent goes without.
            let send = async {
                for sighting in sightings {
                    let _ = self.to.send(sighting.into()).await;
                }
            };
            let _ = timeout(self.timeout / 2, send).await;
            self.metrics.nri_connected.set(1);
            tracing::info!("registered with the runtime's NRI");
        }
        Synchronized { more: part.more }
    }

    /// A runtime drops a plugin that is late. So the pod goes on if the agent is slow, and the guard still refuses it.
    async fn start(&self, Start { pod, container }: Start, is_creation: bool) -> Result<(), String> {
        let Some(sandbox) = pod else { return Ok(()) };
        let (began, (answer, answered)) = (Instant::now(), oneshot::channel());
        let sighting = Sighting {
            is_creation,
            answer: Some(answer),
            ..sighting(sandbox, Vec::from_iter(container.map(|it| it.id)))
        };
        let ask = async {
            self.to.send(sighting.into()).await.ok()?;
            answered.await.ok()
        };
        let answer = timeout(self.timeout.mul_f32(0.75), ask).await;
        self.metrics.nri_answer.observe(began.elapsed().as_secs_f64());
        answer.ok().flatten().unwrap_or(Ok(()))
    }
}

fn sighting(Sandbox { uid, namespace, name, labels, .. }: Sandbox, containers: Vec<String>) -> Sighting {
    // A runtime does not know what the pod has asked for.
    let containers = containers.into_iter().collect();
    let pod = Pod { namespace, name, labels, containers, has_claims: true, has_requests: true };
    Sighting { uid: Uid(uid), pod, is_creation: false, answer: None }
}
