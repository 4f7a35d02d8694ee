//! The commands for accelerators, on the demo host that has some of every family.

use std::fs;

use cgdev_demo::DemoHost;
use cgdev_tests::{Attach, ForeignFilter, sandbox};

use super::Shapes;

const CONFIG: &str = "resources = ['licence=4', 'dongle=a,dongle=b']
[nodes]
'dongle=b' = ['/dev/unplugged']";

const CDI: &str = "cdiVersion: 0.6.0
kind: example.com/widget
devices:
  - {name: a, containerEdits: {env: [WIDGET=a], deviceNodes: [{path: /dev/widget, hostPath: /dev/nvidiactl}]}}";

#[test]
fn what_the_commands_for_accelerators_print_stays() {
    let mut sandbox = sandbox!();
    let sysroot = sandbox.use_sysroot();
    let mut shapes = Shapes::new(&sandbox);
    shapes.run(0, "demo-host", &[sysroot.to_str().unwrap(), "--layout", "mixed"]);
    sandbox.write(sysroot.join("etc/cgdev/config.toml"), CONFIG);
    sandbox.write(sysroot.join("etc/cdi/widget.yaml"), CDI);
    sandbox.write(sysroot.join("etc/cdi/broken.yaml"), "{");
    claims(&mut shapes);
    guards(&mut shapes);
    conditions(&mut shapes);
    firmware(&mut shapes);
    shapes.run(0, "release", &["training"]);
    shapes.run(2, "release", &["training"]);
    drain(&mut shapes, 0, &["nvidia.com/gpu=0"]);
    shapes.run(0, "history", &["--device", "nvidia.com/gpu=0"]);

    let gpu = fs::read_dir(sysroot.join("proc/driver/nvidia/gpus")).unwrap().map(|it| it.unwrap().path()).min();
    fs::write(gpu.unwrap().join("information"), "").unwrap();
    shapes.run(4, "devices", &[]);
    shapes.hold("json-accelerators");
}

fn claims(shapes: &mut Shapes<'_>) {
    shapes.sandbox.cgroup("job");
    shapes.run(0, "claim", &["{}/job", "nvidia.com/gpu=0", "licence:1", "--id", "training"]);
    shapes.run(1, "claim", &["{}/job", "licence:4"]);
    shapes.run(0, "claims", &[]);
    shapes.run(0, "show", &["{}/job"]);
    shapes.run(1, "check", &["{}/job", "nvidia.com/gpu=1"]);
    shapes.sandbox.cgroup("job/inner");
    shapes.run(0, "set", &["{}/job/inner"]);
    shapes.run(1, "check", &["{}/job/inner", "nvidia.com/gpu=0"]);
    shapes.run(0, "remove", &["{}/job/inner"]);
    shapes.run(0, "run", &["--dry-run", "--default", "deny", "--claim", "example.com/widget=a", "--", "true"]);
    ForeignFilter::opaque().attach(&shapes.sandbox.cgroup("opaque"), Attach::Multi);
    shapes.run(4, "claim", &["{}/opaque", "mig:1"]);
}

fn guards(shapes: &mut Shapes<'_>) {
    shapes.sandbox.cgroup("guarded/monitor");
    let flags = ["--only", "nvidia.com/gpu=all", "--exempt", "user:root", "--exempt", "{}/guarded/monitor"];
    shapes.run(0, "guard set", &[&["{}/guarded"], &flags[..]].concat());
    shapes.run(0, "guard list", &[]);
    shapes.run(0, "claim", &["user:nobody", "nvidia.com/gpu=1", "--id", "notebook", "--time", "4h"]);
    shapes.run(0, "claims", &[]);
    status(shapes);
    shapes.run(1, "check", &["{}/guarded", "nvidia.com/gpu=1"]);
    shapes.run(0, "release", &["notebook"]);
    shapes.run(0, "reserve", &["--gpus", "1", "--time", "4h"]);
    shapes.run(0, "release", &[]);
    shapes.run(0, "guard remove", &["{}/guarded"]);
}

/// The driver lists one process on a GPU that is claimed for others, and on one that is reserved for its user.
fn status(shapes: &mut Shapes<'_>) {
    let process = shapes.sandbox.command("setpriv").args(["--reuid=nobody", "sh", "-c", "echo up; kill -STOP $$"]);
    let mut process = process.spawn();
    process.wait_for("up");
    let list = |pids: &str| {
        for gpu in [0, 1].map(|index| DemoHost::nvidia_gpu(index).unwrap()) {
            shapes.sandbox.write(format!("sysroot/nvml/{}/compute_processes", gpu.address), pids);
        }
    };
    list(&process.pid().to_string());
    let printed = shapes.invocation("status", &[]).ok().json();
    list("");
    shapes.add(0, "status", &printed);
    shapes.run(0, "usage", &["--since", "7d"]);
}

/// Without this capability it cannot look into the test's own process, so `uninspected` has an item on every host.
fn drain(shapes: &mut Shapes<'_>, status: i32, args: &[&str]) {
    let drain = shapes.invocation("drain", args).under(["setpriv", "--bounding-set=-sys_ptrace"]);
    shapes.add(status, "drain", &drain.exits(status).json());
}

fn conditions(shapes: &mut Shapes<'_>) {
    shapes.run(0, "stats", &[]);
    shapes.run(0, "health", &[]);
    shapes.run(0, "health", &["--quarantine", "nvidia.com/gpu=0"]);
    shapes.run(1, "health", &["nvidia.com/gpu=0"]);
    shapes.run(0, "devices", &[]);
    drain(shapes, 1, &["nvidia.com/gpu=0", "--wait", "0"]);
    shapes.run(0, "health", &["--lift", "nvidia.com/gpu=0"]);
}

fn firmware(shapes: &mut Shapes<'_>) {
    let image = shapes.sandbox.write("image", "bitstream");
    let args = ["intel.com/fpga=0", image.to_str().unwrap()];
    shapes.run(0, "firmware", &args);
    shapes.sandbox.write("sysroot/sys/class/firmware/fpga-bmc/error", "programming:flash-wearout\n");
    shapes.run(4, "firmware", &args);
}
