//! Runs the pages that need neither systemd nor a runtime. Tests in `tests/vm` run the others.

use std::fs;

use cgdev_tests::{Invocation, Sandbox, binary, sandbox};

use crate::{page, read};

/// Makes a sandbox look like a new host with an empty cgroup `/jobs/17`, so that commands run as they are written.
///
/// Its cgroups are the sandbox's, cgdev's default directories are private, and systemd's sockets are out of sight. The
/// sandbox or the binary may be below one of the directories that are covered, so both are bound elsewhere first.
const NEW_HOST: &str = r#"
    mount -t tmpfs -o mode=755 tmpfs /run
    mkdir /run/bin /run/sandbox
    touch /run/bin/cgdev
    mount --bind "$1" /run/bin/cgdev
    mount --rbind "$2" /run/sandbox
    mount --bind /run/sandbox/lib /var/lib
    mount -t tmpfs tmpfs /var/tmp
    mount -t bpf -o mode=700 bpf /sys/fs/bpf
    umount --lazy /sys/fs/cgroup
    mount -t cgroup2 none /sys/fs/cgroup
    mkdir -p /sys/fs/cgroup/jobs/17
    cd /var/tmp
    shift 2
    PATH=/run/bin:$PATH CGDEV_BPFFS=/sys/fs/bpf/cgdev exec bash "$@"
"#;

fn bash(sandbox: &Sandbox) -> Invocation {
    fs::create_dir_all(sandbox.path("lib")).unwrap();
    let unshare = Invocation::new("unshare").args(["--cgroup", "--mount", "sh", "-ec", NEW_HOST, "sh"]);
    unshare.arg(binary("cgdev")).arg(sandbox.path("")).inside(&sandbox.cgroup("host"))
}

macro_rules! pages {
    ($($test:ident: $path:literal,)*) => {
        pub const PAGES: &[&str] = &[$($path),*];
        $(
            #[test]
            fn $test() {
                let sandbox = sandbox!();
                page::run(&read($path), bash(&sandbox)).unwrap_or_else(|difference| panic!("{}: {difference}", $path));
            }
        )*
    };
}

pages! {
    the_readme_shows_real_output: "README.md",
    a_cgroup_is_confined_as_shown: "docs/confine.md",
    policies_are_set_as_shown: "docs/policies.md",
    other_tools_lines_are_taken_as_shown: "docs/spellings.md",
    the_demo_host_works_as_shown: "docs/accelerators.md",
    gpus_are_handed_out_as_shown: "docs/claims.md",
    a_faulty_gpu_is_drained_as_shown: "docs/faulty-gpu.md",
    a_guard_closes_gpus_as_shown: "docs/guards.md",
    a_server_is_shared_as_shown: "docs/server.md",
    denials_are_watched_as_shown: "docs/denials.md",
    a_backup_is_restored_as_shown: "docs/backup.md",
    the_history_is_listed_as_shown: "docs/history.md",
    status_and_usage_look_as_shown: "docs/status.md",
    troubles_look_and_end_as_shown: "docs/troubleshooting.md",
}

/// The rest of its page has a daemon on the same sockets, so this block needs a host of its own.
#[test]
fn a_server_is_tried_without_gpus_as_shown() {
    let (sandbox, blocks) = (sandbox!(), page::blocks(&read("docs/server.md")));
    let shown = &blocks.iter().find(|it| it.marks.iter().any(|mark| mark.ends_with("commands.rs"))).unwrap().text;
    let mut given = blocks[0].marks.iter().filter_map(|mark| mark.strip_prefix("given: "));
    let add_users = given.find(|command| command.ends_with("/etc/passwd")).unwrap();
    let script = format!("trap 'kill %1' EXIT; {add_users}\n{shown}cgdev guard remove /lab");
    bash(&sandbox).args(["-ec", &script]).ok().says("\n0\n");
}

#[test]
fn a_page_that_is_wrong_fails() {
    let run = |page| page::run(page, Invocation::new("bash"));
    assert_eq!(run("<!-- given: a=1 -->\n```console\n$ echo $a 2 3; false\n1 … 3\n$ echo $?\n1\n```"), Ok(()));
    assert!(run("```console\n$ echo 1 2\n1\n```").unwrap_err().contains("printed:\n1 2"));
    assert!(run("```sh\ntrue\nfalse\ntrue\n```").unwrap_err().contains("`false` exited 1"));
    assert!(run("```sh\nexit\n```").unwrap_err().contains("the shell ended"));
}
