//! What follows a change that was killed or failed. The suite `promises` tries every step of every kind of change.

use std::fs;

use cgdev::{Policy, Verdict};
use cgdev_tests::{Cgroup, Invocation, Sandbox, cgdev, has_program, require, sandbox};

use crate::fault::{Effect, Fault};
use crate::footprint::changes_nothing;

const REQUESTS: [&str; 4] = ["c 60:0", "c 60:1", "c 60:2", "c 60:3"];
/// The verdicts on them of the policy that [`confine`] sets, and of the one that [`replace`] sets.
const CONFINED: [bool; 4] = [true, true, false, false];
const REPLACED: [bool; 4] = [true, false, true, false];

fn allowing(devices: &[&str]) -> Policy {
    devices.iter().fold(Policy::new(Verdict::Deny), |policy, device| policy.allow(device.parse().unwrap()))
}

fn confine(sandbox: &Sandbox, job: &Cgroup) {
    sandbox.manager().set(job, allowing(&["c 60:0", "c 60:1"])).unwrap();
}

fn replace(sandbox: &Sandbox, job: &Cgroup) -> Invocation {
    cgdev!(sandbox, "set", job, "--allow", "c 60:0", "--allow", "c 60:2")
}

#[test]
fn a_process_that_keeps_opening_sees_each_verdict_change_at_most_once_through_a_kill_and_a_recovery() {
    require!(has_program("strace"), "strace");
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    confine(&sandbox, &job);
    let probe = sandbox.probe(&job);
    let tallies = probe.hammer(REQUESTS, || {
        Fault { call: "fdatasync", nth: 1, effect: Effect::Kill }
            .inflict(&sandbox, replace(&sandbox, &job))
            .0
            .exited(137);
        cgdev!(sandbox, "recover").ok();
    });
    assert_eq!((tallies.map(|tally| tally.flips), probe.verdicts(REQUESTS)), ([0, 1, 1, 0], REPLACED));
}

#[test]
fn a_failed_sync_is_not_tried_again_and_stops_all_changes_until_recovery() {
    require!(has_program("strace"), "strace");
    let sandbox = sandbox!();
    let (job, other) = (sandbox.cgroup("job"), sandbox.cgroup("other"));
    confine(&sandbox, &job);
    let running = sandbox.manager();
    let (output, _) =
        Fault { call: "fdatasync", nth: 1, effect: Effect::Fail("EIO") }.inflict(&sandbox, replace(&sandbox, &job));
    output.exited(4).says("cgdev recover");
    assert_eq!(fs::read_to_string(sandbox.path("strace.log")).unwrap().matches("fdatasync(").count(), 1);

    changes_nothing(&sandbox, 3, cgdev!(sandbox, "set", other)).says("cgdev recover");
    assert!(matches!(running.set(&other, Policy::standard()), Err(cgdev::Error::NeedsRecovery)));
    changes_nothing(&sandbox, 1, cgdev!(sandbox, "verify"));

    cgdev!(sandbox, "recover").ok();
    assert!([CONFINED, REPLACED].contains(&sandbox.probe(&job).verdicts(REQUESTS)));
    running.set(&other, Policy::standard()).unwrap();
    cgdev!(sandbox, "verify").ok();
}

#[test]
fn the_next_change_finishes_one_that_was_stored_and_never_put_in_force() {
    require!(has_program("strace"), "strace");
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    confine(&sandbox, &job);
    let probe = sandbox.probe(&job);
    Fault { call: "fdatasync", nth: 1, effect: Effect::Kill }.inflict(&sandbox, replace(&sandbox, &job)).0.exited(137);
    changes_nothing(&sandbox, 1, cgdev!(sandbox, "verify"));
    assert_eq!(probe.verdicts(REQUESTS), CONFINED);

    cgdev!(sandbox, "set", sandbox.cgroup("other")).ok();
    assert_eq!(probe.verdicts(REQUESTS), REPLACED);
    cgdev!(sandbox, "verify").ok();
}
