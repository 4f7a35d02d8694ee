//! A cgroup whose own path begins with the mount point, and so reads as the full path of another.

use cgdev_tests::{Cgroup, Invocation, Sandbox, cgdev, has_program, require, sandbox};

use crate::hook::state;

/// Runs the command in a cgroup namespace whose root is the sandbox's, mounted at `/sys/fs/cgroup`.
fn contained(sandbox: &Sandbox, command: Invocation) -> Invocation {
    let remount = r#"umount --lazy /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec "$@""#;
    command.under(["unshare", "--cgroup", "--mount", "sh", "-c", remount, "sh"]).inside(sandbox.root())
}

/// The cgroup that is meant, and the one that its path reads as.
fn namesakes(sandbox: &Sandbox) -> [Cgroup; 2] {
    ["sys/fs/cgroup/job", "job"].map(|name| sandbox.cgroup(name))
}

#[test]
fn a_hook_confines_its_container_and_not_the_namesake() {
    let sandbox = sandbox!();
    require!(has_program("unshare"), "unshare");
    let [job, namesake] = namesakes(&sandbox);
    let probe = sandbox.probe(&job);

    contained(&sandbox, cgdev!(sandbox, "hook", "--default", "deny")).input(state(&sandbox, &probe).to_string()).ok();

    assert!(!probe.allows("c 60:1") && namesake.programs().is_empty());
}

#[test]
fn a_whole_line_of_proc_is_never_a_full_path() {
    let sandbox = sandbox!();
    require!(has_program("unshare"), "unshare");
    let [job, namesake] = namesakes(&sandbox);

    contained(&sandbox, cgdev!(sandbox, "deny", "0::/sys/fs/cgroup/job", "c 60:1")).ok();

    assert!(!sandbox.probe(&job).allows("c 60:1") && namesake.programs().is_empty());
}

#[test]
fn run_confines_a_command_that_starts_there() {
    let sandbox = sandbox!();
    require!(has_program("unshare"), "unshare");
    namesakes(&sandbox);
    let enter = r#"echo 0 >/sys/fs/cgroup/sys/fs/cgroup/job/cgroup.procs && exec "$@""#;
    let run = cgdev!(sandbox, "run", "--deny", "/dev/zero", "--", "head", "-c1", "/dev/zero");

    contained(&sandbox, run.under(["sh", "-c", enter, "sh"])).exits(1).says("not permitted");
}
