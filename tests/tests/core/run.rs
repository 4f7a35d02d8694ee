//! `cgdev run` confines a command for as long as anything of it lives, and leaves nothing behind.

use std::fs;
use std::os::unix::fs::chown;

use cgdev_tests::{Cgroup, Invocation, Sandbox, binary, cgdev, eventually, has_program, require, sandbox};
use nix::sys::signal::Signal;

use crate::fault::{Effect, at_each_step};
use crate::footprint::pinned;

/// Shell code that waits for the file `$0`, and then has the probe `$1` try `/dev/zero`.
const TRY_LATER: &str = r#"until [ -e "$0" ]; do sleep 0.01; done; "$1" open /dev/zero r"#;

/// The cgroup that `cgdev run` is started in.
fn shell(sandbox: &Sandbox) -> Cgroup {
    sandbox.cgroup("shell")
}

fn run(sandbox: &Sandbox, args: &[&str]) -> Invocation {
    cgdev!(sandbox, "run").args(args).inside(&shell(sandbox))
}

#[track_caller]
fn assert_nothing_is_left(sandbox: &Sandbox) {
    assert_eq!((shell(sandbox).children(), shell(sandbox).programs(), pinned(sandbox)), (vec![], vec![], vec![]));
    assert!(sandbox.manager().list().unwrap().is_empty());
}

#[test]
fn it_starts_from_the_standard_preset_unless_told_otherwise() {
    let sandbox = sandbox!();
    let driverless = sandbox.node("c 60:1".parse().unwrap());
    let opens = |flags: &[&str]| {
        let open = |device| run(&sandbox, flags).arg("--").arg(binary("probe")).arg("open").arg(device).output().code();
        ["/dev/zero".as_ref(), "/dev/null".as_ref(), driverless.as_path()].map(open)
    };
    assert_eq!(opens(&["--deny", "/dev/zero"]), [1, 0, 1]);
    assert_eq!(opens(&["--default", "deny", "--allow", "c 60:1"]), [1, 1, 0]);
    assert_eq!(opens(&["--default", "allow", "--deny", "/dev/zero"]), [1, 0, 0]);
    assert_nothing_is_left(&sandbox);
}

#[test]
fn the_command_runs_in_a_new_child_of_the_callers_cgroup_with_its_own_streams() {
    let sandbox = sandbox!();
    let output = run(&sandbox, &["--", "sh", "-c", "cat; grep ^0:: /proc/self/cgroup"]).input("typed\n").ok();
    assert!(output.stdout.starts_with(&format!("typed\n0::{}/", shell(&sandbox).path())), "{output}");
    assert_eq!(output.stderr, "");
}

#[test]
fn the_filter_is_attached_and_the_cgroup_joined_before_the_exec() {
    require!(has_program("strace"), "strace");
    let sandbox = sandbox!();
    let traced = run(&sandbox, &["--", "/bin/true"]).under(["strace", "-f", "-y", "--trace=bpf,write,execve"]);
    let trace = traced.ok().stderr;
    let steps = ["BPF_LINK_CREATE", "cgroup.procs>", "execve(\"/bin/true\""].map(|step| trace.find(step));
    assert!(steps[0].is_some() && steps.is_sorted(), "{trace}");
}

#[test]
fn it_exits_as_the_command_does_or_with_125_to_127() {
    let sandbox = sandbox!();
    let not_a_program = sandbox.write("notes.txt", "").display().to_string();
    for (code, args) in [
        (0, &["--", "true"][..]),
        (2, &["--", "sh", "-c", "exit 2"]),
        (137, &["--", "sh", "-c", "kill -KILL $$"]),
        (125, &["--deny", "nonsense", "--", "true"]),
        (125, &["--deny", "/dev/no-such-device", "--", "true"]),
        (125, &["--user", "no-such-user", "--", "true"]),
        (125, &["--bpffs", "/proc", "--", "true"]),
        (125, &["--no-such-flag", "--", "true"]),
        (126, &["--", &not_a_program]),
        (127, &["--", "no-such-program"]),
    ] {
        run(&sandbox, args).exits(code);
        assert_nothing_is_left(&sandbox);
    }
}

#[test]
fn signals_are_forwarded() {
    let sandbox = sandbox!();
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1] {
        let script = format!("trap 'exit 42' {}; echo ready; while :; do sleep 0.01; done", signal as i32);
        let mut running = run(&sandbox, &["--", "sh", "-c", &script]).spawn();
        running.wait_for("ready");
        running.signal(signal);
        running.wait().exited(42);
        assert_nothing_is_left(&sandbox);
    }
}

#[test]
fn a_child_that_outlives_the_command_stays_confined() {
    let sandbox = sandbox!();
    let script = format!("(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; echo orphaned; {TRY_LATER}) & exit 7");
    let command = run(&sandbox, &["--deny", "/dev/zero", "--", "sh", "-c", &script]);
    let mut running = command.arg(sandbox.path("go")).arg(binary("probe")).spawn();
    running.wait_for("orphaned");
    sandbox.write("go", "");
    running.wait().exited(7).says("denied");
    assert_nothing_is_left(&sandbox);
}

