//! A tenant that nests its cgroups deeper than the command has descriptors.

use cgdev_tests::{Invocation, cgdev, eventually, sandbox};

const DEPTH: usize = 200;

fn with_few_descriptors(command: Invocation) -> Invocation {
    command.under(["sh", "-c", r#"ulimit -n 64 && exec "$@""#, "sh"])
}

#[test]
fn who_can_and_kill_reach_the_bottom() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    // With a sibling at each level, no walk is done with a parent when it goes down.
    let bottom = (0..DEPTH).fold(job.clone(), |parent, _| ["a", "b", "c"].map(|name| parent.child(name))[1].clone());
    let mut holder = sandbox.probe(&bottom);
    holder.hold("/dev/zero");

    with_few_descriptors(cgdev!(sandbox, "--cgroup-root", &job, "who-can", "c 60:1")).ok().says(bottom.path());
    with_few_descriptors(cgdev!(sandbox, "deny", &job, "/dev/zero", "--kill")).ok();

    eventually("the holder has ended", || !holder.is_alive());
}

#[test]
fn run_removes_all_that_its_command_made() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    let nest = format!(r#"cd "$0"/cgdev-run-* && mkdir -p {}"#, "a/".repeat(DEPTH));

    with_few_descriptors(cgdev!(sandbox, "run", "--", "sh", "-c", nest, &job)).inside(&job).ok();

    assert_eq!(job.children(), []);
}
