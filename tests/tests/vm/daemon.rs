//! The daemon under its real unit, with the default directories.

use std::fs;
use std::path::Path;

use cgdev_proto::v1::manager_client::ManagerClient;
use cgdev_proto::v1::{self, change::Action};
use cgdev_tests::{Invocation, Sandbox, binary, eventually};
use nix::sys::signal::Signal;
use tonic::transport::Channel;

use crate::container::{Container, Runtime, probe_beside};
use crate::{guest, systemctl};

const UNIT: &str = "/etc/systemd/system/cgdev.service";
const LATE_UNIT: &str = "/etc/systemd/system/late.service";
const LATE: &str = "/system.slice/late.service";
const LEFT_BEHIND: &str = "/sys/fs/cgroup/cgdev-left-behind";

/// The running service. Dropping it stops it.
struct Service;

impl Service {
    fn start() -> Self {
        install();
        systemctl(&["start", "cgdev"]).ok();
        Self
    }

    fn property(&self, name: &str) -> String {
        property("cgdev", name)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        systemctl(&["stop", "cgdev"]).output();
        if std::thread::panicking() {
            eprintln!("{}", Invocation::new("journalctl").args(["--boot", "--unit", "cgdev"]).output());
        }
        // The test of a reboot needs the unit until then.
        if !Path::new(LATE_UNIT).exists() {
            let _ = fs::remove_file(UNIT);
        }
    }
}

fn install() {
    fs::copy("/opt/cgdev/packaging/cgdev.service", UNIT).unwrap();
    systemctl(&["daemon-reload"]).ok();
}

fn property(unit: &str, name: &str) -> String {
    systemctl(&["show", unit, "--value", "--property", name]).ok().stdout.trim().to_owned()
}

fn cgdev(args: &[&str]) -> Invocation {
    Invocation::new(binary("cgdev")).args(args)
}

fn call<T>(call: impl AsyncFnOnce(ManagerClient<Channel>) -> Result<tonic::Response<T>, tonic::Status>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let reply =
        runtime.block_on(async { call(ManagerClient::connect("unix:///run/cgdev/cgdev.sock").await.unwrap()).await });
    reply.unwrap().into_inner()
}

fn apply(target: String, action: Action) -> v1::Outcome {
    let request = v1::ApplyRequest { changes: vec![v1::Change { target, action: Some(action) }], dry_run: false };
    call(async |mut client| client.apply(request).await).outcomes.remove(0)
}

/// Starts the service that has a persistent policy, and sees the policy come into force.
fn start_late_service(sandbox: &Sandbox) {
    systemctl(&["start", "late"]).ok();
    let probe = probe_beside(sandbox, &property("late", "MainPID"));
    eventually("the persistent policy is in force", || !probe.allows("c 60:2"));
    assert!(probe.allows("c 60:1"));
    drop(probe);
    systemctl(&["stop", "late"]).ok();
}

#[test]
fn no_verdict_changes_through_a_restart_a_kill_and_a_stop() {
    let (sandbox, service) = (guest(), Service::start());
    let job = sandbox.cgroup("job");
    let devices = vec!["c 60:1".to_owned()];
    // The daemon pins this link, in the unit's own mount namespace.
    apply(job.path(), Action::Deny(v1::change::Deny { devices, ..Default::default() }));
    let probe = sandbox.probe(&job);
    let [denied, allowed] = probe.hammer(["c 60:1", "c 60:2"], || {
        systemctl(&["restart", "cgdev"]).ok();
        let killed = service.property("MainPID");
        systemctl(&["kill", "--signal", "KILL", "cgdev"]).ok();
        eventually("systemd has restarted it", || {
            service.property("MainPID") != killed && service.property("SubState") == "running"
        });
    });
    assert_eq!((denied.permitted, allowed.denied), (0, 0));

    let mut watch = cgdev(&["watch", &job.path()]).spawn();
    watch.wait_for("watching");
    assert!(!probe.allows("c 60:1 r"));
    watch.signal(Signal::SIGINT);
    watch.wait().exited(0).says("c 60:1 r");

    systemctl(&["stop", "cgdev"]).ok();
    assert_eq!(service.property("Result"), "success");
    assert!(!probe.allows("c 60:1"));
    cgdev(&["remove", &job.path()]).ok();
}

#[test]
fn the_hardened_unit_reaches_containers_processes_systemd_and_devices() {
    let (sandbox, _service) = (guest(), Service::start());
    let container = Container::new(&sandbox, Runtime::RUNC_SYSTEMD).start();
    let request = v1::AdoptRequest { target: container.target(), ..Default::default() };
    assert!(call(async |mut client| client.adopt(request).await).unit.ends_with(".scope"));

    let devices = || vec!["/dev/loop-control".to_owned()];
    apply(
        container.target(),
        Action::Allow(v1::change::Allow { devices: devices(), create_nodes: true, ..Default::default() }),
    );
    container.exec(&["test", "-r", "/dev/loop-control"]).exited(0);
    let mut probe = container.probe();
    probe.hold("/dev/full");
    let kill = v1::change::Deny { devices: vec!["/dev/full".into()], kill: true, ..Default::default() };
    assert_eq!(apply(container.target(), Action::Deny(kill)).killed.len(), 1);
    eventually("the holder has died", || !probe.is_alive());

    // No filter of systemd's stands between it and an accelerator, or the kernel's log of its faults.
    for device in ["c 195:0 rw", "c 511:0 rw", "/dev/kmsg:r"] {
        cgdev(&["check", "unit:cgdev.service", device]).ok();
    }
    assert_eq!(
        call(async |mut client| client.list_devices(v1::ListDevicesRequest {}).await).inventory.unwrap().gaps,
        [""; 0]
    );
    drop(container);
    eventually("the container is pruned", || !cgdev(&["checkpoint", "dump"]).ok().stdout.contains(".scope"));
}

#[test]
fn before_reboot_a_persistent_policy_applies_to_a_service_that_starts_later() {
    let sandbox = guest();
    fs::write(LATE_UNIT, "[Service]\nExecStart=sleep 3600\n").unwrap();
    let _service = Service::start();
    cgdev(&["set", LATE, "--persist", "--preset", "standard", "--allow", "c 60:1"]).ok().says("pending");
    start_late_service(&sandbox);

    // What the test after the reboot finds.
    fs::create_dir(LEFT_BEHIND).unwrap();
    cgdev(&["set", LEFT_BEHIND]).ok();
    systemctl(&["enable", "cgdev"]).ok();
}

#[test]
#[ignore = "it runs in a second boot"]
fn after_reboot_persistent_policies_apply_and_others_are_gone() {
    let (sandbox, service) = (guest(), Service);
    eventually("it has started at boot", || service.property("SubState") == "running");
    cgdev(&["checkpoint", "dump"]).ok().says(LATE).omits("left-behind");
    start_late_service(&sandbox);
    eventually("the stopped service is pruned", || cgdev(&["verify"]).output().code() == 0);

    cgdev(&["remove", LATE]).ok();
    systemctl(&["disable", "cgdev"]).ok();
    fs::remove_file(LATE_UNIT).unwrap();
}
