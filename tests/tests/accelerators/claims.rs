//! `claim`, `claims` and `release`.

use cgdev_demo::DemoHost;
use cgdev_tests::{Attach, ForeignFilter, Node, cgdev, has_program, require};
use serde_json::json;

use crate::host::{NO_GPU, Opens, claim_ids, confined, gpu, listed, unconfined, uuid};

#[test]
fn a_grant_has_the_nodes_the_environment_and_the_oci_edits() {
    let (sandbox, host) = demo!(Gpus);
    let (job, probe) = confined(&sandbox, "job");
    let grant = cgdev!(sandbox, "claim", &job, "gpu:2").json();
    assert_eq!(probe.gpus(&host), [0, 1]);
    assert_eq!(grant["devices"], json!([gpu(0), gpu(1)]));
    let uuids = format!("{},{}", uuid(0), uuid(1));
    for variable in ["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "DOCKER_RESOURCE_GPU"] {
        assert_eq!(grant["environment"][variable], uuids);
        assert!(grant["oci"]["process"]["env"].as_array().unwrap().contains(&json!(format!("{variable}={uuids}"))));
    }
    let node = json!({ "path": "/dev/nvidia2", "type": "c", "major": host.major("nvidia"), "minor": 2 });
    assert_eq!(grant["oci"]["linux"]["devices"][0], node);

    let devices = cgdev!(sandbox, "devices").json();
    assert_eq!(listed(&devices, &gpu(1))["claims"][0]["cgroup"], job.path());
    assert_eq!(devices["kinds"]["nvidia.com/gpu"], json!({ "total": 8, "free": 6, "unhealthy": 0 }));
}

#[test]
fn a_count_keeps_to_one_numa_node() {
    let (sandbox, host) = demo!(Gpus);
    let (job, probe) = confined(&sandbox, "job");
    cgdev!(sandbox, "claim", sandbox.cgroup("other"), "gpu:2").ok();
    cgdev!(sandbox, "claim", &job, "gpu:3").ok();
    assert_eq!(probe.gpus(&host), [4, 5, 6]);
}

#[test]
fn several_requests_fail_as_one_and_say_who_holds_what() {
    let (sandbox, _host) = demo!(Gpus);
    let (holder, job) = (sandbox.cgroup("holder"), sandbox.cgroup("job"));
    cgdev!(sandbox, "claim", &holder, "gpu=3", "--id", "held").ok();
    cgdev!(sandbox, "claim", &job, "gpu=0", "gpu:7").exits(1).says(holder.path()).says(gpu(3));
    assert_eq!(claim_ids(&sandbox), ["held"]);
    assert!(job.programs().is_empty());
}

#[test]
fn bad_requests_name_their_cause() {
    let (sandbox, _host) = demo!(Gpus);
    let job = sandbox.cgroup("job");
    let mistyped = gpu(2).replace("de30", "de3");
    for (args, cause) in [
        (&["gpus:1"][..], "nvidia.com/gpu"),
        (&["gpu=8"], "nvidia.com/gpu=7"),
        (&[&mistyped], &gpu(2)),
        (&["gpu:h100:1"], "A100"),
        (&["gpu:-1"], "negative"),
        (&["gpu:1.5"], "whole number"),
        (&["gpu=0", &gpu(0)], "each device once"),
        (&["gpu:1", "--owner", "repair"], "checkpoint repair"),
    ] {
        cgdev!(sandbox, "claim", &job).args(args).exits(2).says(cause);
    }
    cgdev!(sandbox, "release", "nothing").exits(2).says("no claim");
    assert!(job.programs().is_empty());
}

