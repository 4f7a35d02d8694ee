//! Guards under systemd. Only here is the root cgroup guarded.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cgdev_demo::{DemoHost, Layout};
use cgdev_ebpf::has_ancestor_helper;
use cgdev_tests::{Invocation, Node, binary, cgdev, eventually};

use crate::container::rootfs;
use crate::host::{add_users, login, opened};
use crate::{guest, systemctl};

/// The daemon's unit and its directories. The default ones serve another test of the same reboot.
const NAME: &str = "cgdev-guarded";
const SYSROOT: &str = "/var/lib/demo-host";
const VARIABLES: [(&str, &str); 4] = [
    ("CGDEV_STATE_DIR", "/var/lib/cgdev-guarded"),
    ("CGDEV_BPFFS", "/sys/fs/bpf/cgdev-guarded"),
    ("CGDEV_SOCKET", "/run/cgdev-guarded/cgdev.sock"),
    ("CGDEV_SYSROOT", SYSROOT),
];
const CRON_LOG: &str = "/run/gpus-of-cron";

/// The nodes of GPUs 0, 1 and 2, and the driver's shared one.
const NODES: [&str; 4] = ["nvidia2", "nvidia3", "nvidia0", "nvidiactl"];
const NO_GPU: [bool; 4] = [false, false, false, true];
const CLAIMED_GPU: [bool; 4] = [true, false, false, true];
const RESERVED_GPU: [bool; 4] = [false, true, false, true];
const ALLOWED_GPU: [bool; 4] = [false, false, true, true];

fn cgdev(args: &[&str]) -> Invocation {
    VARIABLES.into_iter().fold(Invocation::new(binary("cgdev")), |run, (name, value)| run.env(name, value)).args(args)
}

/// A shell command that tries each of [`NODES`] in a directory, and then prints its cgroup.
fn try_nodes(dir: &str) -> String {
    format!("cd {dir} && cat {} /proc/self/cgroup 2>&1; true", NODES.join(" "))
}

fn try_demo_nodes() -> String {
    try_nodes(&format!("{SYSROOT}/dev"))
}

fn of_login(user: &str) -> [bool; 4] {
    systemctl(&["start", "ssh"]).ok();
    opened(NODES, &login(user, &try_demo_nodes()).ok().stdout, "/session-")
}

fn of_cron_job() -> [bool; 4] {
    let log = || fs::read_to_string(CRON_LOG).unwrap_or_default();
    eventually("the cron job has run", || log().contains("0::"));
    opened(NODES, &log(), "/cron.service")
}

/// A shell command to run first in a new cgroup below one that is admitted to this node.
///
/// Without the kernel's helper, a guard refuses such a cgroup until the daemon has listed it. This waits up to a minute.
fn until_listed(node: Option<&str>, dir: &str) -> String {
    let is_refused = |node| format!("cat {dir}/{node} 2>&1 | grep -q 'not permitted'");
    let wait = |node| format!("for _ in $(seq 60); do {} || break; sleep 1; done; ", is_refused(node));
    node.filter(|_| !has_ancestor_helper()).map(wait).unwrap_or_default()
}

fn of_service(slice: &str, admitted: Option<&str>) -> [bool; 4] {
    let service = Invocation::new("systemd-run").args(["--wait", "--pipe", "--slice", slice, "sh", "-c"]);
    let script = until_listed(admitted, &format!("{SYSROOT}/dev")) + &try_demo_nodes();
    opened(NODES, &service.arg(script).ok().stdout, slice)
}

fn of_privileged_container(slice: &str, admitted: Option<&str>) -> [bool; 4] {
    let options = ["--rm", "--privileged", "--network=none", "--cgroupns=host", "--cgroup-parent", slice, "--rootfs"];
    let podman = Invocation::new("podman").arg("run").args(options).arg(rootfs());
    let script = until_listed(admitted, "/dev") + &try_nodes("/dev");
    opened(NODES, &podman.args(["sh", "-c", &script]).ok().stdout, &format!("{slice}/libpod-"))
}

/// Gives the guest GPUs, two users who can log in, a job that cron runs when it starts, and the packaged unit.
fn set_the_scene() {
    // Other tests run below the guard, and use the major that the driver has at first.
    DemoHost::create(SYSROOT, Layout::Gpus).unwrap().reload_driver("nvidia").unwrap();
    for name in NODES {
        let node = Path::new(SYSROOT).join("dev").join(name);
        fs::set_permissions(&node, Permissions::from_mode(0o666)).unwrap();
        // A privileged container gets whatever is in `/dev`.
        Node::at(&node).unwrap().make(&Path::new("/dev").join(name)).unwrap();
    }
    add_users();
    fs::write("/etc/cron.d/gpus", format!("@reboot root ({}) >{CRON_LOG}\n", try_demo_nodes())).unwrap();

    let unit = fs::read_to_string("packaging/cgdev.service").unwrap();
    let unit = unit.replace("Directory=cgdev\n", &format!("Directory={NAME}\n"));
    let variables = VARIABLES.map(|(name, value)| format!("{name}={value}")).join(" ");
    fs::write(format!("/etc/systemd/system/{NAME}.service"), format!("{unit}[Service]\nEnvironment={variables}\n"))
        .unwrap();
    systemctl(&["enable", "--now", NAME]).ok();
}

