//! With any part stopped, running pods keep what they have and nobody gains anything. When it returns, all is right.

use std::fs;

use cgdev_tests::kubernetes::{Cluster, Container, Pod, Resource};
use cgdev_tests::{Probe, eventually};

use crate::demo;
use crate::host::{ALL, NONE, await_device, await_gpus, gpu_path, gpus, has, node, pod, settle, to};

const FLAGS: [&str; 4] = ["--mode", "audit", "--exempt", r#"[{"namespace": "gpu-operator"}]"#];

/// A pod of each kind on a node whose label enforces.
struct Running<'a> {
    /// With GPU 0 from the plugin, GPU 2 from DRA, none, and exempt.
    privileged: [Container<'a>; 4],
    granted: Container<'a>,
}

impl<'a> Running<'a> {
    fn start(cluster: &mut Cluster<'a>) -> Self {
        cluster.label_node(Some("enforce"));
        cluster.grant("fuse", to("storage", &["/dev/fuse"]));
        cluster.start_agent(&FLAGS);
        let dra = Pod::new("team/dra").claim("gpu.nvidia.com", "gpu-0");
        let pods = [pod("team/train", &[0]), dra, Pod::new("team/web"), Pod::new("gpu-operator/dcgm")];
        Self {
            privileged: pods.each_ref().map(|pod| cluster.run_privileged(pod)),
            granted: cluster.run(&Pod::new("storage/mounter")),
        }
    }

    /// Fails if any verdict changes at any instant of `outage`, after which every part has to be back.
    fn through(&self, cluster: &mut Cluster<'a>, outage: impl FnOnce(&mut Cluster<'a>)) {
        let [first, second, fuse] =
            [&*gpu_path(0), &gpu_path(2), "/dev/fuse"].map(|it| node(cluster.sandbox, it).to_string());
        let probes = Vec::from_iter(self.privileged.iter().chain([&self.granted]).map(|it| &**it));
        unchanged(
            &probes,
            [&first, &second, &fuse],
            Box::new(|| {
                outage(cluster);
                eventually("the agent is ready", || cluster.is_ready());
                settle(cluster);
            }),
        );
        assert_eq!(self.privileged.each_ref().map(|it| gpus(cluster, it)), [&[0][..], &[2], &NONE, &ALL]);
        assert_eq!(has(cluster, &self.granted, "/dev/fuse"), [true; 2]);
    }
}

fn unchanged(probes: &[&Probe], requests: [&str; 3], during: Box<dyn FnOnce() + '_>) {
    let Some((probe, rest)) = probes.split_first() else { return during() };
    let tallies = probe.hammer(requests, || unchanged(rest, requests, during));
    assert!(tallies.iter().all(|tally| tally.flips == 0), "with {} probes after it: {tallies:?}", rest.len());
}

#[test]
fn a_restart_of_the_agent_changes_nothing() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    let running = Running::start(&mut cluster);
    let history = || cgdev_tests::cgdev!(sandbox, "history", "--json").ok().stdout;
    running.through(&mut cluster, |cluster| {
        let before = history();
        cluster.start_agent(&FLAGS);
        assert_eq!(history(), before);
    });
}

#[test]
fn without_the_agent_a_new_pod_has_no_gpu_until_it_returns() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    Running::start(&mut cluster).through(&mut cluster, |cluster| {
        let (admitted, late) = (pod("team/admitted", &[6]), pod("team/late", &[5]));
        drop(cluster.run_privileged(&admitted));
        cluster.agent = None;
        let container = cluster.run_privileged(&late);
        assert_eq!(gpus(cluster, &container), NONE);
        // Linux 5.10 and 5.15 need the daemon's help for a new container.
        await_gpus(cluster, &cluster.start_privileged(&admitted), &[6]);

        cluster.start_agent(&FLAGS);

        assert_eq!(gpus(cluster, &container), [5]);
        cluster.event(&late, "AdmittedLate", "");
    });
}

#[test]
fn without_the_daemon_only_a_pod_that_needs_a_gpu_is_held_back() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    Running::start(&mut cluster).through(&mut cluster, |cluster| {
        cluster.daemon = None;
        let (held, plain) = (pod("team/held", &[5]), Pod::new("storage/plain"));
        cluster.schedule(&held);
        let refusal = cluster.create_container(&held).unwrap_err();
        assert!(refusal.contains("daemon") && !refusal.contains("tonic"), "{refusal}");
        cluster.event(&held, "PodHeldBack", "daemon");
        let (privileged, granted) = (cluster.run_privileged(&plain), cluster.start(&plain));
        assert_eq!((gpus(cluster, &privileged), has(cluster, &granted, "/dev/fuse")), (vec![], [false; 2]));
        eventually("the agent is not ready", || !cluster.is_ready());
        assert!(cluster.get("/healthz").starts_with("HTTP/1.1 200"));

        cluster.start_daemon();

        assert_eq!(gpus(cluster, &cluster.retry(&held)), [5]);
        await_device(cluster, &granted, "/dev/fuse", true);
        eventually("refusals are reported again", || {
            gpus(cluster, &privileged).is_empty() && !cluster.events(&plain, "DeviceRefused").is_empty()
        });
    });
}

