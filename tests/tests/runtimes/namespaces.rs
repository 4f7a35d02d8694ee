//! The command in a pid namespace, with a `/proc` of its own or with the outer one.

use cgdev_tests::{cgdev, has_program, require, sandbox};
use serde_json::json;

const OWN_PROC: [&str; 4] = ["unshare", "--pid", "--fork", "--mount-proc"];
const OUTER_PROC: [&str; 3] = ["unshare", "--pid", "--fork"];
const MISMATCH: &str = "/proc is that of another pid namespace";

#[test]
fn holders_says_that_it_cannot_see_the_hosts_processes() {
    let sandbox = sandbox!();
    require!(has_program("unshare"), "unshare");
    let found = cgdev!(sandbox, "holders", "c 60:1").under(OWN_PROC).json();
    assert!(found["uninspected"].to_string().contains("outside this pid namespace"), "{found}");
}

#[test]
fn run_stays_below_its_callers_cgroup_whichever_proc_it_has() {
    let sandbox = sandbox!();
    require!(has_program("unshare"), "unshare");
    let job = sandbox.cgroup("job");
    for namespace in [&OWN_PROC[..], &OUTER_PROC] {
        // With that mount, no mistake can make a cgroup outside the sandbox.
        let run = cgdev!(sandbox, "--cgroup-root", sandbox.root(), "run", "--", "cat", "/proc/self/cgroup");
        run.under(namespace).inside(&job).ok().says(format!("0::{}/cgdev-run-", job.path()));
    }
}

#[test]
fn no_pid_is_looked_up_in_an_outer_proc() {
    let sandbox = sandbox!();
    require!(has_program("unshare"), "unshare");
    let stranger = sandbox.cgroup("stranger");
    let probe = sandbox.probe(&stranger);
    let state = json!({ "id": "a", "status": "creating", "pid": probe.pid().as_raw(), "bundle": "/" });

    cgdev!(sandbox, "set", format!("pid:{}", probe.pid())).under(OUTER_PROC).exits(3).says(MISMATCH);
    cgdev!(sandbox, "hook", "--default", "deny").input(state.to_string()).under(OUTER_PROC).exits(3).says(MISMATCH);

    assert!(stranger.programs().is_empty());
}

#[test]
fn a_holder_is_not_reported_gone_because_an_outer_proc_has_another_process_by_its_pid() {
    let sandbox = sandbox!();
    require!(has_program("unshare"), "unshare");
    let job = sandbox.cgroup("job");
    let hold = ["sh", "-c", r#"sleep 600 </dev/zero & echo $! >"$0/cgroup.procs" && exec "$@""#, &job.to_string()];

    cgdev!(sandbox, "deny", &job, "/dev/zero", "--wait", "0s").under(hold).under(OUTER_PROC).exits(4).says(MISMATCH);
}
