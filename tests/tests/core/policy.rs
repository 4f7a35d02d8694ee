//! What rules, owners and layers mean, asked of the kernel.

use cgdev_tests::{cgdev, sample, sandbox};

use crate::footprint::{changes_nothing, pinned};

#[test]
fn a_docker_container_is_denied_a_device_and_then_allowed_to_read_it() {
    let (config, sandbox) = (sample!("oci-docker-config.json"), sandbox!());
    let job = sandbox.cgroup("job");
    let probe = sandbox.probe(&job);
    cgdev!(sandbox, "set", job, "--oci", config).ok();
    assert_eq!(probe.verdicts(["/dev/zero", "c 60:1"]), [true, false]);

    cgdev!(sandbox, "deny", job, "/dev/zero").ok();
    assert_eq!(probe.verdicts(["/dev/zero:r", "/dev/null"]), [false, true]);
    cgdev!(sandbox, "check", job, "/dev/zero").exits(1).says("deny /dev/zero");

    cgdev!(sandbox, "allow", job, "/dev/zero:r").ok();
    std::fs::remove_dir_all(sandbox.pins_dir()).unwrap();
    cgdev!(sandbox, "recover").ok();
    cgdev!(sandbox, "verify").ok();
    assert_eq!(probe.verdicts(["/dev/zero:r", "/dev/zero:rw", "c 60:1"]), [true, false, false]);
}

#[test]
fn a_request_passes_only_if_all_its_bits_do() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    cgdev!(sandbox, "deny", job, "c 60:1 w", "c 60:2 rw", "c 60:3").ok();
    let probe = sandbox.probe(&job);
    assert_eq!(probe.verdicts(["c 60:1 r", "c 60:1 w", "c 60:1 rw", "c 60:1 m"]), [true, false, false, true]);
    assert_eq!(probe.verdicts(["c 60:1 -", "c 60:2 -", "c 60:3 -"]), [true, true, false]);
}

#[test]
fn a_wildcard_can_have_a_hole_and_type_a_keeps_its_numbers() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    cgdev!(sandbox, "set", job, "--allow", "c 60:* rw", "--deny", "c 60:1 rw", "--allow", "a 61:2 r").ok();
    let probe = sandbox.probe(&job);
    assert_eq!(probe.verdicts(["c 60:0", "c 60:1", "c 60:2", "b 60:0"]), [true, false, true, false]);
    assert_eq!(probe.verdicts(["c 61:2 r", "b 61:2 r", "b 61:2 w", "b 61:3 r"]), [true, true, false, false]);
}

#[test]
fn the_standard_preset_gives_the_usual_nodes_and_mknod() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    cgdev!(sandbox, "set", job, "--deny", "/dev/full", "--preset", "standard").ok();
    let probe = sandbox.probe(&job);
    assert_eq!(
        probe.verdicts(["c 1:3", "c 1:5", "c 1:8", "c 1:9", "c 5:0", "c 5:2", "c 136:9", "b 60:1 m"]),
        [true; 8]
    );
    assert_eq!(probe.verdicts(["c 1:7 r", "c 1:1 r", "c 5:1 w", "b 1:3 r", "c 137:0 r"]), [false; 5]);
}

#[test]
fn an_allow_on_an_unmanaged_cgroup_takes_nothing_away_and_says_so() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    cgdev!(sandbox, "allow", job, "c 60:1 r").ok().says("restricts nothing");
    assert_eq!(sandbox.probe(&job).verdicts(["c 60:1 rw", "b 61:0 m"]), [true; 2]);
}

#[test]
fn an_allow_that_another_owner_blocks_is_stored_and_exits_1() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    let probe = sandbox.probe(&job);
    cgdev!(sandbox, "set", job).ok();
    cgdev!(sandbox, "deny", job, "c 60:1 w", "--owner", "quarantine").ok();
    cgdev!(sandbox, "allow", job, "c 60:1 rw", "--owner", "gpu").exits(1).says("quarantine");
    cgdev!(sandbox, "check", job, "c 60:1 rw").exits(1).says("quarantine");
    assert_eq!(probe.verdicts(["c 60:1 r", "c 60:1 w"]), [true, false]);

    cgdev!(sandbox, "remove", job, "--owner", "quarantine").ok();
    assert!(probe.allows("c 60:1 rw"));
}

