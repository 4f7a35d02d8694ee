//! Accelerators that a lost store had handed out stay reserved.

use cgdev_tests::cgdev;

use crate::host::{NO_GPU, Opens, claim_ids, confined, gpu, unconfined};

#[test]
fn repair_reserves_what_the_filters_grant_until_it_is_released() {
    let (sandbox, host) = demo!(Gpus);
    let jobs = [confined(&sandbox, "confined"), unconfined(&sandbox, "unconfined")];
    cgdev!(sandbox, "claim", &jobs[0].0, "gpu=1").ok();
    // Minor 0 is where the fenced major begins.
    cgdev!(sandbox, "claim", &jobs[1].0, "gpu=2", "gpu=3").ok();
    std::fs::remove_dir_all(sandbox.state_dir()).unwrap();
    let other = sandbox.cgroup("other");
    cgdev!(sandbox, "claim", &other, "gpu:1").exits(3);

    cgdev!(sandbox, "checkpoint", "repair").ok().says("reserves");
    assert_eq!((jobs[0].1.gpus(&host), jobs[1].1.gpus(&host)), (vec![1], vec![2, 3]));
    cgdev!(sandbox, "claim", &other, "gpu:6").exits(1).says(gpu(1)).says(gpu(2)).says(gpu(3));
    cgdev!(sandbox, "claim", &other, "gpu:5", "--id", "other").ok();

    cgdev!(sandbox, "release", "--owner", "repair").ok();
    assert_eq!(claim_ids(&sandbox), ["other"]);
    jobs.iter().for_each(|(_, probe)| assert_eq!(probe.gpus(&host), NO_GPU));
    cgdev!(sandbox, "claim", &other, "gpu:3").ok();
}

#[test]
fn repair_reserves_slices_and_partitions_and_not_their_siblings() {
    let (sandbox, _host) = demo!(Mixed);
    cgdev!(sandbox, "claim", sandbox.cgroup("job"), "mig=1", "amd.com/gpu=2").ok();
    let held = || sandbox.manager().claims().unwrap().remove(0).devices;
    let before = held();
    std::fs::remove_dir_all(sandbox.state_dir()).unwrap();
    cgdev!(sandbox, "checkpoint", "repair").ok();
    assert_eq!(held(), before);
}

#[test]
fn repair_reserves_nothing_for_a_cgroup_that_was_merely_never_fenced() {
    let (sandbox, _host) = demo!(Gpus);
    cgdev!(sandbox, "deny", sandbox.cgroup("job"), "c 1:5").ok();
    std::fs::remove_dir_all(sandbox.state_dir()).unwrap();
    cgdev!(sandbox, "checkpoint", "repair").ok();
    assert!(claim_ids(&sandbox).is_empty());
}

#[test]
fn repair_reserves_the_gpus_of_a_cgroup_that_had_claimed_them_all() {
    let (sandbox, _host) = demo!(Gpus);
    cgdev!(sandbox, "claim", sandbox.cgroup("job"), "gpu:8").ok();
    std::fs::remove_dir_all(sandbox.state_dir()).unwrap();
    cgdev!(sandbox, "checkpoint", "repair").ok();
    cgdev!(sandbox, "claim", sandbox.cgroup("other"), "gpu:1").exits(1);
}
