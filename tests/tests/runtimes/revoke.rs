//! `holders`, and denying a device that is open already.

use cgdev_tests::{Probe, cgdev, eventually, has_program, require, sandbox};
use serde_json::Value;

fn named(probe: &Probe<'_>) -> String {
    format!("process {} ", probe.pid())
}

#[test]
fn holders_finds_descriptors_and_mappings() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    let [opener, mapper, idle] = [(); 3].map(|()| sandbox.probe(&job));
    opener.hold("/dev/zero");
    mapper.map("/dev/zero");
    idle.hold("/dev/full");

    let found = cgdev!(sandbox, "holders", "/dev/zero").json();

    let hold = |probe: &Probe<'_>| {
        let holder = found["holders"].as_array().unwrap().iter().find(|it| it["pid"] == probe.pid().as_raw())?;
        assert_eq!(holder["cgroup"], job.path());
        Some(["open", "mapped"].map(|how| holder[how] == Value::Bool(true)))
    };
    assert_eq!([&opener, &mapper, &idle].map(hold), [Some([true, false]), Some([false, true]), None]);
}

#[test]
fn a_plain_deny_names_the_holders_that_it_leaves() {
    let sandbox = sandbox!();
    let (job, other) = (sandbox.cgroup("job"), sandbox.cgroup("other"));
    let (holder, outsider) = (sandbox.probe(&job.child("below")), sandbox.probe(&other));
    holder.hold("/dev/zero");
    outsider.hold("/dev/zero");

    cgdev!(sandbox, "deny", &job, "/dev/zero").ok().says(named(&holder)).omits(named(&outsider));

    assert!(holder.can_read_held() && !holder.allows("/dev/zero:r"));
}

#[test]
fn wait_fails_while_the_device_is_held_and_succeeds_once_it_is_let_go() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    let holder = sandbox.probe(&job);
    holder.map("/dev/zero");
    cgdev!(sandbox, "deny", &job, "/dev/zero", "--wait", "20ms").exits(1).says(named(&holder));
    cgdev!(sandbox, "remove", &job).ok();

    let mut deny = cgdev!(sandbox, "deny", &job, "/dev/zero", "--wait", "10m").spawn();
    eventually("the deny is in force", || !holder.allows("/dev/zero:r"));
    // Waiting holds no lock.
    cgdev!(sandbox, "set", sandbox.cgroup("other")).ok();
    assert!(deny.is_running());
    holder.let_go();

    deny.wait().exited(0);
}

#[test]
fn kill_ends_the_holders_inside_the_target_and_no_other_process() {
    let sandbox = sandbox!();
    let (job, other) = (sandbox.cgroup("job"), sandbox.cgroup("job-2"));
    let mut probes = [&job, &job.child("below"), &job, &other].map(|cgroup| sandbox.probe(cgroup));
    let [opener, mapper, bystander, outsider] = &probes;
    opener.hold("/dev/zero");
    mapper.map("/dev/zero");
    bystander.hold("/dev/full");
    outsider.hold("/dev/zero");

    cgdev!(sandbox, "deny", &job, "/dev/zero", "--kill").ok().says(named(opener)).says(named(mapper));

    eventually("the holders have ended", || probes[..2].iter_mut().all(|probe| !probe.is_alive()));
    assert!(probes[2].can_read_held() && probes[3].can_read_held());
}

#[test]
fn kill_spares_a_reader_when_writing_is_denied_and_everyone_in_a_dry_run() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    let reader = sandbox.probe(&job);
    reader.hold("/dev/zero");

    cgdev!(sandbox, "deny", &job, "/dev/zero:w", "--kill").ok().omits(named(&reader));
    cgdev!(sandbox, "deny", &job, "/dev/zero", "--kill", "--dry-run").ok().says(named(&reader));

    assert!(reader.can_read_held() && reader.allows("/dev/zero:r"));
}

#[test]
fn a_holder_that_keeps_changing_its_pid_is_never_reported_gone() {
    let sandbox = sandbox!();
    require!(has_program("python3"), "python3");
    let job = sandbox.cgroup("job");
    // The first process of the pid namespace only reaps.
    let script = "import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
if os.fork(): time.sleep(600)
os.open('/dev/full', os.O_RDONLY)
print('ready', flush=True)
while not os.fork(): pass
os._exit(0)";
    let mut hopper = sandbox.command("unshare").args(["--pid", "--fork", "python3", "-c", script]).inside(&job).spawn();
    hopper.wait_for("ready");

    for _ in 0..30 {
        let deny = cgdev!(sandbox, "deny", &job, "/dev/full", "--wait", "0s").output();
        assert!(matches!(deny.code(), 1 | 4), "{deny}");
    }
}
