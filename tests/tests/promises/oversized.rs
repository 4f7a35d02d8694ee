//! Input past each stated limit. The tests hold it to a refusal, and the benchmark times that.

use std::fs::File;

use cgdev_proto::v1::{self, change};
use cgdev_tests::{Cgroup, Invocation, Sandbox, cgdev};

const MIB: usize = 1 << 20;

/// What is too much, the input, and the words by which its refusal names the limit.
pub type Case<T> = (&'static str, T, &'static str);

/// Gives the command or the daemon 256 MiB of address space, its code and stacks included.
pub fn capped(command: Invocation) -> Invocation {
    command.under(["prlimit", "--core=0", &format!("--as={}", 256 * MIB)])
}

fn rules(devices: impl Iterator<Item = String>) -> String {
    format!("rules = [\n{}]\n", devices.map(|device| format!("{{ allow = \"{device}\" }},\n")).collect::<String>())
}

fn scattered(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|n| format!("c 60:{}", 2 * n))
}

/// Each `*:N` rule repeats in the row of each major.
fn multiplying(majors: usize, minors: usize) -> impl Iterator<Item = String> {
    let rows = (1..=majors).map(|major| format!("a {major}:{}", 4 * major + 2));
    (1..=minors).map(|n| format!("a *:{}", 4 * n)).chain(rows)
}

/// As many copies of `item` as fit in `size` bytes between `start` and `end`.
fn filled(start: &str, item: &str, end: &str, size: usize) -> String {
    [start, &item.repeat((size - start.len() - end.len()) / item.len()), end].concat()
}

/// Sets the cgroup up, and gives commands that would take it past a limit.
#[rustfmt::skip]
pub fn commands(sandbox: &Sandbox, job: &Cgroup) -> Vec<Case<Invocation>> {
    let (full, wide) = (job.child("full"), job.child("wide"));
    cgdev!(sandbox, "set", full, "--file", sandbox.write("full", rules(scattered(10_000)))).ok();
    cgdev!(sandbox, "set", wide, "--file", sandbox.write("wide", rules(multiplying(0, 5_000)))).ok();
    let huge = sandbox.path("huge");
    File::create(&huge).and_then(|file| file.set_len((1 << 30) + 1)).unwrap();

    let toml = |name, text: String| cgdev!(sandbox, "set", job, "--file", sandbox.write(name, text));
    let oci = |name, text: String| cgdev!(sandbox, "set", job, "--oci", sandbox.write(name, text));
    let devices = r#"{"linux":{"resources":{"devices":["#;
    let allow = |cgroup: &Cgroup| cgdev!(sandbox, "allow", cgroup);
    let (long, many, ranges) = (|bytes| "x".repeat(bytes), "10000 rules", "262144 ranges");
    vec![
        ("a major", allow(job).arg("c 4096:0"), "below 4096"),
        ("a minor", allow(job).arg("c 60:1048576"), "below 1048576"),
        ("rules in a file", toml("one-more", rules(scattered(10_001))), many),
        ("rules that fill a file", toml("filled", filled("rules=[", "{deny='a'},", "]", 2 * MIB)), many),
        ("tables that fill a file", toml("tables", filled("", "[[rules]]\ndeny='a'\n", "", 2 * MIB)), many),
        ("rules that fill an OCI file", oci("oci", filled(devices, r#"{"allow":true},"#, "{}]}}}", 16 * MIB)), many),
        ("rules as arguments", allow(job).args(scattered(10_001)), many),
        ("rules as flags", cgdev!(sandbox, "set", job).args(scattered(10_001).map(|it| format!("--deny={it}"))), many),
        ("an edit on top of a full base", allow(&full).arg("c 61:0"), many),
        ("ranges, by a little", toml("ranges", rules(multiplying(64, 2_050))), ranges),
        ("ranges, by all that 10,000 rules can", toml("most-ranges", rules(multiplying(4_095, 5_905))), ranges),
        ("ranges of the base and the edits together", allow(&wide).args(multiplying(4_095, 0)), ranges),
        ("a policy file", toml("long", filled("", " ", "", 2 * MIB + 1)), "2 MiB"),
        ("an endless policy file", cgdev!(sandbox, "set", job, "--file", "/dev/zero"), "2 MiB"),
        ("an OCI file", oci("long-oci", filled("{", " ", "}", 16 * MIB + 1)), "16 MiB"),
        ("an endless OCI file", cgdev!(sandbox, "set", job, "--oci", "/dev/zero"), "16 MiB"),
        ("the configuration", cgdev!(sandbox, "claim", job, "gpu:0", "--config", huge), "2 MiB"),
        ("a hook's input", cgdev!(sandbox, "hook").input(filled("{", " ", "}", 4 * MIB + 1)), "4 MiB"),
        ("a firmware image", cgdev!(sandbox, "firmware", "gpu=0", huge), "1 GiB"),
        ("a device's name", allow(job).arg(format!("/{}", long(4096))), "4096 bytes"),
        ("a cgroup's path", cgdev!(sandbox, "set", job.join(long(4096)), "--persist"), "4096 bytes"),
        ("an owner", allow(job).args(["c 60:0", "--owner", &long(256)]), "255 bytes"),
        ("a claim's id", cgdev!(sandbox, "claim", job, "gpu:0", "--id", long(256)), "255 bytes"),
        ("a quarantine's reason", cgdev!(sandbox, "health", "--quarantine=gpu=0", "--reason", long(1025)), "1024 bytes"),
    ]
}

/// Batches for the daemon that are past a limit.
#[rustfmt::skip]
pub fn batches(job: &Cgroup) -> Vec<Case<Vec<v1::Change>>> {
    let change = |action| v1::Change { target: job.path(), action: Some(action) };
    let deny = |devices: Vec<String>| change(change::Action::Deny(change::Deny { devices, ..Default::default() }));
    let line = |device| v1::policy::Line { verdict: v1::Verdict::Allow.into(), device, optional: false };
    let set = |rules: Vec<_>| {
        let policy = Some(v1::Policy { rules, ..Default::default() });
        vec![change(change::Action::Set(change::Set { policy, ..Default::default() }))]
    };
    let (many, most) = ("10000 rules", 4 * MIB - 1024);
    vec![
        ("a request", vec![deny(vec!["x".repeat(4 * MIB)])], "4194304 bytes"),
        ("changes", vec![deny(vec!["a".into()]); 20_001], "20000 changes"),
        ("changes that fill a request", vec![v1::Change::default(); most / 2], "20000 changes"),
        ("rules in a request", set(scattered(10_001).map(line).collect()), many),
        ("rules that fill a request", set(vec![line("a".into()); most / 7]), many),
        ("devices that fill a request", vec![deny(vec!["a".into(); most / 3])], many),
        ("edits that add up in a batch", scattered(10_001).map(|device| deny(vec![device])).collect(), "524288"),
        ("ranges in a request", set(multiplying(4_095, 5_905).map(line).collect()), "262144 ranges"),
    ]
}
