//! The agent's loop. It gathers all news that has come, reconciles once, and answers the runtime.
//!
//! It writes no file: after a restart it reads what the daemon has, and works everything out again.

mod denials;
mod guard;
mod known;
mod pass;
mod plan;
mod reconcile;
mod settings;
mod step;
mod stored;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cgdev_state::Text;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use self::known::{Concerned, Known};
use self::pass::FailedGrants;
use self::reconcile::Reconciled;
use self::settings::Mode;
pub use self::settings::Settings;
use self::stored::Stored;
use crate::cgroups::{Hierarchy, Tree};
use crate::events::{Events, Reason, Recorder};
use crate::kubelet::Kubelet;
use crate::manager::{self, Manager};
use crate::metrics::Metrics;
use crate::nri::{self, Sighting};
use crate::pod::Uid;
use crate::{cluster, http, vendors};

/// How often the daemon is asked anew what it has, for what no event told of.
const SWEEP: Duration = Duration::from_secs(60);
/// How often while an id is unmapped. When NVML comes and names the slices, the daemon's inventory stays the same.
const UNMAPPED_SWEEP: Duration = Duration::from_secs(5);
/// How soon all is tried again while the node is not as it should be, or a pod's claims are being prepared.
const RETRY: Duration = Duration::from_secs(1);
/// The most news that waits, and so that one round takes.
const QUEUE: usize = 1024;

enum News {
    Cluster(cluster::News),
    Daemon(manager::News),
    Runtime(Sighting),
    /// A pod's cgroup has come or gone.
    Cgroups,
}

impl From<cluster::News> for News {
    fn from(news: cluster::News) -> Self {
        Self::Cluster(news)
    }
}

impl From<manager::News> for News {
    fn from(news: manager::News) -> Self {
        Self::Daemon(news)
    }
}

impl From<Sighting> for News {
    fn from(sighting: Sighting) -> Self {
        Self::Runtime(sighting)
    }
}

/// A pod or a container that the runtime holds.
struct Waiting {
    uid: Uid,
    is_creation: bool,
    answer: oneshot::Sender<Result<(), String>>,
}

struct Agent {
    settings: Settings,
    manager: Manager,
    kubelet: Kubelet,
    hierarchy: Hierarchy,
    events: Events,
    metrics: Arc<Metrics>,
    known: Known,
    tree: Tree,
    /// `None` until the daemon has been asked, and after it may have changed by itself.
    stored: Option<Stored>,
    /// By a top cgroup's id.
    guarded: HashMap<u64, guard::LastSet>,
    /// The pods that were admitted below an enforcing guard, until it is known whether they had started by then.
    admitted: BTreeSet<Uid>,
    /// The pods that the runtime has shown with no container, until a round has admitted them.
    starting: BTreeSet<Uid>,
    failed_grants: FailedGrants,
    /// The pods for which a step has failed. Every round has them, since another pod's admission may wait for that step.
    failed_pods: BTreeSet<Uid>,
}

/// Runs until SIGTERM or SIGINT, which leave the node as it is.
pub async fn run(settings: Settings) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (metrics, (to, news)) = (Arc::new(Metrics::new()), mpsc::channel(QUEUE));
    if let Some(address) = settings.listen {
        let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        tokio::spawn(http::serve(listener, Arc::clone(&metrics)));
    }
    let client = kube::Client::try_default().await.context("cannot tell where the API server is")?;
    cluster::watch(&client, &settings.node_name, &to);
    let manager = manager::start(&settings.socket, &to)?;
    tokio::spawn(nri::serve(settings.nri_socket.clone(), to.clone(), Arc::clone(&metrics)));
    let changed = move || _ = to.blocking_send(News::Cgroups);
    let hierarchy = Hierarchy::new(settings.cgroup_mount.clone(), settings.pods_cgroup.as_deref(), changed)?;
    let (kubelet, events) =
        (Kubelet::new(&settings.kubelet_root)?, Events::start(client, &settings.node_name, metrics.clone()));
    let (known, tree, stored, guarded, admitted, starting, failed_grants, failed_pods) = Default::default();
    let agent = Agent {
        settings,
        manager,
        kubelet,
        hierarchy,
        events,
        metrics,
        known,
        tree,
        stored,
        guarded,
        admitted,
        starting,
        failed_grants,
        failed_pods,
    };
    tokio::select! {
        () = agent.turn(news) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}