#[test]
fn a_repeated_id_gives_the_same_devices_and_serves_nothing_else() {
    let (sandbox, _host) = demo!(Gpus);
    let job = sandbox.cgroup("job");
    let claim = || cgdev!(sandbox, "claim", &job, "gpu:2", "--id", "job").json();
    let (first, programs, again) = (claim(), job.programs(), claim());
    assert_eq!((&first["devices"], &again["repeated"]), (&again["devices"], &json!(true)));
    assert_eq!(job.programs(), programs);
    cgdev!(sandbox, "claim", &job, "gpu:3", "--id", "job").exits(2).says("exists already");
    cgdev!(sandbox, "claim", sandbox.cgroup("other"), "gpu:2", "--id", "job").exits(2).says(job.path());
}

#[test]
fn control_nodes_stay_until_the_last_claim_goes() {
    let (sandbox, host) = demo!(Gpus);
    let (job, probe) = confined(&sandbox, "job");
    cgdev!(sandbox, "claim", &job, "gpu=0", "--id", "a").ok();
    let grant = cgdev!(sandbox, "claim", &job, "gpu=5", "--id", "b").json();
    assert_eq!(grant["environment"]["CUDA_VISIBLE_DEVICES"], format!("{},{}", uuid(0), uuid(5)));
    cgdev!(sandbox, "remove", &job).exits(2).says("release them first");
    cgdev!(sandbox, "release", "a").ok();
    assert_eq!((probe.gpus(&host), probe.opens(&host, "dev/nvidiactl")), (vec![5], true));
    cgdev!(sandbox, "release", "b").ok();
    assert!(!probe.opens(&host, "dev/nvidiactl"));
}

#[test]
fn a_claimant_lists_its_claims_and_releases_all_but_the_live_ones() {
    let (sandbox, _host) = demo!(Gpus);
    for (id, owner) in [("dead", "agent"), ("live", "agent"), ("theirs", "other")] {
        cgdev!(sandbox, "claim", sandbox.cgroup(id), "gpu:1", "--id", id, "--owner", owner).ok();
    }
    cgdev!(sandbox, "claims", "--owner", "agent").ok().says("dead").says("live").omits("theirs");
    cgdev!(sandbox, "release", "--owner", "agent", "--keep", "live").ok();
    assert_eq!(claim_ids(&sandbox), ["live", "theirs"]);
}

#[test]
fn a_claim_goes_with_its_cgroup_and_not_to_its_successor() {
    let (sandbox, _host) = demo!(Gpus);
    let job = sandbox.cgroup("job");
    cgdev!(sandbox, "claim", &job, "gpu:8").ok();
    job.remove();
    job.create();
    cgdev!(sandbox, "claim", sandbox.cgroup("next"), "gpu:8", "--id", "next").ok();
    assert_eq!(claim_ids(&sandbox), ["next"]);
}

#[test]
fn a_blocked_gpu_is_passed_over_by_counts_and_its_claim_stores_nothing() {
    let (sandbox, host) = demo!(Gpus);
    let (job, probe) = confined(&sandbox, "parent/job");
    let first = Node::char(host.major("nvidia").unwrap(), DemoHost::nvidia_gpu(0).unwrap().minor);
    ForeignFilter::denying(&[first]).attach(&job, Attach::Multi);
    cgdev!(sandbox, "deny", sandbox.cgroup("parent"), "gpu=1").ok();
    cgdev!(sandbox, "deny", &job, "gpu=2", "--owner", "guard").ok();
    let before = cgdev!(sandbox, "show", &job).json();
    for (name, blocker) in [("gpu=0", ForeignFilter::NAME), ("gpu=1", "parent"), ("gpu=2", "guard")] {
        cgdev!(sandbox, "claim", &job, name).exits(1).says(blocker);
    }
    assert_eq!(cgdev!(sandbox, "show", &job).json(), before);
    cgdev!(sandbox, "claim", &job, "gpu:5").ok();
    assert_eq!(probe.gpus(&host), [3, 4, 5, 6, 7]);
}

#[test]
fn a_claim_beside_an_unreadable_filter_is_stored_but_not_called_a_success() {
    let (sandbox, _host) = demo!(Gpus);
    let job = sandbox.cgroup("job");
    ForeignFilter::opaque().attach(&job, Attach::Multi);
    cgdev!(sandbox, "claim", &job, "gpu:1", "--id", "job").exits(4).says("is stored");
    assert_eq!(claim_ids(&sandbox), ["job"]);
}

