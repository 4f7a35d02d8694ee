//! NVML below `--driver-root`, with a stand-in for the library.

use std::fs;
use std::os::unix::fs::symlink;

use cgdev::{Change, ClaimRequest, Manager};
use cgdev_demo::DemoHost;
use cgdev_tests::{Invocation, Sandbox, bind, cgdev, eventually, has_program, require};

use crate::demo;
use crate::host::{make_openable, node, uuid};

/// Mounts a driver on the sandbox's `driver`, as NVIDIA's operator does.
pub fn install_driver(sandbox: &Sandbox) {
    let (source, dir) = (sandbox.write("nvml.c", include_str!("nvml.c")), sandbox.path("image/usr/lib64"));
    [&dir, &sandbox.path("driver")].iter().for_each(|dir| fs::create_dir_all(dir).unwrap());
    let compile = Invocation::new("cc").args(["-shared", "-fPIC", &format!("-DLOG={:?}", sandbox.path("nvml.log"))]);
    compile.arg(source).arg("-o").arg(dir.join("libnvidia-ml.so.570")).ok();
    symlink("/usr/lib64/libnvidia-ml.so.570", dir.join("libnvidia-ml.so.1")).unwrap();
    bind(sandbox.path("image"), sandbox.path("driver"));
}

/// What the stand-in calls a GPU instance of a GPU.
pub fn mig_uuid(gpu: u32, gi: u32) -> String {
    let bus = u32::from_str_radix(&DemoHost::nvidia_gpu(gpu).unwrap().address[5..7], 16).unwrap();
    format!("MIG-{:08x}-0000-5000-8000-000000000000", bus * 256 + gi)
}

#[test]
fn the_command_takes_readings_from_the_library_below_the_driver_root() {
    require!(has_program("cc"), "a C compiler");
    let (sandbox, _host) = demo!(Gpus);
    let stats = cgdev!(sandbox, "stats", format!("gpu={}", uuid(0)), "--json");
    let with_root = stats.clone().env("CGDEV_DRIVER_ROOT", sandbox.path("driver"));
    with_root.clone().ok().says("31.0");

    install_driver(&sandbox);

    with_root.ok().says("77.0");
    stats.ok().says("31.0");
}

#[test]
fn a_call_starts_the_library_once() {
    require!(has_program("cc"), "a C compiler");
    let (sandbox, _host) = demo!(Gpus);
    install_driver(&sandbox);
    let job = sandbox.cgroup("job").path();
    let quarantine = [&["health", "--quarantine", "gpu=7"][..], &["health", "--lift", "gpu=7"]];
    let others = [&["claim", &job, "gpu:2"][..], &["devices"], &["health"], &["stats"], &["status"]];
    for call in others.into_iter().chain(quarantine) {
        sandbox.write("nvml.log", "");
        sandbox.cgdev(call).env("CGDEV_DRIVER_ROOT", sandbox.path("driver")).ok();
        assert_eq!(fs::read_to_string(sandbox.path("nvml.log")).unwrap(), "init\nshutdown\n", "{call:?}");
    }
}

#[test]
fn a_batch_starts_the_library_once_though_a_name_comes_before_its_claim() {
    require!(has_program("cc"), "a C compiler");
    let (sandbox, _host) = demo!(Gpus);
    install_driver(&sandbox);
    let (job, mut config) = (sandbox.cgroup("job"), sandbox.config());
    config.driver_root = Some(sandbox.path("driver"));
    let allow = Change::allow(&sandbox.cgroup("monitor"), ["gpu=0".parse().unwrap()]);
    let claim = Change::claim(ClaimRequest::new(&job, ["gpu=1".parse().unwrap()]));
    Manager::open(config).unwrap().batch([allow, claim]).unwrap();
    assert_eq!(fs::read_to_string(sandbox.path("nvml.log")).unwrap(), "init\nshutdown\n");
}

#[test]
fn what_the_library_holds_open_makes_a_gpu_busy_only_if_the_caller_computes_on_it() {
    require!(has_program("cc"), "a C compiler");
    let (sandbox, host) = demo!(Gpus);
    install_driver(&sandbox);
    make_openable(&sandbox, &host);
    let former = sandbox.cgroup("former");
    cgdev!(sandbox, "claim", &former, "gpu=5", "--id", "former").ok();
    cgdev!(sandbox, "release", "former").ok();
    cgdev!(sandbox, "remove", &former).ok();

    let claim = cgdev!(sandbox, "claim", sandbox.cgroup("next"), "gpu=5", "--driver-root", sandbox.path("driver"));
    let computing = claim.clone().under(["sh", "-c", r#"COMPUTING_PID=$$ exec "$@""#, "sh"]);
    computing.inside(&former).exits(1).says("busy in its former claimant");
    let join = format!(r#"echo $$ >{}/cgroup.procs; COMPUTING_PID=4321 exec "$@""#, former.dir().display());
    let contained = claim.clone().under(["unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec", &join, "sh"]);
    contained.exits(1).says("busy in its former claimant");
    claim.inside(&former).ok();
}

#[test]
fn the_daemon_notices_a_late_driver_and_keeps_nothing_of_it_between_calls() {
    require!(has_program("cc"), "a C compiler");
    let (sandbox, mut host) = demo!(Gpus);
    host.add_mig_slices(0, 1).unwrap();
    fs::create_dir(sandbox.path("driver")).unwrap();
    let job = sandbox.cgroup("job");
    let (probe, gpu) = (sandbox.probe(&job), node(&sandbox, "/dev/nvidia2").to_string());
    cgdev!(sandbox, "set", &job).ok();
    cgdev!(sandbox, "allow", &job, format!("nvidia.com/mig={}", mig_uuid(0, 7)), "--optional").ok();
    let flags = ["--sweep-interval", "1d", "--health-interval", "1d", "--metrics", "127.0.0.1:0"];
    let mut daemon = cgdev!(sandbox, "daemon", "--driver-root", sandbox.path("driver")).args(flags).spawn();
    daemon.wait_for("listening on");
    assert!(!probe.allows(&gpu));

    install_driver(&sandbox);

    eventually("the name that only NVML knows is resolved", || probe.allows(&gpu));
    eventually("the library is shut down and unloaded", || {
        let calls = fs::read_to_string(sandbox.path("nvml.log")).unwrap();
        let maps = fs::read_to_string(format!("/proc/{}/maps", daemon.pid())).unwrap();
        calls.matches("init").count() == calls.matches("shutdown").count() && !maps.contains("libnvidia-ml")
    });
    eventually("the driver can be unmounted", || nix::mount::umount(&sandbox.path("driver")).is_ok());
}
