//! `docs/slurm.md`, run as written on a node with real Slurm.

use std::{fs, mem};

use cgdev_tests::{Invocation, eventually};

use crate::host::{Installed, add_users, bash, cgdev, login, opened};
use crate::{page, systemctl};

const CRON_LOG: &str = "/home/bob/gpus-of-cron";
const SERVICES: [&str; 4] = ["slurmctld", "slurmd", "ssh", "cron"];

const SLURM_CONF: &str = "ClusterName=test
SlurmctldHost=guest
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
PrologFlags=contain
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
MpiDefault=none
MessageTimeout=60
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=guest CPUs=2 Gres=gpu:2
PartitionName=all Nodes=guest Default=YES
";

/// Slurm's `getaddrinfo` finds nothing on a host whose only address is 127.0.0.1.
const NODE_UNIT: &str = "[Unit]
Before=slurmctld.service slurmd.service cron.service
Wants=munge.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sh -ec 'busybox ip address add 127.0.1.1/8 dev lo; for n in 0 1; do mknod -m 666 /dev/nvidia$$n c 195 $$n; done'
[Install]
WantedBy=multi-user.target
";

const NODES: [&str; 2] = ["nvidia0", "nvidia1"];
/// A shell command that tries both GPUs, and then prints its cgroup.
const TRY_GPUS: &str = "cat /dev/nvidia0 /dev/nvidia1 /proc/self/cgroup 2>&1; true";

#[track_caller]
fn of_login(user: &str, place: &str) -> [bool; 2] {
    opened(NODES, &login(user, TRY_GPUS).ok().stdout, place)
}

#[track_caller]
fn of_cron_job(place: &str) -> [bool; 2] {
    let log = || fs::read_to_string(CRON_LOG).unwrap_or_default();
    eventually("the cron job has run", || log().contains("0::"));
    let gpus = opened(NODES, &log(), place);
    // cron runs its `@reboot` jobs again when it starts without this file.
    [CRON_LOG, "/run/crond.reboot"].iter().try_for_each(fs::remove_file).unwrap();
    gpus
}

/// A command line that runs [`TRY_GPUS`] as a job with this many GPUs.
fn srun(gpus: u32) -> String {
    format!("srun --chdir=/ --gres=gpu:{gpus} sh -c '{TRY_GPUS}'")
}

fn as_alice(script: &str) -> Invocation {
    bash(script).under(["setpriv", "--reuid=alice", "--regid=alice", "--init-groups"])
}

#[track_caller]
fn of_job(gpus: u32) -> [bool; 2] {
    opened(NODES, &as_alice(&srun(gpus)).ok().stdout, "slurmstepd.scope/job_")
}

/// Makes the guest a Slurm node with two GPUs, users, and a job that cron runs when it starts.
fn set_the_scene() {
    // It has to outlast the reboot.
    mem::forget(Installed::new());
    add_users();
    for (path, text) in [
        ("/etc/slurm/slurm.conf", SLURM_CONF),
        ("/etc/slurm/cgroup.conf", "ConstrainDevices=yes\n"),
        ("/etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia[0-1]\n"),
        ("/etc/systemd/system/node.service", NODE_UNIT),
        ("/etc/cron.d/gpus", &format!("@reboot bob ({TRY_GPUS}) >{CRON_LOG}\n")),
    ] {
        fs::write(path, text).unwrap();
    }
    systemctl(&["enable", "--no-reload", "node"]).args(SERVICES).ok();
    systemctl(&["start", "node"]).args(SERVICES).ok();
}

/// Starts a job of alice's that has one GPU and sleeps. Gives its id.
fn start_job() -> String {
    let sbatch = "sbatch --parsable --chdir=/ --output=/dev/null --gres=gpu:1 --wrap 'touch ~alice/runs; sleep 3600'";
    let id = as_alice(sbatch).ok().stdout.trim().to_owned();
    eventually("the job runs", || fs::exists("/home/alice/runs").unwrap());
    id
}

#[track_caller]
fn follow(part_of_the_page: &str) {
    page::run(part_of_the_page, Invocation::new("bash")).unwrap_or_else(|difference| panic!("{difference}"));
}

#[test]
fn before_reboot_the_page_keeps_logins_and_cron_off_the_gpus_and_jobs_keep_theirs() {
    set_the_scene();
    assert_eq!([of_login("bob", "/session-"), of_cron_job("/system.slice/cron.service")], [[true; 2]; 2]);
    let page = fs::read_to_string("docs/slurm.md").unwrap();
    let (guard, withhold) = page.split_once("## Withhold").unwrap();

    follow(guard);

    assert_eq!([of_login("bob", "/session-"), of_cron_job("/user.slice/cron.service")], [[false; 2]; 2]);
    assert_eq!(opened(NODES, &login("bob", &srun(1)).ok().stdout, "/job_"), [true, false]);
    assert_eq!(of_job(2), [true; 2]);
    cgdev(&["check", "unit:slurmd", "/dev/nvidia0"]).ok();

    let job = start_job();
    // With this option a user who has no job may log in all the same.
    bash("echo 'account required pam_slurm_adopt.so action_no_jobs=ignore' >>/etc/pam.d/sshd").ok();
    assert_eq!(of_login("alice", "/session-"), [false; 2]);
    bash("sed -i /pam_systemd/d /etc/pam.d/common-session").ok();
    assert_eq!(of_login("alice", &format!("/job_{job}/step_extern/")), [true, false]);
    assert_eq!(of_login("bob", "/user.slice/ssh.service"), [false; 2]);
    assert_eq!(of_login("root", "/user.slice/ssh.service"), [true; 2]);
    let task = format!("/system.slice/guest_slurmstepd.scope/job_{job}/step_batch/user/task_0");
    cgdev(&["check", &task, "/dev/nvidia1"]).exits(1).says("Slurm").says("--gres");
    cgdev(&["deny", &task, "/dev/nvidia0"]).exits(3).says("would switch off");
    Invocation::new("scancel").arg(job).ok();

    follow(withhold);
    systemctl(&["restart", "slurmd"]).ok();
    assert_eq!(of_job(2), [true, false]);
}

#[test]
#[ignore = "it runs in a second boot"]
fn after_reboot_logins_and_cron_get_no_gpu_and_jobs_get_theirs_but_the_withheld_one() {
    assert_eq!([of_cron_job("/user.slice/cron.service"), of_login("bob", "/user.slice/")], [[false; 2]; 2]);
    eventually("the policy is back", || {
        cgdev(&["check", "unit:slurmstepd.scope", "/dev/nvidia1"]).output().code() == 1
    });
    // A service that has failed shows why here, where `srun` would only time out.
    systemctl(&["status", "--lines=20"]).args(SERVICES).ok();
    assert_eq!(of_job(2), [true, false]);

    cgdev(&["remove", "unit:slurmstepd.scope"]).ok();
    cgdev(&["guard", "remove", "unit:user.slice"]).ok();
    assert_eq!([of_job(2), of_login("bob", "/user.slice/")], [[true; 2]; 2]);
}
