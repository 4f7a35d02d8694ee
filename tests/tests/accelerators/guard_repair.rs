//! A repair gives no device both to a user and to a cgroup, and opens none that a guard had closed.

use std::fs;

use cgdev_tests::{Backup, cgdev};

use crate::guard::{ALICE, ALL};
use crate::host::{Opens, claim_ids, swap_minors, unconfined};

#[test]
fn a_restored_reservation_yields_to_the_cgroup_that_has_the_gpu_now() {
    let (sandbox, host) = demo!(Gpus);
    let (job, probe) = unconfined(&sandbox, "job");
    cgdev!(sandbox, "claim", format!("user:{ALICE}"), "gpu=0", "--id", "lab").ok();
    let backup = Backup::of(&sandbox);
    cgdev!(sandbox, "release", "lab").ok();
    cgdev!(sandbox, "claim", &job, "gpu=0").ok();
    backup.restore(&sandbox);

    cgdev!(sandbox, "checkpoint", "repair").ok();

    assert_eq!((claim_ids(&sandbox), probe.gpus(&host)), (vec![format!("repair-{}", job.id())], vec![0]));
}

#[test]
fn a_restored_claim_yields_to_the_user_who_has_the_gpu_under_other_numbers() {
    let (sandbox, host) = demo!(Gpus);
    let [jobs, job] = ["jobs", "jobs/a"].map(|name| sandbox.cgroup(name));
    cgdev!(sandbox, "guard", "set", &jobs, "--protect", "claimed").ok();
    cgdev!(sandbox, "claim", &job, "gpu=0", "--id", "job").ok();
    let backup = Backup::of(&sandbox);
    cgdev!(sandbox, "release", "job").ok();
    sandbox.lose_pin(&job);
    swap_minors(&host);
    cgdev!(sandbox, "claim", format!("user:{ALICE}"), "gpu=0", "--id", "lab").ok();
    backup.restore(&sandbox);

    cgdev!(sandbox, "checkpoint", "repair").ok();

    assert_eq!(claim_ids(&sandbox), ["lab"]);
}

#[test]
fn a_claim_that_no_filter_shows_keeps_its_gpu_closed_until_it_is_released() {
    let (sandbox, host) = demo!(Gpus);
    let [(jobs, bystander), (job, claimant)] = ["jobs", "jobs/a"].map(|name| unconfined(&sandbox, name));
    cgdev!(sandbox, "guard", "set", &jobs, "--protect", "claimed").ok();
    cgdev!(sandbox, "claim", &job, "gpu=0").ok();
    cgdev!(sandbox, "allow", &job, "c *:* rwm").output();
    for _ in 0..2 {
        fs::remove_dir_all(sandbox.state_dir()).unwrap();
        cgdev!(sandbox, "checkpoint", "repair").ok();
        assert_eq!((bystander.gpus(&host), claimant.gpus(&host)), (ALL[1..].to_vec(), ALL.to_vec()));
    }
    cgdev!(sandbox, "release", "repair-unknown").ok();
    assert_eq!(bystander.gpus(&host), ALL);
}

/// Its filter now lets it open every device, so the repair takes it for the claimant of those that nobody has.
#[test]
fn a_cgroup_whose_policy_was_widened_is_admitted_to_no_gpu_of_a_user() {
    let (sandbox, host) = demo!(Gpus);
    let (jobs, (job, probe)) = (sandbox.cgroup("jobs"), unconfined(&sandbox, "jobs/a"));
    cgdev!(sandbox, "guard", "set", &jobs, "--protect", "claimed").ok();
    cgdev!(sandbox, "claim", format!("user:{ALICE}"), "gpu=0").ok();
    cgdev!(sandbox, "set", &job).ok();
    let backup = Backup::of(&sandbox);
    cgdev!(sandbox, "set", &job, "--default", "allow").ok();
    assert_eq!(probe.gpus(&host), ALL[1..]);
    backup.restore(&sandbox);

    cgdev!(sandbox, "checkpoint", "repair").ok();

    assert_eq!(probe.gpus(&host), ALL[1..]);
}

#[test]
fn a_lost_allow_by_number_that_lifted_a_deny_admits_to_nothing() {
    let (sandbox, host) = demo!(Gpus);
    let (jobs, (job, probe)) = (sandbox.cgroup("jobs"), unconfined(&sandbox, "jobs/a"));
    cgdev!(sandbox, "guard", "set", &jobs).ok();
    cgdev!(sandbox, "set", &job).ok();
    cgdev!(sandbox, "deny", &job, "gpu=0").ok();
    let backup = Backup::of(&sandbox);
    cgdev!(sandbox, "allow", &job, "c *:* rw").exits(1);
    assert!(probe.gpus(&host).is_empty());
    backup.restore(&sandbox);

    cgdev!(sandbox, "checkpoint", "repair").ok();

    assert_eq!((probe.gpus(&host), claim_ids(&sandbox)), (vec![], vec![]));
    // It has no claim, and so no fence that would override a new policy.
    cgdev!(sandbox, "set", &job, "--allow", "gpu=0").ok();
    assert_eq!(probe.gpus(&host), [0]);
}
