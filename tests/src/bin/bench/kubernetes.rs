//! The Kubernetes agent on a full node, against the tests' stand-ins.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cgdev::Change;
use cgdev_demo::{DemoHost, Layout};
use cgdev_proto::v1::manager_client::ManagerClient;
use cgdev_proto::v1::{self, change};
use cgdev_tests::kubernetes::{Cluster, Pod, Query};
use cgdev_tests::{Sandbox, eventually};
use serde_json::json;
use tokio::runtime::Runtime;
use tonic::transport::Channel;

use crate::daemon::request;
use crate::rules::scattered;
use crate::table::{Goal, amount, ratio};
use crate::timing::{Sample, in_bursts, in_turns, time};

const CHANGE: &str = "a new policy of 16 rules over gRPC";
/// Lets the agent and the daemon finish with what came before a measurement.
const PAUSE: Duration = Duration::from_millis(30);
/// Longer than the time between two of the agent's sweeps.
const IDLE: Duration = Duration::from_secs(70);
/// About what a real pod's object has beside the few fields of a stand-in's.
const PADDING: usize = 8 << 10;

/// A client of the cluster's daemon.
struct Daemon<'a> {
    sandbox: &'a Sandbox,
    runtime: Runtime,
    client: ManagerClient<Channel>,
}

pub fn run(sandbox: &mut Sandbox) -> Result<()> {
    DemoHost::create(sandbox.use_sysroot(), Layout::Gpus)?.add_node("dev/fuse", "misc", 229)?;
    let mut cluster = Cluster::new(sandbox);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let client = runtime.block_on(ManagerClient::connect(format!("unix://{}", sandbox.socket().display())))?;
    let (daemon, pods) = (Daemon { sandbox, runtime, client }, (0..250).map(pod).collect::<Result<Vec<_>>>()?);

    let mut containers = Vec::from_iter(pods[..109].iter().map(|pod| cluster.run(pod)));
    cluster.enforce();
    answers(&cluster, &daemon)?;
    cluster.agent = None;
    containers.extend(pods[109..].iter().map(|pod| cluster.run(pod)));
    catching_up(&mut cluster, &daemon, &pods)?;

    cluster.agent = None;
    for number in 0..1000 {
        let (namespaces, selector) = ([format!("team-{number}")], json!({"matchLabels": {"app": "train"}}));
        let spec = json!({"namespaces": namespaces, "podSelector": selector, "devices": ["/dev/fuse"]});
        cluster.grant(&format!("fuse-{number}"), spec);
    }
    let before = cluster.api.requests().queries.len();
    cluster.enforce();
    eventually("every container has its grant", || containers.iter().all(|it| it.node("/dev/fuse").is_some()));
    idle(&cluster, before)
}

/// A pod with a share of a time-sliced GPU.
fn pod(number: usize) -> Result<Pod> {
    let id = format!("{}::{number}", DemoHost::nvidia_gpu(number as u32 % 8)?.uuid);
    let mut pod = Pod::new(&format!("team-{number}/train")).label("app", "train").device("nvidia.com/gpu", &id);
    pod.annotations.insert("example.com/padding".into(), "x".repeat(PADDING));
    Ok(pod)
}

impl Daemon<'_> {
    fn apply(&self, request: v1::ApplyRequest) -> Result<Duration> {
        sleep(PAUSE);
        time(|| self.runtime.block_on(self.client.clone().apply(request)))
    }

    fn change(&self, round: usize) -> Result<Duration> {
        self.apply(request(&self.sandbox.cgroup("job"), scattered(16, round)))
    }

    /// How many batches have allowed something. The entries of one batch have the same time.
    fn batches(&self) -> Result<usize> {
        self.runtime.block_on(async {
            let mut entries = self.client.clone().list_history(v1::ListHistoryRequest::default()).await?.into_inner();
            let mut times = BTreeSet::new();
            while let Some(entry) = entries.message().await? {
                times.extend((entry.action == "allow").then_some(entry.unix_nanoseconds));
            }
            Ok(times.len())
        })
    }
}

