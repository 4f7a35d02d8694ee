//! A rule keeps the name of its device, and follows it when the numbers move.

use std::fs;
use std::os::unix::fs::symlink;

use cgdev_tests::{Node, Sandbox, cgdev, sandbox};

use crate::footprint::changes_nothing;

/// Gives the sysroot's `/dev/NAME` these numbers, or takes it away.
fn plug(sandbox: &Sandbox, name: &str, node: Option<Node>) {
    let path = sandbox.path("sysroot/dev").join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let _ = fs::remove_file(&path);
    node.into_iter().for_each(|node| node.make(&path).unwrap());
}

fn list_drivers(sandbox: &Sandbox, character: &str, block: &str) {
    sandbox.write("sysroot/proc/devices", format!("Character devices:\n  1 mem\n{character}\nBlock devices:\n{block}"));
}

#[test]
fn a_path_is_followed_through_symlinks_and_shown_beside_its_numbers() {
    let mut sandbox = sandbox!();
    let (sysroot, job) = (sandbox.use_sysroot(), sandbox.cgroup("job"));
    plug(&sandbox, "sda", Some(Node::block(60, 0)));
    symlink("/dev/sda", sysroot.join("dev/pci-0000:3b:00.0")).unwrap();
    cgdev!(sandbox, "set", job, "--allow", "/dev/pci-0000:3b:00.0:r").ok();
    cgdev!(sandbox, "show", job).ok().says("/dev/pci-0000:3b:00.0").says("b 60:0");
    assert_eq!(sandbox.probe(&job).verdicts(["b 60:0 r", "b 60:0 w", "c 60:0 r"]), [true, false, false]);
}

#[test]
fn a_driver_stands_for_all_its_majors_of_one_type() {
    let mut sandbox = sandbox!();
    sandbox.use_sysroot();
    let job = sandbox.cgroup("job");
    list_drivers(&sandbox, " 60 nvidia-uvm\n 61 nvidia\n", " 62 sd\n 63 sd\n");
    cgdev!(sandbox, "set", job, "--allow", "char-nvidia-uvm", "--allow", "block-sd:r").ok();
    let probe = sandbox.probe(&job);
    assert_eq!(probe.verdicts(["c 60:0", "c 60:9", "b 62:1 r", "b 63:1 r"]), [true; 4]);
    assert_eq!(probe.verdicts(["c 61:0", "b 60:0", "b 62:1 w", "c 62:1 r"]), [false; 4]);
}

#[test]
fn a_name_that_does_not_resolve_is_an_error_unless_it_is_optional() {
    let mut sandbox = sandbox!();
    sandbox.use_sysroot();
    let job = sandbox.cgroup("job");
    list_drivers(&sandbox, "", "");
    cgdev!(sandbox, "set", job).ok();
    for name in ["/dev/accel0", "char-accel"] {
        changes_nothing(&sandbox, 2, cgdev!(sandbox, "allow", job, "c 62:0", name)).says(name).says("--optional");
        cgdev!(sandbox, "allow", job, name, "--optional").ok();
    }
    cgdev!(sandbox, "show", job).ok().says("pending");
    cgdev!(sandbox, "verify").ok();

    plug(&sandbox, "accel0", Some(Node::char(60, 0)));
    list_drivers(&sandbox, " 61 accel\n", "");
    cgdev!(sandbox, "recover").ok();
    cgdev!(sandbox, "show", job).ok().omits("pending");
    assert_eq!(sandbox.probe(&job).verdicts(["c 60:0", "c 61:5", "c 62:0"]), [true, true, false]);
}