#[test]
fn before_reboot_a_guard_on_the_root_refuses_logins_cron_jobs_services_and_privileged_containers() {
    drop(guest());
    set_the_scene();
    assert_eq!(of_service("system.slice", None), [true; 4]);

    cgdev(&["guard", "set", "/"]).exits(2).says("--allow-root");
    cgdev(&["guard", "set", "/", "--allow-root"]).ok();
    systemctl(&["start", "training.slice", "serving.slice"]).ok();
    cgdev(&["claim", "unit:training.slice", "gpu=0", "--id", "training"]).ok();
    cgdev(&["claim", "user:alice", "gpu=1", "--id", "notebook"]).ok();
    cgdev(&["allow", "unit:serving.slice", "gpu=2"]).ok();

    systemctl(&["enable", "--now", "cron"]).ok();
    assert_eq!([of_login("bob"), of_cron_job()], [NO_GPU; 2]);
    assert_eq!([of_service("system.slice", None), of_privileged_container("machine.slice", None)], [NO_GPU; 2]);
    assert_eq!(of_service("training.slice", Some(NODES[0])), CLAIMED_GPU);
    assert_eq!(of_privileged_container("serving.slice", Some(NODES[2])), ALLOWED_GPU);
    assert_eq!(of_login("alice"), RESERVED_GPU);
    cgdev(&["check", "unit:cgdev-guarded.service", "gpu=3"]).ok();
    // Without the kernel's helper, the daemon has yet to list the cgroups of the last login.
    eventually("the guard is as the store has it", || cgdev(&["verify"]).output().status.success());
    // The guest shuts down with the guard in force.
}

#[test]
#[ignore = "it runs in a second boot"]
fn after_reboot_the_guard_on_the_root_is_in_force_before_cron_jobs_and_logins() {
    drop(guest());
    // Each boot has another machine id.
    let journal = Invocation::new("journalctl").args(["--merge", "--output=cat", "_PID=1"]).ok();
    journal.says(format!("{NAME}.service: Deactivated successfully")).says("Reached target poweroff.target");
    assert_eq!(systemctl(&["--failed", "--no-legend"]).ok().stdout, "");
    let started_later = systemctl(&["show", NAME, "--property=Before"]).ok();
    started_later.says("cron.service").says("systemd-user-sessions.service");

    assert_eq!([of_cron_job(), of_service("training.slice", None)], [NO_GPU; 2]);
    assert_eq!(of_login("alice"), RESERVED_GPU);
    cgdev(&["claims"]).ok().says("notebook").omits("training");
    cgdev(&["run", "--claim", "gpu=0", "--", "cat", &format!("{SYSROOT}/dev/nvidia2")]).exits(1).says("No such device");

    cgdev(&["guard", "remove", "/", "--allow-root"]).ok();
    assert_eq!(of_service("system.slice", None), [true; 4]);
    systemctl(&["disable", "--now", NAME, "cron"]).ok();
}

#[test]
fn guarding_a_slice_that_is_not_running_starts_it() {
    let mut sandbox = guest();
    let host = DemoHost::create(sandbox.use_sysroot(), Layout::Gpus).unwrap();
    cgdev!(sandbox, "guard", "set", "unit:lab-jobs.slice", "--dry-run").ok();
    systemctl(&["is-active", "lab-jobs.slice"]).exits(3);

    cgdev!(sandbox, "guard", "set", "unit:lab-jobs.slice").ok().omits("does not exist");

    systemctl(&["is-active", "lab-jobs.slice"]).ok();
    // systemd must leave the link alone when it reloads.
    systemctl(&["daemon-reload"]).ok();
    // A service does not see the sandbox's mounts, and a scope does.
    let job = Invocation::new("systemd-run").args(["--scope", "--slice=lab-jobs.slice", "sh", "-c"]);
    let output = job.arg(try_nodes(host.path("dev").to_str().unwrap())).ok().stdout;
    assert_eq!(opened(NODES, &output, "/lab.slice/lab-jobs.slice/"), NO_GPU);
    systemctl(&["stop", "lab.slice"]).ok();
    cgdev!(sandbox, "guard", "remove", "unit:lab-jobs.slice").ok().says("removed");
}
