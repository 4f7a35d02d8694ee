//! The commands that only look.

use cgdev_tests::{Attach, ForeignFilter, Node, cgdev, sandbox};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::Shapes;

#[test]
fn what_a_question_prints_stays() {
    let sandbox = sandbox!();
    let (pod, job) = (sandbox.cgroup("pod"), sandbox.cgroup("pod/job"));
    ForeignFilter::denying(&[Node::char(60, 9)]).attach(&pod, Attach::Multi);
    cgdev!(sandbox, "set", &job, "--allow", "/dev/full", "--allow", "c 60:*", "--deny", "c 60:2").ok();
    cgdev!(sandbox, "deny", &job, "c 60:3", "/dev/not-yet", "--optional", "--owner", "gpu").ok();
    cgdev!(sandbox, "set", sandbox.root().join("absent"), "--persist", "--default", "allow").ok();

    let mut shapes = Shapes::new(&sandbox);
    processes(&mut shapes);
    denials(&mut shapes);
    ForeignFilter::opaque().attach(&sandbox.cgroup("opaque"), Attach::Multi);
    policies(&mut shapes);
    itself(&mut shapes);
    shapes.hold("json-questions");
}

fn policies(shapes: &mut Shapes<'_>) {
    shapes.run(0, "list", &[]);
    ["{}/pod/job", "{}/absent", "{}/opaque"].iter().for_each(|target| shapes.run(0, "show", &[target]));
    shapes.run(0, "show", &["{}/pod/job", "--toml"]);
    shapes.run(2, "show", &["{}/absent-too"]);
    shapes.run(0, "check", &["{}/pod/job", "/dev/full"]);
    ["b 61:*", "c 60:2", "c 60:3"].iter().for_each(|device| shapes.run(1, "check", &["{}/pod/job", device]));
    shapes.run(4, "check", &["{}/opaque", "c 60:1"]);
    shapes.run(4, "who-can", &["c 60:1", "--cgroup-root", &shapes.sandbox.root().to_string()]);
}

/// Both commands look at the whole host, where other tests run.
fn processes(shapes: &mut Shapes<'_>) {
    shapes.run(0, "who-can", &["c 60:1", "--cgroup-root", &shapes.sandbox.root().to_string()]);
    let probe = shapes.sandbox.probe(&shapes.sandbox.root().join("pod/job"));
    probe.hold("/dev/full");
    let mut printed = shapes.invocation("holders", &["/dev/full"]).ok().json();
    printed["holders"].as_array_mut().unwrap().retain(|holder| holder["pid"] == probe.pid().as_raw());
    printed["uninspected"].as_array_mut().unwrap().clear();
    shapes.add(0, "holders", &printed);
}

fn denials(shapes: &mut Shapes<'_>) {
    let probe = shapes.sandbox.probe(&shapes.sandbox.root().join("pod/job"));
    let mut watch = shapes.invocation("watch", &["--suggest"]).spawn();
    watch.wait_for("watching");
    assert_eq!(probe.verdicts(["/dev/zero", "c 60:2", "c 60:3"]), [false; 3]);
    watch.signal(Signal::SIGINT);
    for line in watch.wait().exited(0).stdout.lines() {
        let mut printed: Value = serde_json::from_str(line).unwrap();
        // Kernels before 6.1 do not name the process.
        if printed.get("pid").is_some_and(Value::is_null) {
            (printed["pid"], printed["comm"]) = (1.into(), "probe".into());
        }
        shapes.add(0, "watch", &printed);
    }
    shapes.run(2, "watch", &["--dry-run"]);
}

fn itself(shapes: &mut Shapes<'_>) {
    // The limits that it warns of are the host's.
    for (status, args, subject) in [(0, &[][..], "privilege"), (1, &["--bpffs", "/proc/none"], "bpffs")] {
        let mut printed = shapes.invocation("doctor", args).exits(status).json();
        printed["checks"].as_array_mut().unwrap().retain(|check| check["subject"] == subject);
        shapes.add(status, "doctor", &printed);
    }
    shapes.run(0, "completions", &["bash"]);
    shapes.run(0, "man", &[shapes.sandbox.path("man").to_str().unwrap()]);
    shapes.run(2, "daemon", &["--dry-run"]);
}