/// The runtime asks right after the pod's cgroup is made, so the whole admission falls within the answer.
fn answers(cluster: &Cluster, daemon: &Daemon) -> Result<()> {
    let mut answer = |round| {
        let pod = pod(1000 + round)?;
        cluster.update(&pod);
        sleep(PAUSE);
        cluster.admit(&pod);
        let took = time(|| {
            cluster.run_sandbox(&pod);
            anyhow::Ok(())
        });
        ensure!(!cluster.cgroup(&pod).programs().is_empty(), "the answer came before the admission");
        cluster.delete(&pod);
        took
    };
    let mut admission = |round| {
        let cgroup = cluster.top.child(format!("by-hand-{round}"));
        let allow = change::Allow { devices: vec![format!("gpu={}", round % 8)], ..Default::default() };
        let changes = vec![v1::Change { target: cgroup.path(), action: Some(change::Action::Allow(allow)) }];
        daemon.apply(v1::ApplyRequest { changes, dry_run: false }).inspect(|_| cgroup.remove())
    };
    let [answer, admission, change] = in_turns(300, [&mut answer, &mut admission, &mut |round| daemon.change(round)])?;
    let p99 = Sample::new(Vec::from_iter(answer.p99()));
    ratio("The answer to NRI for a GPU pod among 110, 99th percentile", &p99, CHANGE, &change, Goal::within(5.0));
    ratio("That answer", &answer, "its `allow` below the guard over gRPC", &admission, Goal::None);
    Ok(())
}

/// From the start of the agent's process until it is ready, with no pod admitted before.
fn catching_up(cluster: &mut Cluster, daemon: &Daemon, pods: &[Pod]) -> Result<()> {
    let (manager, mut most_batches) = (daemon.sandbox.manager(), 0);
    let mut catch_up = |_| {
        cluster.agent = None;
        manager.batch(pods.iter().map(|pod| Change::remove(&cluster.cgroup(pod))))?;
        let (before, start) = (daemon.batches()?, Instant::now());
        cluster.spawn_agent(&["--mode", "enforce"]);
        while !cluster.is_ready() {
            ensure!(start.elapsed() < IDLE, "the agent does not get ready");
            sleep(Duration::from_millis(1));
        }
        let took = start.elapsed();
        ensure!(pods.iter().all(|pod| !cluster.cgroup(pod).programs().is_empty()), "a pod is not admitted");
        most_batches = most_batches.max(daemon.batches()? - before);
        Ok(took)
    };
    let [catch_up, change] = in_bursts(10, [(1, &mut catch_up), (10, &mut |round| daemon.change(round))])?;
    ratio("A new agent catching up with 250 GPU pods", &catch_up, CHANGE, &change, Goal::within(50.0));
    amount("The batches that it makes", &most_batches.to_string(), "one", most_batches == 1);
    Ok(())
}

fn idle(cluster: &Cluster, queries_before: usize) -> Result<()> {
    eventually("the agent watches", || cluster.api.watches() == 3);
    // The restarts have made Events, which are sent a few at a time.
    let mut started = cluster.api.requests();
    while {
        sleep(Duration::from_secs(1));
        std::mem::replace(&mut started, cluster.api.requests()).count() < started.count()
    } {}
    sleep(IDLE);
    let more = cluster.api.requests().count() - started.count();

    let agent = procfs::process::Process::new(cluster.agent.as_ref().context("no agent runs")?.pid().as_raw())?;
    let peak = agent.status()?.vmhwm.context("the agent's status has no VmHWM")?;
    let shown = format!("{:.1} MiB", peak as f64 / 1024.0);
    amount("The agent's peak memory at 250 pods and 1,000 grants", &shown, "at most 32 MiB", peak <= 32 << 10);
    let (watches, lists): (Vec<&Query>, Vec<_>) =
        started.queries[queries_before..].iter().partition(|it| it.is_watch());
    let seconds = watches.iter().filter_map(|it| it.parameters.get("timeoutSeconds")?.parse::<u32>().ok()).min();
    let shown = format!("{} lists, {} watches of {} s", lists.len(), watches.len(), seconds.unwrap_or_default());
    amount("Its requests to the API server as it starts", &shown, "3 watches", watches.len() == 3);
    amount(&format!("Its requests in {} idle seconds", IDLE.as_secs()), &more.to_string(), "none", more == 0);
    Ok(())
}
