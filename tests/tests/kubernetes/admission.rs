//! Each pod opens what the kubelet gave it, from its first instruction until it ends.

use cgdev_demo::DemoHost;
use cgdev_tests::kubernetes::{Cluster, Driver, Flavor, Phase, Pod, Resource};
use cgdev_tests::{cgdev, eventually};

use crate::demo;
use crate::host::{ALL, GPU, NONE, await_gpus, gpus, has, opens, pod, settle, to, uuid};

/// Pods of each class get their GPUs and their grants, and keep them through a restart of the agent.
fn a_node_works(driver: Driver, flavor: Flavor) {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::with(&sandbox, driver, flavor);
    cluster.grant("fuse", to("storage", &["/dev/fuse"]));
    cluster.enforce();

    let classes = [(0, None), (1, Some("burstable")), (2, Some("besteffort"))];
    let containers = classes.map(|(index, class)| {
        let mut pod = pod(&format!("team/train-{index}"), &[index, index + 4]);
        pod.class = class;
        cluster.run_privileged(&pod)
    });
    let (other, mounter) = (cluster.run_privileged(&Pod::new("team/web")), cluster.run(&Pod::new("storage/mounter")));

    for _ in 0..2 {
        assert_eq!(containers.each_ref().map(|it| gpus(&cluster, it)), [[0, 4], [1, 5], [2, 6]]);
        assert_eq!(gpus(&cluster, &other), NONE);
        assert!(opens(&cluster, &other, "/dev/nvidiactl") && opens(&cluster, &other, "/dev/kvm"));
        assert_eq!(
            (has(&cluster, &mounter, "/dev/fuse"), has(&cluster, &mounter, "/dev/kvm")),
            ([true; 2], [false; 2])
        );
        cluster.enforce();
    }
    assert_eq!(gpus(&cluster, &sandbox.probe(&sandbox.cgroup("system.slice"))), ALL);
    assert_eq!(cluster.api.requests().refused, [""; 0]);
}

#[test]
fn with_systemd_and_containerd() {
    a_node_works(Driver::Systemd, Flavor::Containerd);
}

#[test]
fn with_cgroupfs_and_a_method_for_each_event() {
    a_node_works(Driver::Cgroupfs, Flavor::Nri012);
}

#[test]
fn with_systemd_and_cri_o() {
    a_node_works(Driver::Systemd, Flavor::CriO);
}

#[test]
fn with_cgroupfs_and_cri_o() {
    a_node_works(Driver::Cgroupfs, Flavor::CriO);
}

#[test]
fn init_containers_sidecars_static_pods_and_dra_claims_count() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.enforce();
    let claimed = format!("gpu-{}", DemoHost::nvidia_gpu(5).unwrap().minor);
    let pods = [
        (
            pod("team/init", &[0]).device_in(Phase::Init, GPU, &uuid(0)).device_in(Phase::Init, GPU, &uuid(1)),
            &[0, 1][..],
        ),
        (Pod::new("team/sidecar").device_in(Phase::Sidecar, GPU, &uuid(2)), &[2]),
        (pod("kube-system/static", &[3]).from_manifest(), &[3]),
        (Pod::new("team/dra").claim("gpu.nvidia.com", &claimed), &[5]),
        (pod("team/both", &[6]).claim("gpu.nvidia.com", &claimed), &[5, 6]),
    ];
    for (pod, expected) in pods {
        assert_eq!(gpus(&cluster, &cluster.run_privileged(&pod)), expected, "{}", pod.name);
    }
}

#[test]
fn a_pod_is_admitted_before_the_watch_tells_of_it() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.enforce();
    for (pod, expected) in [(pod("team/a", &[3]), 3), (Pod::new("team/b").claim("gpu.nvidia.com", "gpu-0"), 2)] {
        cluster.admit(&pod);
        cluster.run_sandbox(&pod);
        assert_eq!(gpus(&cluster, &cluster.start_privileged(&pod)), [expected]);
    }
}

