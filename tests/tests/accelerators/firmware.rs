//! Firmware updates, on the demo host's simulated upload entries.

use std::fs;

use cgdev_demo::DemoHost;
use cgdev_tests::{Node, cgdev, has_program, require};

use crate::host::unconfined;

const FPGA: &str = "intel.com/fpga=0";
const ENTRY: &str = "sys/class/firmware/fpga-bmc";

fn received(host: &DemoHost) -> String {
    fs::read_to_string(host.path(ENTRY).join("data")).unwrap()
}

#[test]
fn the_image_reaches_the_device_unless_the_run_is_dry() {
    let (sandbox, host) = demo!(Mixed);
    let image = sandbox.write("image", "bitstream");
    cgdev!(sandbox, "firmware", FPGA, &image, "--dry-run").ok();
    assert_eq!(received(&host), "");
    cgdev!(sandbox, "firmware", FPGA, &image).ok().says("firmware updated");
    assert_eq!(received(&host), "bitstream");
}

#[test]
fn a_failure_gives_the_devices_own_error() {
    let (sandbox, host) = demo!(Mixed);
    let image = sandbox.write("image", "bitstream");
    host.write(&format!("{ENTRY}/error"), "programming:flash-wearout\n").unwrap();
    cgdev!(sandbox, "firmware", FPGA, &image).exits(4).says("programming").says("flash-wearout");
    host.write(&format!("{ENTRY}/status"), "programming\n").unwrap();
    cgdev!(sandbox, "firmware", FPGA, &image).exits(1).says("under way");
}

#[test]
fn bad_input_sends_nothing() {
    let (sandbox, host) = demo!(Mixed);
    let image = sandbox.write("image", "bitstream");
    cgdev!(sandbox, "firmware", FPGA, sandbox.write("empty", "")).exits(2).says("empty");
    cgdev!(sandbox, "firmware", FPGA, sandbox.path("missing")).exits(2).says("missing");
    cgdev!(sandbox, "firmware", "fpga=all", &image).exits(2).says("one at a time");
    cgdev!(sandbox, "firmware", "gaudi=0", &image).exits(2).says("does not support");
    assert_eq!(received(&host), "");
}

#[test]
fn it_is_refused_while_the_device_its_parent_or_a_child_is_claimed() {
    let (sandbox, host) = demo!(Mixed);
    let (job, image) = (sandbox.cgroup("job"), sandbox.write("image", "bitstream"));
    for (claimed, updated) in [(FPGA, FPGA), ("mig=1", "nvidia.com/gpu=2"), ("mig=1", "mig=0"), ("rdma=0", "vfio=0")] {
        cgdev!(sandbox, "claim", &job, claimed, "--id", "job").ok();
        cgdev!(sandbox, "firmware", updated, &image).exits(1).says(job.path());
        cgdev!(sandbox, "release", "job").ok();
    }
    assert_eq!(received(&host), "");
}

#[test]
fn it_is_refused_while_anyone_has_the_device_open() {
    let (sandbox, host) = demo!(Mixed);
    // Only a node with a driver can be held open, so the FPGA gets the numbers of `/dev/full`.
    let node = host.path("dev/dfl-port.0");
    fs::remove_file(&node).unwrap();
    Node::char(1, 7).make(&node).unwrap();
    let (_, probe) = unconfined(&sandbox, "monitor");
    probe.hold(&node);
    cgdev!(sandbox, "firmware", FPGA, sandbox.write("image", "bitstream")).exits(1).says("has c 1:7");
    assert_eq!(received(&host), "");
}

#[test]
fn it_is_refused_in_a_pid_namespace_which_hides_who_has_the_device_open() {
    let (sandbox, host) = demo!(Mixed);
    require!(has_program("unshare"), "unshare");
    let update = cgdev!(sandbox, "firmware", FPGA, sandbox.write("image", "bitstream"));
    update.under(["unshare", "--pid", "--fork", "--mount-proc"]).exits(1).says("outside this pid namespace");
    assert_eq!(received(&host), "");
}

#[test]
fn no_part_of_the_card_is_claimed_meanwhile() {
    let (sandbox, host) = demo!(Mixed);
    host.add_firmware_upload(&DemoHost::nvidia_gpu(2).unwrap().address, "gpu-flash").unwrap();
    let (job, mut reports) = (sandbox.cgroup("job"), 0);
    let mut meanwhile = |_: &_| {
        reports += 1;
        cgdev!(sandbox, "claim", &job, "mig:1").exits(1).says("firmware");
        cgdev!(sandbox, "claim", &job, "nvidia.com/gpu:1").ok();
    };
    sandbox.manager().update_firmware(&"nvidia.com/gpu=2".parse().unwrap(), b"image", &mut meanwhile).unwrap();
    assert_eq!(reports, 1);
    cgdev!(sandbox, "claim", &job, "mig:1").ok();
}
