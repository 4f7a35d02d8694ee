//! An agent claims on a parent cgroup, and starts a container below it.

use cgdev_tests::cgdev;
use serde_json::json;

use crate::container::{Container, Runtime};
use crate::guest;

#[test]
fn a_container_below_a_claim_has_exactly_its_gpus_and_variables() {
    let mut sandbox = guest();
    let (sysroot, pod) = (sandbox.use_sysroot(), sandbox.cgroup("pod"));
    cgdev!(sandbox, "demo-host", &sysroot).ok();
    let grant = cgdev!(sandbox, "claim", &pod, "nvidia.com/gpu=2", "nvidia.com/gpu=5").json();

    let mut container = Container::new(&sandbox, Runtime::RUNC);
    container.config["linux"]["cgroupsPath"] = pod.join("container").path().into();
    for list in ["/linux/devices", "/linux/resources/devices", "/process/env"] {
        container.append(list, grant["oci"].pointer(list).unwrap());
    }
    // The runtime is told to mount and allow a GPU that was not claimed, which leaves only the claim to refuse it.
    let unclaimed =
        json!([{ "source": sysroot.join("dev/nvidia3"), "destination": "/dev/unclaimed", "options": ["bind"] }]);
    container.append("/mounts", &unclaimed);
    container.append("/linux/resources/devices", &json!([{ "allow": true, "type": "c", "major": 60, "access": "rw" }]));
    let seen = container.run(&["sh", "-c", "env; cat /dev/nvidia* /dev/unclaimed"]);

    let opened = seen.stderr.lines().filter(|line| line.ends_with("No such device or address"));
    let mut opened: Vec<_> = opened.filter_map(|line| line.rsplit('\'').nth(1)).collect();
    opened.sort_unstable();
    // On the demo host, as on real ones, an index is not a minor.
    let expected = ["/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia0", "/dev/nvidia7", "/dev/nvidiactl"];
    assert_eq!(opened, expected, "{seen}");

    let of_the_shell = |name: &&str| ["HOME", "PATH", "PWD", "SHLVL"].contains(name);
    let variables = seen.stdout.lines().filter_map(|line| line.split_once('=')).filter(|it| !of_the_shell(&it.0));
    let variables: serde_json::Map<_, _> = variables.map(|(name, value)| (name.to_owned(), value.into())).collect();
    assert_eq!(Some(&variables), grant["environment"].as_object());
    assert_eq!(variables["CUDA_VISIBLE_DEVICES"].as_str().unwrap().split(',').count(), 2);
    seen.says("'/dev/unclaimed': Operation not permitted");
}
