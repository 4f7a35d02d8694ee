//! What a grant never gives, and what a bad one cannot spoil.

use cgdev_tests::ForeignFilter;
use cgdev_tests::kubernetes::{Cluster, Pod};
use serde_json::json;

use crate::demo;
use crate::host::{NONE, await_device, await_gpus, gpu_path, gpus, has, opens, pod, settle, to, uuid};

#[test]
fn a_grant_never_gives_the_gpu_of_another_pod() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    let spellings = [
        gpu_path(1),
        format!("nvidia.com/gpu={}", uuid(1)),
        "gpu=1".into(),
        "gpu=all".into(),
        "/dev/nvidia*".into(),
        "/dev".into(),
    ];
    for (number, device) in spellings.iter().enumerate() {
        cluster.grant(&format!("grant-{number}"), to(&format!("team-{number}"), &[device]));
    }
    // In this mode no guard stands behind the grants.
    cluster.start_agent(&["--mode", "audit"]);
    let owner = pod("team/owner", &[1]);
    let _owner = cluster.run_privileged(&owner);

    let pods = Vec::from_iter((0..spellings.len()).map(|number| Pod::new(&format!("team-{number}/taker"))));
    let containers = Vec::from_iter(pods.iter().map(|pod| cluster.run(pod)));

    for (container, device) in containers.iter().zip(&spellings) {
        assert!(!opens(&cluster, container, &gpu_path(1)), "{device}");
    }
    pods[..5].iter().for_each(|pod| _ = cluster.event(pod, "DeviceWithheld", &uuid(1)));

    cluster.delete(&owner);
    containers[..5].iter().for_each(|container| await_device(&cluster, container, &gpu_path(1), true));
}

#[test]
fn a_granted_gpu_is_taken_away_before_its_new_pod_starts_and_comes_back_after_it() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.grant("spare", to("lab", &[&gpu_path(1), "/dev/fuse"]));
    cluster.enforce();
    let borrower = cluster.run(&Pod::new("lab/borrower"));
    assert_eq!(gpus(&cluster, &borrower), [1]);

    for owner in [pod("team/owner", &[1]), Pod::new("team/dra").claim("gpu.nvidia.com", "gpu-3")] {
        cluster.schedule(&owner);
        cluster.run_sandbox(&owner);
        assert_eq!((gpus(&cluster, &borrower), has(&cluster, &borrower, "/dev/fuse")), (vec![], [true; 2]));
        assert_eq!(gpus(&cluster, &cluster.start_privileged(&owner)), [1]);

        cluster.delete(&owner);
        await_device(&cluster, &borrower, &gpu_path(1), true);
    }
}

#[test]
fn a_link_that_appears_later_does_not_lead_a_grant_to_another_pods_gpu() {
    let (sandbox, host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.grant("card", to("lab", &["/dev/card"]));
    cluster.enforce();
    let borrower = cluster.run(&Pod::new("lab/borrower"));
    std::os::unix::fs::symlink(&gpu_path(1)["/dev/".len()..], host.path("dev/card")).unwrap();
    await_gpus(&cluster, &borrower, &[1]);

    let _owner = cluster.run_privileged(&pod("team/owner", &[1]));

    assert_eq!(gpus(&cluster, &borrower), NONE);
}

#[test]
fn a_node_that_appears_after_its_gpu_was_allocated_is_withheld_from_the_start() {
    let (sandbox, host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.grant("card", to("lab", &["/dev/nvidia-card", "/dev/late"]));
    cluster.enforce();
    let _owner = cluster.run_privileged(&pod("team/owner", &[1]));
    let borrower = cluster.run(&Pod::new("lab/borrower"));

    std::os::unix::fs::symlink(&gpu_path(1)["/dev/".len()..], host.path("dev/nvidia-card")).unwrap();
    std::os::unix::fs::symlink("fuse", host.path("dev/late")).unwrap();

    await_device(&cluster, &borrower, "/dev/late", true);
    assert_eq!(gpus(&cluster, &borrower), NONE);
}

#[test]
fn an_invalid_grant_spoils_only_itself() {
    let (sandbox, host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    let (kvm, major) = (["/dev/kvm"], host.major("misc").unwrap());
    let invalid = [
        json!(null),
        json!({"namespaces": "storage", "devices": kvm}),
        json!({"namespaces": [], "devices": kvm}),
        json!({"devices": kvm}),
        json!({"namespaces": ["storage"], "devices": [232]}),
        json!({"namespaces": ["storage"], "devices": kvm, "podSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}),
        json!({"namespaces": ["storage"], "devices": kvm, "podSelector": {"app": "s3"}}),
        to("storage", &[&format!("c {major}:232 rw")]),
        to("storage", &["a"]),
        to("storage", &["char-misc"]),
        to("storage", &["/dev/kvm:x"]),
        to("storage", &["/dev/../dev/kvm"]),
        to("storage", &["/dev/kmsg"]),
    ];
    invalid.into_iter().enumerate().for_each(|(number, spec)| cluster.grant(&format!("bad-{number}"), spec));
    cluster.grant("good", to("storage", &["/dev/fuse"]));
    cluster.enforce();

    let mounter = pod("storage/mounter", &[2]);
    let container = cluster.run(&mounter);

    assert_eq!(
        [has(&cluster, &container, "/dev/fuse"), has(&cluster, &container, "/dev/kvm")],
        [[true; 2], [false; 2]]
    );
    assert_eq!(gpus(&cluster, &cluster.run_privileged(&pod("storage/train", &[1]))), [1]);
    cluster.event(&mounter, "GrantFailed", "bad-");

    // A grant that becomes invalid gives nothing any more.
    cluster.grant("good", to("storage", &["/dev/fuse:x"]));
    await_device(&cluster, &container, "/dev/fuse", false);
}

#[test]
fn a_container_that_cannot_be_adopted_starts_without_the_device_and_is_told_why() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    let pods = [Pod::new("storage/opaque"), Pod::new("storage/plain")];
    cluster.enforce();
    cluster.schedule(&pods[0]);
    cluster.run_sandbox(&pods[0]);
    let (opaque, plain) = (cluster.start_under(&pods[0], &ForeignFilter::opaque()), cluster.run(&pods[1]));

    cluster.grant("fuse", to("storage", &["/dev/fuse"]));

    await_device(&cluster, &plain, "/dev/fuse", true);
    cluster.event(&pods[0], "GrantFailed", "fuse");
    assert_eq!(opaque.node("/dev/fuse"), None);
    let again = cluster.start_under(&pods[0], &ForeignFilter::opaque());
    settle(&cluster);
    assert_eq!((again.node("/dev/fuse"), cluster.events(&pods[1], "GrantFailed")), (None, vec![]));
}
