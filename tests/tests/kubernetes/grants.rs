//! A `DeviceGrant` gives unprivileged containers a device, and takes it back.

use std::fs;

use cgdev_tests::kubernetes::{Cluster, Pod, Resource};
use cgdev_tests::{Node, eventually};
use serde_json::json;

use crate::demo;
use crate::host::{await_device, gpus, has, node, settle, to};

#[test]
fn making_changing_and_deleting_a_grant_take_effect_in_a_running_pod() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.start_agent(&[]);
    let (container, other) = (cluster.run(&Pod::new("storage/mounter")), cluster.run(&Pod::new("team/web")));

    cluster.grant("tools", to("storage", &["/dev/fuse"]));
    await_device(&cluster, &container, "/dev/fuse", true);
    assert_eq!([has(&cluster, &container, "/dev/kvm"), has(&cluster, &other, "/dev/fuse")], [[false; 2]; 2]);

    let (fuse, watcher) = (node(&sandbox, "/dev/fuse"), sandbox.probe(&container.cgroup));
    let [tally] = watcher.hammer([&format!("{fuse} r")], || {
        cluster.grant("tools", to("storage", &["/dev/fuse:r", "/dev/kvm"]));
        await_device(&cluster, &container, "/dev/kvm", true);
    });
    assert_eq!((tally.denied, has(&cluster, &container, "/dev/fuse")), (0, [true, false]));

    cluster.grant("tools", to("storage", &["/dev/kvm"]));
    await_device(&cluster, &container, "/dev/fuse", false);

    cluster.api.delete(Resource::Grants, "tools");
    await_device(&cluster, &container, "/dev/kvm", false);
    assert!(container.allows("c 1:3") && gpus(&cluster, &container).is_empty());
}

#[test]
fn the_selector_chooses_among_the_namespaces_pods_as_their_labels_change() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    let not_test = json!({"key": "stage", "operator": "NotIn", "values": ["test"]});
    let selector = json!({"matchLabels": {"app": "s3"}, "matchExpressions": [not_test]});
    cluster.grant("fuse", json!({"namespaces": ["a", "b"], "podSelector": selector, "devices": ["/dev/fuse"]}));
    cluster.enforce();
    let s3 = |name| Pod::new(name).label("app", "s3");
    let pods = [
        s3("a/one"),
        s3("b/two").from_manifest(),
        s3("c/three"),
        s3("a/four").label("stage", "test"),
        Pod::new("a/five"),
    ];

    let containers = pods.each_ref().map(|pod| cluster.run(pod));

    let expected = [true, true, false, false, false].map(|has| [has; 2]);
    assert_eq!(containers.each_ref().map(|it| has(&cluster, it, "/dev/fuse")), expected);
    cluster.update(&pods[0].clone().label("stage", "test"));
    cluster.update(&pods[4].clone().label("app", "s3"));
    await_device(&cluster, &containers[0], "/dev/fuse", false);
    await_device(&cluster, &containers[4], "/dev/fuse", true);
}

#[test]
fn each_container_of_a_pod_has_the_device_before_the_watch_tells_of_the_pod() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.grant("fuse", to("storage", &["/dev/fuse"]));
    cluster.enforce();
    let pod = Pod::new("storage/mounter");
    cluster.admit(&pod);
    cluster.run_sandbox(&pod);
    for _ in 0..2 {
        assert_eq!(has(&cluster, &cluster.start(&pod), "/dev/fuse"), [true; 2]);
    }
}

#[test]
fn a_device_stays_while_any_grant_gives_it() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    // The longest name that Kubernetes takes.
    let names = ["short".to_owned(), ["long"; 50].join(".") + ".one"];
    names.iter().for_each(|name| cluster.grant(name, to("storage", &["/dev/fuse"])));
    cluster.enforce();
    let container = cluster.run(&Pod::new("storage/mounter"));

    cluster.api.delete(Resource::Grants, &names[0]);
    settle(&cluster);
    assert_eq!(has(&cluster, &container, "/dev/fuse"), [true; 2]);

    cluster.api.delete(Resource::Grants, &names[1]);
    await_device(&cluster, &container, "/dev/fuse", false);
}

#[test]
fn a_device_that_the_node_lacks_waits_and_is_followed_when_it_is_plugged_in_again() {
    let (sandbox, mut host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.grant("serial", to("lab", &["/dev/ttyUSB0", "/dev/bus/usb/001", "/dev/fuse"]));
    cluster.enforce();
    let pod = Pod::new("lab/meter");
    let container = cluster.run(&pod);
    assert_eq!((has(&cluster, &container, "/dev/fuse"), container.node("/dev/ttyUSB0")), ([true; 2], None));

    host.add_node("dev/ttyUSB0", "misc", 10).and_then(|()| host.add_node("dev/bus/usb/001/002", "misc", 20)).unwrap();
    await_device(&cluster, &container, "/dev/ttyUSB0", true);
    await_device(&cluster, &container, "/dev/bus/usb/001/002", true);

    let before = node(&sandbox, "/dev/ttyUSB0").to_string();
    fs::remove_file(host.path("dev/ttyUSB0")).unwrap();
    host.add_node("dev/ttyUSB0", "misc", 11).unwrap();
    await_device(&cluster, &container, "/dev/ttyUSB0", true);
    assert!(!container.allows(&before));
    assert_eq!(cluster.events(&pod, "GrantFailed"), [""; 0]);
}

#[test]
fn a_process_that_still_holds_a_device_is_named() {
    let (sandbox, host) = demo!(Gpus);
    Node::char(1, 7).make(&host.path("dev/meter")).unwrap();
    let mut cluster = Cluster::new(&sandbox);
    cluster.grant("meter", to("lab", &["/dev/meter"]));
    cluster.enforce();
    let pods = [Pod::new("lab/busy"), Pod::new("lab/idle")];
    let [busy, idle] = pods.each_ref().map(|pod| cluster.run(pod));
    busy.hold("/dev/meter");

    cluster.api.delete(Resource::Grants, "meter");

    [&busy, &idle].iter().for_each(|container| await_device(&cluster, container, "/dev/meter", false));
    let message = cluster.event(&pods[0], "DeviceStillHeld", &busy.pid().to_string());
    assert!(message.contains("/dev/meter"), "{message}");
    assert_eq!(cluster.events(&pods[1], "DeviceStillHeld"), [""; 0]);
}

#[test]
fn what_changed_while_the_agent_was_down_is_caught_up_with() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.grant("old", to("storage", &["/dev/fuse"]));
    cluster.enforce();
    let container = cluster.run(&Pod::new("storage/mounter"));
    cluster.agent = None;
    cluster.api.delete(Resource::Grants, "old");
    cluster.grant("new", to("storage", &["/dev/kvm"]));
    let later = cluster.run(&Pod::new("storage/later"));

    cluster.enforce();

    let both = |it| ["/dev/fuse", "/dev/kvm"].map(|path| has(&cluster, it, path));
    eventually("both have only the new device", || [&container, &later].map(both) == [[[false; 2], [true; 2]]; 2]);
}