#[test]
fn a_kubelet_that_is_down_or_lists_nothing_revokes_nothing() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    Running::start(&mut cluster).through(&mut cluster, |cluster| {
        cluster.kubelet.stop();
        fs::remove_file(cluster.kubelet.checkpoint()).unwrap();
        assert_eq!(gpus(cluster, &cluster.run_privileged(&Pod::new("team/plain"))), NONE);
        cluster.spawn_agent(&FLAGS);
        settle(cluster);

        cluster.kubelet.set_starting(true);
        cluster.kubelet.start();
        let late = Pod::new("team/late").claim("gpu.nvidia.com", "gpu-7");
        let container = cluster.run_privileged(&late);
        assert_eq!(gpus(cluster, &container), NONE);
        cluster.event(&late, "DeviceRefused", "kubelet");

        cluster.kubelet.set_starting(false);
        cluster.kubelet.write_checkpoint();
        await_gpus(cluster, &container, &[5]);
        cluster.event(&late, "AdmittedLate", "");
    });
}

#[test]
fn a_checkpoint_that_cannot_be_read_revokes_nothing_and_stops_no_plain_pod() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    Running::start(&mut cluster).through(&mut cluster, |cluster| {
        let held = pod("team/held", &[5]);
        cluster.agent = None;
        let renamed = Pod::new("team/renamed").device("nvidia.com/a100", &crate::host::uuid(6));
        cluster.schedule(&held);
        cluster.schedule(&renamed);
        fs::write(cluster.kubelet.checkpoint(), r#"{"Data": {"PodDeviceEntries": ["#).unwrap();
        cluster.spawn_agent(&FLAGS);
        eventually("the agent registers", || cluster.runtime.registrations() == 2);
        settle(cluster);

        assert_eq!(gpus(cluster, &cluster.run_privileged(&Pod::new("team/plain"))), NONE);
        // PodResources has it too.
        assert_eq!(gpus(cluster, &cluster.retry(&held)), [5]);
        assert_eq!(gpus(cluster, &cluster.retry(&renamed)), [6]);
        assert!(!cluster.is_ready());

        cluster.kubelet.write_checkpoint();
    });
}

#[test]
fn the_agent_registers_again_with_a_runtime_that_returns() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    Running::start(&mut cluster).through(&mut cluster, |cluster| {
        cluster.runtime.stop();
        settle(cluster);
        cluster.runtime.start();
        eventually("the agent registers", || cluster.runtime.registrations() == 2);
        assert_eq!(gpus(cluster, &cluster.run_privileged(&pod("team/new", &[5]))), [5]);
    });
}

#[test]
fn without_the_api_server_new_pods_are_still_admitted() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    Running::start(&mut cluster).through(&mut cluster, |cluster| {
        cluster.grant("kvm", to("lab", &["/dev/kvm"]));
        let lab = cluster.run(&Pod::new("lab/vm"));
        await_device(cluster, &lab, "/dev/kvm", true);
        cluster.api.stop();
        assert_eq!(gpus(cluster, &cluster.run_privileged(&pod("team/static", &[5]).from_manifest())), [5]);
        assert_eq!(has(cluster, &cluster.run(&Pod::new("storage/new")), "/dev/fuse"), [true; 2]);
        cluster.api.delete(Resource::Grants, "kvm");

        cluster.api.start();

        await_device(cluster, &lab, "/dev/kvm", false);
    });
}

#[test]
fn without_the_daemon_an_admitted_pod_gets_new_containers_and_a_new_agent_holds_the_other_back() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.enforce();
    let (admitted, held) = (pod("team/admitted", &[4]), pod("team/held", &[5]));
    cluster.schedule(&admitted);
    cluster.run_sandbox(&admitted);
    cluster.daemon = None;
    cluster.schedule(&held);

    assert!(cluster.create_container(&held).is_err());
    assert_eq!(cluster.create_container(&admitted), Ok(()));

    cluster.spawn_agent(&["--mode", "enforce"]);
    eventually("the new agent holds it back", || cluster.create_container(&held).is_err());
    cluster.start_daemon();
    assert_eq!(gpus(&cluster, &cluster.retry(&held)), [5]);
}

#[test]
fn a_pod_whose_claim_the_kubelet_could_not_tell_of_is_still_held_back() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.enforce();
    let held = Pod::new("team/held").claim("gpu.nvidia.com", "gpu-0");
    cluster.kubelet.stop();
    cluster.schedule(&held);
    cluster.run_sandbox(&held);
    // This one needs nothing of the kubelet.
    cluster.run(&Pod::new("team/plain"));

    cluster.daemon = None;
    cluster.kubelet.start();

    eventually("it is held back", || cluster.create_container(&held).is_err());
}

#[test]
fn an_agent_that_starts_without_the_api_server_keeps_the_labels_mode_and_the_grants() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    Running::start(&mut cluster).through(&mut cluster, |cluster| {
        cluster.api.stop();
        cluster.spawn_agent(&FLAGS);
        eventually("the agent registers", || cluster.runtime.registrations() == 2);
        let pod = pod("team/static", &[5]).from_manifest();
        cluster.schedule(&pod);
        assert_eq!(gpus(cluster, &cluster.retry(&pod)), [5]);
        assert_eq!(gpus(cluster, &cluster.run_privileged(&Pod::new("team/plain"))), NONE);
        assert!(!cluster.is_ready());

        cluster.api.start();
    });
}

#[test]
fn a_guard_and_an_admission_that_someone_removed_are_put_back() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.enforce();
    let pod = pod("team/train", &[3]);
    let container = cluster.run_privileged(&pod);

    cluster.daemon = None;
    cgdev_tests::cgdev!(sandbox, "guard", "remove", &cluster.top).ok();
    cgdev_tests::cgdev!(sandbox, "remove", cluster.cgroup(&pod)).ok();
    cluster.start_daemon();

    await_gpus(&cluster, &container, &[3]);
}