#[test]
fn a_dry_run_claims_and_releases_nothing() {
    let (sandbox, host) = demo!(Gpus);
    let (job, probe) = confined(&sandbox, "job");
    cgdev!(sandbox, "claim", &job, "gpu=0", "--id", "real").ok();
    cgdev!(sandbox, "claim", &job, "gpu:1", "--dry-run").ok().says(gpu(1));
    cgdev!(sandbox, "release", "real", "--dry-run").ok();
    assert_eq!((claim_ids(&sandbox), probe.gpus(&host)), (vec!["real".to_owned()], vec![0]));
}

#[test]
fn a_persistent_policy_keeps_its_fence_and_not_its_claims() {
    let (sandbox, host) = demo!(Gpus);
    let job = sandbox.cgroup("job");
    cgdev!(sandbox, "set", &job, "--default", "allow", "--persist").ok();
    cgdev!(sandbox, "claim", &job, "gpu:8").ok();
    sandbox.reboot();
    let (_, probe) = unconfined(&sandbox, "job");
    cgdev!(sandbox, "recover").ok();
    assert_eq!(probe.gpus(&host), NO_GPU);
    cgdev!(sandbox, "claim", sandbox.cgroup("other"), "gpu:8").ok();
}

#[test]
fn claims_and_auditing_never_mix() {
    let (sandbox, host) = demo!(Gpus);
    let (auditing, (claiming, probe)) = (sandbox.cgroup("auditing"), unconfined(&sandbox, "claiming"));
    cgdev!(sandbox, "set", &auditing, "--audit").ok();
    cgdev!(sandbox, "claim", &auditing, "gpu:1").exits(2).says("audits");
    cgdev!(sandbox, "claim", &claiming, "gpu=0").ok();
    cgdev!(sandbox, "set", &claiming, "--audit").exits(2).says("cannot audit");
    assert_eq!(probe.gpus(&host), [0]);
}

#[test]
fn nodes_are_made_for_a_repeated_claim_too_and_go_with_it() {
    require!(has_program("unshare"), "unshare");
    let (sandbox, _host) = demo!(Gpus);
    let job = sandbox.cgroup("job");
    let script = "mount -t tmpfs tmpfs /dev && echo ready && exec sleep 600";
    let mut container = sandbox.command("unshare").args(["--mount", "sh", "-c", script]).inside(&job).spawn();
    container.wait_for("ready");
    let is_made = || std::fs::exists(format!("/proc/{}/root/dev/nvidia2", container.pid())).unwrap();
    for (flags, made) in [(&[][..], false), (&["--create-nodes"], true), (&[], true)] {
        cgdev!(sandbox, "claim", &job, "gpu=0", "--id", "job").args(flags).ok();
        assert_eq!(is_made(), made, "{flags:?}");
    }
    cgdev!(sandbox, "release", "job").ok();
    assert!(!is_made());
}

#[test]
fn sharing_a_claimed_gpu_or_keeping_an_unknown_claim_draws_a_warning() {
    let (sandbox, _host) = demo!(Gpus);
    let (job, other) = (sandbox.cgroup("job"), sandbox.cgroup("other"));
    cgdev!(sandbox, "claim", &job, "nvidia.com/gpu=0", "--id", "train", "--owner", "agent").ok();
    cgdev!(sandbox, "allow", &other, "nvidia.com/gpu=0").ok().says(format!("held by {} (claim train)", job.path()));
    cgdev!(sandbox, "allow", &other, "nvidia.com/gpu=1").ok().omits("held by");
    cgdev!(sandbox, "allow", job.child("step"), "nvidia.com/gpu=0").ok().omits("held by");
    cgdev!(sandbox, "release", "--owner", "agent", "--keep", "trian", "--dry-run").ok().says("no claim `trian`");
}
