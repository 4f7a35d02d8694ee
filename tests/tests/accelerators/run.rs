//! `run --claim`.

use cgdev_tests::{Invocation, Sandbox, cgdev, eventually};
use nix::sys::signal::Signal;

use crate::host::{claim_ids, uuid};

/// Prints the variable, and the GPUs' nodes that pass the filters.
const REPORT: &str = r#"echo $CUDA_VISIBLE_DEVICES; cd "$CGDEV_SYSROOT/dev"
    for node in nvidia?; do cat $node 2>&1 | grep -q 'not permitted' || echo $node; done"#;

fn run(sandbox: &Sandbox, request: &str, script: &str) -> Invocation {
    let run = cgdev!(sandbox, "run", "--claim", request, "--", "sh", "-c", script);
    run.env("LC_ALL", "C").env("CUDA_VISIBLE_DEVICES", "inherited").inside(&sandbox.cgroup("shell"))
}

#[test]
fn the_command_gets_exactly_its_gpus_and_frees_them_at_exit() {
    let (sandbox, _host) = demo!(Gpus);
    let output = run(&sandbox, "gpu:2", &format!("{REPORT}; exit 7")).exits(7);
    assert_eq!(output.stdout, format!("{},{}\nnvidia2\nnvidia3\n", uuid(0), uuid(1)));
    assert!(claim_ids(&sandbox).is_empty());
    assert_eq!(run(&sandbox, "gpu:0", REPORT).ok().stdout, "\n");
}

#[test]
fn nothing_starts_when_too_few_are_free() {
    let (sandbox, _host) = demo!(Gpus);
    run(&sandbox, "gpu:9", "echo started").exits(125).says("8 of the 9").omits("started");
    assert!(sandbox.cgroup("shell").children().is_empty());
}

#[test]
fn gpus_stay_claimed_while_the_command_outlives_cgdev_and_no_longer() {
    let (sandbox, _host) = demo!(Gpus);
    let mut running = run(&sandbox, "gpu:8", "echo started; exec sleep 600").spawn();
    running.wait_for("started");
    running.signal(Signal::SIGKILL);
    running.wait();
    let next = sandbox.cgroup("next");
    cgdev!(sandbox, "claim", &next, "gpu:1").exits(1);
    for pid in sandbox.cgroup("shell").children()[0].processes() {
        nix::sys::signal::kill(pid, Signal::SIGKILL).unwrap();
    }
    eventually("the GPUs are free", || cgdev!(sandbox, "claim", &next, "gpu:8").output().code() == 0);
}
