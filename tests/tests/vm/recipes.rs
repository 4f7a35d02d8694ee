//! The recipes of `docs/runtimes.md`, `docs/revoke.md` and `docs/systemd.md`, run as written.

use std::fs;

use cgdev_tests::Invocation;

use crate::container::{Container, Runtime};
use crate::engine::Engine;
use crate::host::{Gpus, Installed, bash};
use crate::{guest, page, systemctl};

/// Its first act shows whether the policy was in force by then. `systemctl restart` has to wait for that act, since the
/// page goes on to allow the GPU.
const SERVICE: &str = "[Service]
ExecStart=sh -c 'cat /dev/nvidia0 /dev/nvidia1 2>/run/render.log; exec sleep 3600'
ExecStartPost=sh -c 'until grep -qs nvidia1 /run/render.log; do sleep 0.1; done'
";

/// The pages as one text. The second takes back the GPU that the first gives.
fn read_pages() -> String {
    let pages = ["docs/runtimes.md", "docs/revoke.md", "docs/systemd.md"];
    pages.map(|path| fs::read_to_string(path).unwrap()).join("\n")
}

#[test]
fn each_command_succeeds_or_prints_what_the_page_shows() {
    // What the pages take for granted: GPUs, a container and a service.
    let (_installed, _gpus, podman) = (Installed::new(), Gpus::new(4), Engine::PODMAN_CRUN_1_21.start());
    let _trainer = podman.run("trainer", &[]);
    fs::write("/etc/systemd/system/render.service", SERVICE).unwrap();

    let result = page::run(&read_pages(), podman.environment(Invocation::new("bash")));

    let log = fs::read_to_string("/run/render.log").unwrap_or_default();
    systemctl(&["stop", "render"]).output();
    bash("rm -rf /etc/systemd/system/render.* /etc/containers/oci/hooks.d").ok();
    result.unwrap_or_else(|difference| panic!("{difference}"));
    assert!(log.contains("nvidia0: Operation not permitted") && log.contains("nvidia1: No such device"), "{log}");
}

#[test]
fn the_hook_for_config_json_confines_a_container() {
    let (_installed, sandbox) = (Installed::new(), guest());
    let json = page::blocks(&read_pages()).into_iter().find(|block| block.language == "json").unwrap();
    let shown: serde_json::Value = serde_json::from_str(&json.text).unwrap();
    for runtime in [Runtime::RUNC, Runtime::CRUN, Runtime::NEW_RUNC, Runtime::NEW_CRUN].map(Runtime::under_systemd) {
        let mut container = Container::new(&sandbox, runtime);
        container.hook(&[]);
        // Only the variables that name the sandbox's store are not the page's.
        for key in ["path", "args"] {
            container.config["hooks"]["createRuntime"][0][key] = shown["hooks"]["createRuntime"][0][key].clone();
        }
        container.run(&["head", "-c1", "/dev/zero"]).says("/dev/zero: Operation not permitted");
    }
}