#[test]
fn a_node_that_two_owners_allow_stays_until_both_are_gone() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    let probe = sandbox.probe(&job);
    cgdev!(sandbox, "set", job).ok();
    cgdev!(sandbox, "allow", job, "c 60:255", "c 60:0", "--owner", "first").ok();
    cgdev!(sandbox, "allow", job, "c 60:255", "c 60:1", "--owner", "second").ok();
    cgdev!(sandbox, "remove", job, "--owner", "first").ok();
    assert_eq!(probe.verdicts(["c 60:0", "c 60:1", "c 60:255"]), [false, true, true]);
    cgdev!(sandbox, "remove", job, "--owner", "second").ok();
    assert_eq!(probe.verdicts(["c 60:0", "c 60:1", "c 60:255"]), [false; 3]);
}

#[test]
fn set_clears_the_edits_of_the_default_owner_and_keeps_the_others() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    cgdev!(sandbox, "allow", job, "c 60:1").ok();
    cgdev!(sandbox, "allow", job, "c 60:2", "--owner", "gpu").ok();
    cgdev!(sandbox, "set", job).ok();
    assert_eq!(sandbox.probe(&job).verdicts(["c 60:1", "c 60:2"]), [false, true]);
}

#[test]
fn repeating_or_toggling_a_rule_does_not_grow_the_policy() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    cgdev!(sandbox, "set", job).ok();
    let toggle = || {
        cgdev!(sandbox, "deny", job, "c 60:1", "/dev/zero:w").ok();
        cgdev!(sandbox, "allow", job, "c 60:1", "/dev/zero:w").ok();
        sandbox.manager().state(&job).unwrap().policy
    };
    let first = toggle();
    assert_eq!([toggle(), toggle()], [first.clone(), first]);
    changes_nothing(&sandbox, 0, cgdev!(sandbox, "allow", job, "c 60:1", "/dev/zero:w"));
}

#[test]
fn remove_takes_the_filter_its_pin_and_its_record() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    cgdev!(sandbox, "set", job).ok();
    cgdev!(sandbox, "remove", job).ok();
    assert!(sandbox.probe(&job).allows("c 60:1"));
    assert_eq!((job.programs(), pinned(&sandbox)), (vec![], vec![]));
    assert!(sandbox.manager().list().unwrap().is_empty());
}

#[test]
fn equal_tables_share_one_program_until_one_of_them_changes() {
    let sandbox = sandbox!();
    let [first, second, auditing] = ["first", "second", "auditing"].map(|name| sandbox.cgroup(name));
    cgdev!(sandbox, "set", first, "--allow", "c 1:5 rw").ok();
    cgdev!(sandbox, "set", second, "--allow", "/dev/zero:w", "--allow", "c 1:5 r").ok();
    cgdev!(sandbox, "set", auditing, "--allow", "c 1:5 rw", "--audit").ok();
    assert_eq!(first.programs(), second.programs());
    assert_ne!(first.programs(), auditing.programs());

    cgdev!(sandbox, "deny", first, "/dev/zero").ok();
    assert_eq!([&first, &second].map(|job| sandbox.probe(job).allows("/dev/zero")), [false, true]);
    cgdev!(sandbox, "remove", first).ok();
    assert!(!sandbox.probe(&second).allows("/dev/null"));
}

#[test]
fn a_deny_on_an_auditing_cgroup_is_no_success() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    cgdev!(sandbox, "set", job, "--audit").ok();
    cgdev!(sandbox, "deny", job, "c 60:1").exits(1).says("audit");
    assert!(sandbox.probe(&job).allows("c 60:1"));
}

#[test]
fn a_device_that_is_open_stays_usable_after_a_deny() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    let probe = sandbox.probe(&job);
    probe.hold("/dev/zero");
    cgdev!(sandbox, "deny", job, "/dev/zero").ok();
    assert!(probe.can_read_held() && !probe.allows("/dev/zero:r"));
}