#[test]
fn a_gpu_goes_to_the_next_pod_and_the_ended_one_leaves_nothing() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.enforce();
    let (old, new, none) = (pod("team/db-0", &[1]), pod("team/db-0", &[2]), pod("team/db-0", &[]));
    assert_eq!(gpus(&cluster, &cluster.run_privileged(&old)), [1]);
    cluster.delete(&old);

    assert_eq!(gpus(&cluster, &cluster.run_privileged(&new)), [2]);
    assert_eq!(gpus(&cluster, &cluster.run_privileged(&pod("team/next", &[1]))), [1]);
    cluster.delete(&new);
    assert_eq!(gpus(&cluster, &cluster.run_privileged(&none)), NONE);
    let ended = [&old, &new].map(|pod| cluster.cgroup(pod).path());
    eventually("the ended pods are pruned", || {
        ended.iter().all(|it| !cgdev!(sandbox, "list", "--json").ok().stdout.contains(it))
    });
}

#[test]
fn two_pods_of_one_name_do_not_get_each_others_gpus() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.enforce();
    // After a forced deletion, the old pod still runs while the new one starts.
    let old = cluster.run_privileged(&pod("team/db-0", &[1]));
    let new = cluster.run_privileged(&pod("team/db-0", &[2]));
    let claims = ["gpu-6", "gpu-7"].map(|device| Pod::new("team/dra-0").claim("gpu.nvidia.com", device));
    let old_claim = cluster.run_privileged(&claims[0]);
    cluster.schedule(&claims[1]);
    cluster.run_sandbox(&claims[1]);
    let new_claim = sandbox.probe(&cluster.cgroup(&claims[1]).child("early"));
    settle(&cluster);
    assert_eq!([&old, &new, &old_claim].map(|it| gpus(&cluster, it)), [[1], [2], [4]]);
    assert!(!gpus(&cluster, &new_claim).contains(&4));
}

#[test]
fn without_nri_new_pods_and_containers_are_followed() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::with(&sandbox, Driver::Cgroupfs, Flavor::Containerd);
    cluster.runtime.stop();
    cluster.grant("fuse", to("storage", &["/dev/fuse"]));
    cluster.enforce();

    let other = cluster.run_privileged(&Pod::new("team/web"));
    assert_eq!(gpus(&cluster, &other), NONE);
    await_gpus(&cluster, &cluster.run_privileged(&pod("team/train", &[6])), &[6]);
    await_gpus(&cluster, &cluster.run_privileged(&pod("team/static", &[7]).from_manifest()), &[7]);
    await_gpus(&cluster, &cluster.run_privileged(&Pod::new("team/dra").claim("gpu.nvidia.com", "gpu-0")), &[2]);
    crate::host::await_device(&cluster, &cluster.run(&Pod::new("storage/mounter")), "/dev/fuse", true);
    assert_eq!(gpus(&cluster, &other), NONE);
}

#[test]
fn a_deleted_pod_that_still_runs_does_not_get_the_gpu_of_the_next_of_its_name() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.enforce();
    let (old, new) = (Pod::new("team/db-0"), pod("team/db-0", &[1]).claim("gpu.nvidia.com", "gpu-2"));
    let container = cluster.run_privileged(&old);

    settle(&cluster);
    // Only for a claim does the agent ask the kubelet by name.
    let asks_by_name = |name| cluster.run(&Pod::new(name).claim("gpu.nvidia.com", "gpu-6"));

    // The kubelet has admitted the new pod and has yet to make its cgroup. The agent's watch is behind the kubelet's.
    cluster.kubelet.forget(&old);
    cluster.kubelet.admit(&new);
    let _untold = asks_by_name("team/first");
    cluster.api.delete(Resource::Pods, "team/db-0");
    settle(&cluster);
    let _deleted = asks_by_name("team/second");
    cluster.update(&new);
    settle(&cluster);
    let _replaced = asks_by_name("team/third");

    assert_eq!(gpus(&cluster, &container), NONE);
}

#[test]
fn a_pod_that_only_the_runtime_knows_to_run_does_not_get_the_gpu_of_the_next_of_its_name() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.enforce();
    let (old, new) = (Pod::new("team/db-0"), Pod::new("team/db-0").claim("gpu.nvidia.com", "gpu-2"));
    let container = cluster.run_privileged(&old);
    cluster.report_pending(&old);
    settle(&cluster);

    cluster.kubelet.forget(&old);
    cluster.kubelet.admit(&new);
    let _asks_by_name = cluster.run(&Pod::new("team/other").claim("gpu.nvidia.com", "gpu-6"));
    settle(&cluster);

    assert_eq!(gpus(&cluster, &container), NONE);
}
