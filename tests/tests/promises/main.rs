//! Attempts to break the promises of `docs/promises.md`, with the kernel as the observer.

// What the tests share.
mod api;
#[expect(dead_code, reason = "the core suite uses the rest")]
#[path = "../core/footprint.rs"]
mod footprint;
mod operation;
mod process;

// Every change, failed and killed at every call.
mod disk;
mod fault;
mod matrix;
mod observer;
mod plans;
mod rig;
mod scenarios;
mod tracer;
mod trial;

// Random histories against a model.
mod dice;
mod histories;
mod history;
#[expect(dead_code, reason = "the core suite uses the rest")]
#[path = "../core/model.rs"]
mod model;
mod policy;
mod world;

mod limits;
mod oversized;
mod page;
mod syncs;

use std::path::Path;

use cgdev_demo::DemoHost;

/// Gives a sysroot four GPUs, whose nodes are `c 60:0` to `c 60:3`.
fn plug_gpus(sysroot: &Path) {
    let mut host = DemoHost::empty(sysroot).unwrap();
    host.add_nvidia_gpus(4).unwrap();
    let majors = ["nvidia", "nvidia-uvm", "nvidia-caps"].map(|driver| host.major(driver));
    assert_eq!(majors, [60, 61, 62].map(Some), "a real driver has a major that is kept for local use");
}