#[test]
fn cgroups_that_the_command_made_go_too() {
    let sandbox = sandbox!();
    let script = r#"mkdir -p "$0$(sed -n s/^0:://p /proc/self/cgroup)/nested/deeper""#;
    run(&sandbox, &["--", "sh", "-c", script]).arg(sandbox.root().mount()).ok();
    assert_nothing_is_left(&sandbox);
}

#[test]
fn when_it_is_killed_the_command_stays_confined_and_recovery_tidies_up_after_it() {
    let sandbox = sandbox!();
    let command =
        run(&sandbox, &["--deny", "/dev/zero", "--", "sh", "-c", &format!("echo ready; {TRY_LATER} >\"$0.out\"")]);
    let mut running = command.arg(sandbox.path("go")).arg(binary("probe")).spawn();
    running.wait_for("ready");
    running.signal(Signal::SIGKILL);
    running.wait();
    cgdev!(sandbox, "recover").ok();

    let enclosure = shell(&sandbox).children().remove(0);
    sandbox.write("go", "");
    eventually("the command has ended", || enclosure.processes().is_empty());
    assert_eq!(fs::read_to_string(sandbox.path("go.out")).unwrap(), "denied\n");
    cgdev!(sandbox, "recover").ok();
    assert_nothing_is_left(&sandbox);
}

#[test]
fn whichever_step_it_is_killed_at_recovery_leaves_no_pin_or_record() {
    require!(has_program("strace"), "strace");
    let sandbox = sandbox!();
    at_each_step(&["pwrite64", "fdatasync", "?rmdir", "?unlink", "unlinkat"], Effect::Kill, |fault| {
        let (output, reached) = fault.inflict(&sandbox, run(&sandbox, &["--", "true"]));
        assert!(sandbox.manager().recover().unwrap().is_clean(), "{fault:?}: {output}");
        assert!(pinned(&sandbox).is_empty() && sandbox.manager().list().unwrap().is_empty(), "{fault:?}: {output}");
        reached
    });
}

#[test]
fn recovery_leaves_a_run_that_is_under_way_alone() {
    let sandbox = sandbox!();
    let runs: Vec<_> = (0..8).map(|_| run(&sandbox, &["--deny", "/dev/zero", "--"]).arg(binary("probe"))).collect();
    let mut runs: Vec<_> = runs.into_iter().map(|run| run.args(["open", "/dev/zero"]).spawn()).collect();
    let manager = sandbox.manager();
    eventually("all have ended", || manager.recover().is_ok() && runs.iter_mut().all(|run| !run.is_running()));
    runs.into_iter().for_each(|run| _ = run.wait().exited(1).says("denied"));
    assert_nothing_is_left(&sandbox);
}

#[test]
fn another_user_gets_its_own_identity_and_cannot_leave() {
    let sandbox = sandbox!();
    let script = r#"id -u; id -G; grep CapEff /proc/self/status; echo 0 >"$0/cgroup.procs"; "$1" open /dev/zero r"#;
    let command = run(&sandbox, &["--user", "65534", "--deny", "/dev/zero", "--", "sh", "-c", script]);
    let output = command.arg(shell(&sandbox)).arg(sandbox.public_binary("probe")).exits(1);
    assert_eq!(output.stdout, "65534\n65534\nCapEff:\t0000000000000000\ndenied\n");
    assert_nothing_is_left(&sandbox);
}

#[test]
fn a_user_who_could_move_out_through_a_parent_is_refused() {
    let sandbox = sandbox!();
    chown(sandbox.root().dir().join("cgroup.procs"), Some(65534), None).unwrap();
    run(&sandbox, &["--user", "65534", "--", "echo", "started"])
        .exits(125)
        .says(sandbox.root().path())
        .omits("started");
    assert_nothing_is_left(&sandbox);
}

#[test]
fn a_caller_that_ignores_sigchld_still_gets_the_exit_status() {
    let sandbox = sandbox!();
    let ignoring = ["env", "--ignore-signal=CHLD"];
    cgdev!(sandbox, "run", "--", "sh", "-c", "exit 7").under(ignoring).inside(sandbox.root()).exits(7);
    cgdev!(sandbox, "run", "--", "/no/such/program").under(ignoring).inside(sandbox.root()).exits(127);
}

#[test]
fn a_signal_that_comes_before_the_command_starts_ends_the_run() {
    let sandbox = sandbox!();
    let parent = sandbox.cgroup("parent");
    cgdev!(sandbox, "recover").ok();
    let lock = fs::File::open(sandbox.state_dir().join("lock")).unwrap();
    lock.lock().unwrap();
    let mut run = cgdev!(sandbox, "run", "--", "echo", "ran").inside(&parent).spawn();
    eventually("it has made its cgroup", || !parent.children().is_empty());
    run.signal(Signal::SIGTERM);
    lock.unlock().unwrap();
    run.wait().exited(128 + Signal::SIGTERM as i32).omits("ran");
    assert!(parent.children().is_empty());
}