#[test]
fn rules_follow_names_that_trade_numbers() {
    let mut sandbox = sandbox!();
    sandbox.use_sysroot();
    let job = sandbox.cgroup("job");
    let arrange = |mine, theirs| {
        plug(&sandbox, "mine", Some(Node::block(60, mine)));
        plug(&sandbox, "theirs", Some(Node::block(60, theirs)));
    };
    arrange(1, 2);
    cgdev!(sandbox, "set", job, "--allow", "/dev/mine").ok();
    cgdev!(sandbox, "deny", job, "/dev/theirs").ok();

    arrange(2, 1);
    changes_nothing(&sandbox, 1, cgdev!(sandbox, "verify")).says("/dev/mine");
    cgdev!(sandbox, "recover").ok();
    cgdev!(sandbox, "verify").ok();
    assert_eq!(sandbox.probe(&job).verdicts(["b 60:1", "b 60:2"]), [false, true]);
}

#[test]
fn an_allow_whose_name_vanishes_grants_nothing_until_it_is_back() {
    let mut sandbox = sandbox!();
    sandbox.use_sysroot();
    let job = sandbox.cgroup("job");
    plug(&sandbox, "disk", Some(Node::block(60, 1)));
    cgdev!(sandbox, "set", job, "--allow", "/dev/disk").ok();
    let probe = sandbox.probe(&job);

    plug(&sandbox, "disk", None);
    cgdev!(sandbox, "recover").ok();
    cgdev!(sandbox, "verify").ok();
    assert!(!probe.allows("b 60:1"));

    plug(&sandbox, "disk", Some(Node::block(60, 2)));
    cgdev!(sandbox, "recover").ok();
    assert_eq!(probe.verdicts(["b 60:1", "b 60:2"]), [false, true]);
}

#[test]
fn a_deny_whose_name_vanishes_keeps_its_numbers_and_fails_verify() {
    let mut sandbox = sandbox!();
    sandbox.use_sysroot();
    let job = sandbox.cgroup("job");
    plug(&sandbox, "disk", Some(Node::block(60, 1)));
    cgdev!(sandbox, "deny", job, "/dev/disk").ok();
    plug(&sandbox, "disk", None);
    cgdev!(sandbox, "recover").output().says("/dev/disk");
    cgdev!(sandbox, "verify").exits(1).says("/dev/disk");
    assert!(!sandbox.probe(&job).allows("b 60:1"));
}

#[test]
fn a_rule_that_a_later_one_hides_counts_again_when_their_names_part() {
    let mut sandbox = sandbox!();
    sandbox.use_sysroot();
    let job = sandbox.cgroup("job");
    plug(&sandbox, "disk", Some(Node::block(60, 1)));
    cgdev!(sandbox, "deny", job, "b 60:1").ok();
    cgdev!(sandbox, "allow", job, "/dev/disk").ok();
    plug(&sandbox, "disk", Some(Node::block(60, 2)));
    cgdev!(sandbox, "recover").ok();
    assert_eq!(sandbox.probe(&job).verdicts(["b 60:1", "b 60:2"]), [false, true]);
}

#[test]
fn a_look_up_that_fails_changes_nothing() {
    let mut sandbox = sandbox!();
    let (sysroot, job) = (sandbox.use_sysroot(), sandbox.cgroup("job"));
    list_drivers(&sandbox, " 60 accel\n", "");
    cgdev!(sandbox, "set", job, "--allow", "char-accel").ok();
    fs::remove_file(sysroot.join("proc/devices")).unwrap();
    changes_nothing(&sandbox, 4, cgdev!(sandbox, "recover")).says("proc/devices");
    changes_nothing(&sandbox, 3, cgdev!(sandbox, "deny", job, "char-accel", "--optional"));
}

#[test]
fn a_caller_that_is_itself_denied_a_device_can_still_name_it() {
    let sandbox = sandbox!();
    let (agent, job) = (sandbox.cgroup("agent"), sandbox.cgroup("job"));
    cgdev!(sandbox, "set", agent).ok();
    cgdev!(sandbox, "set", job, "--allow", "/dev/zero").inside(&agent).ok();
    changes_nothing(&sandbox, 0, cgdev!(sandbox, "recover").inside(&agent));
    assert!(sandbox.probe(&job).allows("/dev/zero"));
}
