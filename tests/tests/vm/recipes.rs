//! The recipes of `docs/runtimes.md`, run as written.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cgdev_tests::{Invocation, Node, eventually};

use crate::container::{Container, Runtime, rootfs};
use crate::{guest, systemctl};

/// Follows the output of each command, with its exit status.
const END: &str = "@@status=";

/// The page's code blocks in one language.
fn blocks(language: &str) -> Vec<String> {
    let (page, opening) = (fs::read_to_string("docs/runtimes.md").unwrap(), format!("{language}\n"));
    page.split("```").filter_map(|block| block.strip_prefix(&opening)).map(String::from).collect()
}

/// Whether the text is the pattern, in which `…` stands for anything.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('…') else { return pattern == text };
    let Some(text) = text.strip_prefix(start) else { return false };
    (0..=text.len()).filter_map(|at| text.get(at..)).any(|rest| fits(pattern, rest))
}

fn bash(script: &str) -> String {
    let output = Invocation::new("bash").args(["-c", &format!("exec 2>&1\n{script}")]).to_command().output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// What the page takes for granted: GPUs, a container, a service and Slurm's scope.
fn set_the_scene() {
    for (name, major, minor) in [("0", 195, 0), ("1", 195, 1), ("ctl", 195, 255), ("-uvm", 510, 0)] {
        let path = Path::new("/dev").join(format!("nvidia{name}"));
        Node::char(major, minor).make(&path).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
    }
    let podman = Invocation::new("podman").args(["run", "--detach", "--name=trainer", "--network=none", "--rootfs"]);
    podman.arg(rootfs()).args(["sleep", "3600"]).ok();

    // The service's first act shows whether the policy was in force by then.
    let service = "[Service]\nExecStart=sh -c 'cat /dev/nvidia0 /dev/nvidia1 2>/run/render.log; exec sleep 3600'\n";
    fs::create_dir_all("/etc/systemd/system/render.service.d").unwrap();
    fs::write("/etc/systemd/system/render.service", service).unwrap();
    fs::write("/etc/systemd/system/render.service.d/cgdev.conf", &blocks("ini")[0]).unwrap();
    bash("systemd-run --scope --unit=slurmstepd --property=Delegate=yes sleep 3600 >/dev/null 2>&1 &");
    eventually("the scope exists", || Path::new("/sys/fs/cgroup/system.slice/slurmstepd.scope").exists());
}

#[test]
fn each_command_succeeds_or_prints_what_the_page_shows() {
    drop(guest());
    set_the_scene();
    let console = format!("\n{}", blocks("console").concat());
    let steps: Vec<_> = console.split("\n$ ").skip(1).map(|step| step.split_once('\n').unwrap_or((step, ""))).collect();

    let transcript = bash(&steps.iter().map(|(command, _)| format!("{command}\necho {END}$?\n")).collect::<String>());

    let log = fs::read_to_string("/run/render.log").unwrap_or_default();
    let _ = systemctl(&["stop", "render", "slurmstepd.scope"]).output();
    bash(
        "podman rm --force --time=0 trainer; rm -r /dev/nvidia* /etc/systemd/system/render.* /etc/containers/oci/hooks.d
         cgdev remove /system.slice/slurmstepd.scope; cgdev recover",
    );
    let mut rest = transcript.as_str();
    for (command, shown) in steps {
        let (printed, after) = rest.split_once(END).unwrap();
        let status;
        (status, rest) = after.split_once('\n').unwrap();
        let as_shown = if shown.is_empty() { status == "0" } else { fits(shown.trim(), printed.trim()) };
        assert!(as_shown, "`{command}` exited {status} and printed:\n{printed}\nAll that ran:\n{transcript}");
    }
    assert!(log.contains("nvidia0: Operation not permitted") && log.contains("nvidia1: No such device"), "{log}");
}

#[test]
fn the_hook_for_config_json_confines_a_container() {
    let sandbox = guest();
    let shown: serde_json::Value = serde_json::from_str(&blocks("json")[0]).unwrap();
    for runtime in [Runtime::RUNC_SYSTEMD, Runtime::CRUN_SYSTEMD] {
        let mut container = Container::new(&sandbox, runtime);
        container.hook(&[]);
        // Only the variables that name the sandbox's store are not the page's.
        for key in ["path", "args"] {
            container.config["hooks"]["createRuntime"][0][key] = shown["hooks"]["createRuntime"][0][key].clone();
        }
        container.run(&["head", "-c1", "/dev/zero"]).says("/dev/zero: Operation not permitted");
    }
}
