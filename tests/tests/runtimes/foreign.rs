//! `show`, `check` and `allow` beside other tools' filters.

use cgdev_tests::{Attach, ForeignFilter, cgdev, sandbox};
use serde_json::json;

use crate::{A, B, C};

#[test]
fn show_lists_the_filters_of_the_cgroup_and_its_ancestors_with_their_rules() {
    let sandbox = sandbox!();
    let (pod, job) = (sandbox.cgroup("pod"), sandbox.cgroup("pod/job"));
    let outer = ForeignFilter::denying(&[A]).attach(&pod, Attach::Multi);
    let inner = ForeignFilter::allowing(&[A, C]).attach(&job, Attach::Multi);

    let shown = cgdev!(sandbox, "show", &job).json();

    let summary = |at: usize| ["program_id", "cgroup", "default"].map(|key| shown["other_filters"][at][key].clone());
    assert_eq!(summary(0), [json!(inner), json!(job.path()), json!("deny")]);
    assert_eq!(summary(1), [json!(outer), json!(pod.path()), json!("allow")]);
    cgdev!(sandbox, "show", &job).ok().says(ForeignFilter::NAME).says("c 60:1").says("c 60:3");
}

#[test]
fn check_names_the_filter_that_refuses() {
    let sandbox = sandbox!();
    let (pod, job) = (sandbox.cgroup("pod"), sandbox.cgroup("pod/job"));
    let outer = format!("program {} ", ForeignFilter::denying(&[A]).attach(&pod, Attach::Multi));
    let inner = format!("program {} ", ForeignFilter::denying(&[B]).attach(&job, Attach::Multi));

    cgdev!(sandbox, "check", &job, "c 60:1 r").exits(1).says(&outer).omits(&inner);
    cgdev!(sandbox, "check", &job, "c 60:2 r").exits(1).says(&inner).omits(&outer);
    cgdev!(sandbox, "check", &job, "c 60:3 r").ok();
    cgdev!(sandbox, "check", &job, "c 60:* r").exits(1);
    cgdev!(sandbox, "check", &pod, "c 60:2 r").ok();
}

#[test]
fn check_agrees_with_the_kernel_for_every_nesting_of_attach_modes() {
    let sandbox = sandbox!();
    let manager = sandbox.manager();
    let parents = [None, Some(Attach::Multi), Some(Attach::Override)];
    for top in parents {
        for middle in parents {
            for leaf in parents.into_iter().chain([Some(Attach::Exclusive)]) {
                let mut cgroup = sandbox.cgroup(format!("{top:?}-{middle:?}-{leaf:?}"));
                for (mode, node) in [(top, A), (middle, B), (leaf, C)] {
                    cgroup = cgroup.child("below");
                    mode.map(|mode| ForeignFilter::denying(&[node]).attach(&cgroup, mode));
                }
                let probe = sandbox.probe(&cgroup);
                for request in ["c 60:1 rw", "c 60:2 rw", "c 60:3 rw"] {
                    let check = manager.check(&cgroup, &request.parse().unwrap()).unwrap();
                    assert_eq!(check.answer == cgdev::Answer::Allowed, probe.allows(request), "{request} in {cgroup}");
                }
            }
        }
    }
}

#[test]
fn an_unreadable_filter_is_unknown_unless_another_refuses() {
    let sandbox = sandbox!();
    let (pod, job) = (sandbox.cgroup("pod"), sandbox.cgroup("pod/job"));
    let opaque = ForeignFilter::opaque().attach(&pod, Attach::Multi);
    ForeignFilter::denying(&[A]).attach(&job, Attach::Multi);

    cgdev!(sandbox, "show", &job).ok().says("unknown: ");
    cgdev!(sandbox, "check", &job, "c 60:2 r").exits(4).says(format!("program {opaque} ")).says("cannot be read");
    cgdev!(sandbox, "check", &job, "c 60:1 r").exits(1);
    cgdev!(sandbox, "allow", &job, "c 60:2 r").exits(4).says("may still be denied");
}

#[test]
fn a_blocked_allow_is_stored_and_names_the_blocker_and_the_cure() {
    let sandbox = sandbox!();
    let (pod, job) = (sandbox.cgroup("pod"), sandbox.cgroup("pod/job"));
    let (probe, filter) = (sandbox.probe(&job), ForeignFilter::denying(&[A]));
    let program = filter.attach(&pod, Attach::Multi);
    cgdev!(sandbox, "set", &job).ok();

    let refusal = cgdev!(sandbox, "allow", &job, "c 60:1 rw").exits(1);

    refusal.says(format!("program {program} ")).says(format!("cgdev adopt {}`", pod.path()));
    assert!(!probe.allows("c 60:1"));
    filter.detach(&pod);
    assert!(probe.allows("c 60:1"));
}

#[test]
fn the_filter_that_crun_puts_below_a_scope_counts_for_the_scope() {
    let sandbox = sandbox!();
    let (scope, inner) = (sandbox.cgroup("libpod-1.scope"), sandbox.cgroup("libpod-1.scope/container"));
    let program = format!("program {} ", ForeignFilter::denying(&[A]).attach(&inner, Attach::Multi));

    cgdev!(sandbox, "show", &scope).ok().says(&program);
    cgdev!(sandbox, "check", &scope, "c 60:1 r").exits(1).says(&program);
    cgdev!(sandbox, "allow", &scope, "c 60:1 r").exits(1).says(&program);
}

#[test]
fn jobs_with_slurms_attach_flags_are_confined_only_from_above() {
    let sandbox = sandbox!();
    let (scope, job) = (sandbox.cgroup("slurmstepd.scope"), sandbox.cgroup("slurmstepd.scope/job_1"));
    let (step, other) = (job.child("step_0"), scope.child("job_2"));
    ForeignFilter::denying(&[A]).attach(&job, Attach::Override);

    cgdev!(sandbox, "set", &job, "--default", "allow").exits(3).says("ALLOW_MULTI");
    cgdev!(sandbox, "set", &step, "--default", "allow").exits(3).says("switch off");
    cgdev!(sandbox, "set", &scope, "--default", "allow", "--deny", "c 60:2").ok();
    ForeignFilter::denying(&[A]).attach(&other, Attach::Override);

    for cgroup in [&step, &other] {
        assert_eq!(sandbox.probe(cgroup).verdicts(["c 60:1", "c 60:2", "c 60:3"]), [false, false, true]);
    }
}
