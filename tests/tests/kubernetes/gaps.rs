//! A GPU that discovery cannot read gives nobody more, and stops no pod that has another.

use cgdev_demo::DemoHost;
use cgdev_tests::kubernetes::{Cluster, Container, Pod};

use crate::demo;
use crate::host::{NONE, await_gpus, gpus, pod, to};

fn garble(host: &DemoHost, index: u32) {
    let address = DemoHost::nvidia_gpu(index).unwrap().address;
    host.write(&format!("proc/driver/nvidia/gpus/{address}/information"), "garbled").unwrap();
}

/// Gives the container that was allocated GPU 1, and one that is granted all GPUs.
fn lend_all_but_gpu_1<'a>(cluster: &mut Cluster<'a>) -> [Container<'a>; 2] {
    cluster.grant("spare", to("lab", &["gpu=all"]));
    cluster.enforce();
    let (owner, borrower) = (cluster.run_privileged(&pod("team/first", &[1])), cluster.run(&Pod::new("lab/borrower")));
    await_gpus(cluster, &borrower, &[0, 2, 3, 4, 5, 6, 7]);
    [owner, borrower]
}

#[test]
fn the_guard_is_set_and_pods_get_the_other_gpus() {
    let (sandbox, host) = demo!(Gpus);
    garble(&host, 7);
    let mut cluster = Cluster::new(&sandbox);
    cluster.enforce();

    let container = cluster.run_privileged(&pod("team/train", &[1]));

    // The real driver's major stands for GPU 7, since the demo host has another.
    assert_eq!((gpus(&cluster, &container), container.allows("c 195:7")), (vec![1, 7], false));
}

#[test]
fn a_grant_goes_on_withholding_and_withholds_what_is_allocated_meanwhile() {
    let (sandbox, host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    let [_owner, borrower] = lend_all_but_gpu_1(&mut cluster);

    garble(&host, 7);
    cluster.enforce();
    assert_eq!(gpus(&cluster, &borrower), [0, 2, 3, 4, 5, 6, 7]);
    let second = cluster.run_privileged(&pod("team/second", &[2]));
    assert!(gpus(&cluster, &second).contains(&2));
    assert_eq!(gpus(&cluster, &borrower), [0, 3, 4, 5, 6, 7]);
}

#[test]
fn a_pod_is_not_admitted_to_a_gpu_that_a_grant_could_not_give_up() {
    let (sandbox, host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    let [_owner, borrower] = lend_all_but_gpu_1(&mut cluster);

    // The deny of GPU 1 can no longer be written anew with that of GPU 2.
    garble(&host, 1);
    let second = pod("team/second", &[2]);
    cluster.schedule(&second);

    assert!(cluster.create_container(&second).unwrap_err().contains("still granted to another pod"));
    assert!(!gpus(&cluster, &borrower).contains(&1));
    let held_back = sandbox.probe(&cluster.cgroup(&second));
    assert_eq!(Vec::from_iter(gpus(&cluster, &held_back).into_iter().filter(|&it| it != 1)), NONE);
}