impl Agent {
    async fn turn(mut self, mut news: mpsc::Receiver<News>) {
        let (mut sweep, mut retry, mut lacking) = (Instant::now(), None, Some(String::new()));
        loop {
            let (mut gathered, mut concerned, mut waiting) = (Vec::new(), Concerned::default(), Vec::new());
            let _ = timeout_at(retry.unwrap_or(sweep).min(sweep), news.recv_many(&mut gathered, QUEUE)).await;
            let is_due =
                gathered.into_iter().fold(false, |is_due, it| self.note(it, &mut concerned, &mut waiting) | is_due);
            let now = Instant::now();
            if sweep <= now {
                (self.stored, sweep, concerned.all) = (None, now + SWEEP, true);
            }
            concerned.all |= retry.take_if(|retry| *retry <= now).is_some();
            if !(is_due || concerned.all || !concerned.pods.is_empty()) {
                continue;
            }

            // The round may end their hold, so it has to try each.
            concerned.pods.extend(self.starting.iter().cloned());
            let is_whole = concerned.all;
            let result = self.reconcile(concerned).await.map_err(|error| format!("{error:#}"));
            waiting.into_iter().for_each(|waiting| self.answer(waiting, &result));
            if let Ok(Reconciled { has_allocations: true, failures, .. }) = &result {
                self.starting.retain(|uid| failures.contains_key(uid));
            }
            // A round for some pods says nothing of the others.
            let found = result.map_or_else(Some, |it| it.lacking);
            if (is_whole || found.is_some()) && found != lacking {
                match &found {
                    Some(why) => tracing::warn!("the node is not ready: {}", Text(why)),
                    None => tracing::info!("the node is ready"),
                }
                lacking = found;
            }
            self.metrics.note_turn(lacking.is_none());
            if lacking.is_some() || self.awaits_allocations() {
                retry.get_or_insert(Instant::now() + RETRY);
            }
            if self.metrics.unmapped_devices.get() > 0 {
                sweep = sweep.min(now + UNMAPPED_SWEEP);
            }
        }
    }

    /// Tells whether a round is due even if no known pod is concerned.
    fn note(&mut self, news: News, concerned: &mut Concerned, waiting: &mut Vec<Waiting>) -> bool {
        match news {
            News::Cluster(news) => self.known.note(news, concerned),
            News::Daemon(manager::News::Changed) => (self.stored, concerned.all) = (None, true),
            News::Daemon(manager::News::Denials(denials)) => denials.iter().for_each(|it| self.report_denial(it)),
            // A pod keeps its admission, so its later containers need no daemon.
            News::Runtime(Sighting { uid, is_creation: true, .. }) if !self.starting.contains(&uid) => {}
            News::Runtime(Sighting { uid, pod, is_creation, answer }) => {
                self.starting.extend(pod.containers.is_empty().then(|| uid.clone()));
                waiting.extend(answer.map(|answer| Waiting { uid: uid.clone(), is_creation, answer }));
                concerned.pods.insert(uid.clone());
                self.known.note_from_runtime(uid, pod);
            }
            News::Cgroups => return true,
        }
        false
    }

    /// Whether a pod that has yet to run has asked for devices that the kubelet has not told of.
    fn awaits_allocations(&self) -> bool {
        let awaits =
            |uid| self.known.pod(uid).is_some_and(|pod| pod.containers.is_empty() && self.kubelet.awaits(uid, pod));
        self.tree.pods.keys().any(awaits)
    }

    /// Holds back the containers of a pod that would be refused its own accelerator. The kubelet tries them again.
    fn answer(&self, Waiting { uid, is_creation, answer }: Waiting, result: &Result<Reconciled, String>) {
        let cause = result.as_ref().map_or_else(Some, |it| it.failures.get(&uid)).filter(|_| is_creation);
        let pod = self.known.pod(&uid).filter(|pod| !self.settings.exempt.contains(pod));
        let is_guarded = || self.kubelet.of(&uid).any(|it| vendors::is_guarded(&it.source));
        let refusal = cause
            .zip(pod)
            .filter(|_| self.mode(self.stored.as_ref()) == Some(Mode::Enforce) && is_guarded())
            .map(|(cause, pod)| {
                let message = format!("cgdev cannot admit the pod to its accelerators yet: {cause}");
                self.events.of_pod(&uid, pod).warn(Reason::HELD_BACK, cause, &message);
                message
            });
        let _ = answer.send(refusal.map_or(Ok(()), Err));
    }

    /// The Events of the pod that a cgroup belongs to.
    fn recorder_at(&self, cgroup: &str) -> Option<Recorder> {
        let uid = self.tree.pod_of(cgroup)?;
        Some(self.events.of_pod(&uid, self.known.pod(&uid)?))
    }
}
