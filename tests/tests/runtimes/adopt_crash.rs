//! `adopt`, killed before each of its steps.

use cgdev_tests::{Attach, Cgroup, ForeignFilter, Sandbox, cgdev, has_program, require, sandbox};

use crate::{A, B, C};

const KILLED: i32 = 128 + libc::SIGKILL;

/// Kills one adoption at each `bpf(2)` call and each sync. `resume` is given the cgroup and the programs that it had.
fn interrupt_at_every_step(sandbox: &Sandbox, resume: impl Fn(&Cgroup, [u32; 2])) {
    let filters = [ForeignFilter::allowing(&[A, B]), ForeignFilter::denying(&[B, C])];
    for call in ["bpf", "fdatasync"] {
        for nth in 1.. {
            let job = sandbox.cgroup(format!("{call}-{nth}"));
            let theirs = filters.each_ref().map(|filter| filter.attach(&job, Attach::Multi));
            let (trace, inject) = (format!("--trace={call}"), format!("--inject={call}:signal=KILL:when={nth}"));
            let (probe, mut code) = (sandbox.probe(&job), 0);

            let [kept, refused_by_one, refused_by_both] = probe.hammer(["c 60:1", "c 60:2", "c 60:3"], || {
                let strace = ["strace", "--output=/dev/null", &trace, &inject];
                code = cgdev!(sandbox, "adopt", &job).under(strace).output().code();
                resume(&job, theirs);
            });

            assert_eq!((kept.denied, refused_by_one.permitted, refused_by_both.permitted), (0, 0, 0), "{job}");
            drop(probe);
            job.remove();
            if code != KILLED {
                assert!(code == 0 && nth > 1, "{job} exited {code}");
                break;
            }
        }
    }
}

fn has_only_ours(job: &Cgroup, theirs: [u32; 2]) -> bool {
    matches!(job.programs()[..], [only] if !theirs.contains(&only))
}

#[test]
fn adopting_again_finishes_an_interrupted_adoption() {
    let sandbox = sandbox!();
    require!(has_program("strace"), "strace");
    interrupt_at_every_step(&sandbox, |job, theirs| {
        cgdev!(sandbox, "adopt", job).ok();
        assert!(has_only_ours(job, theirs), "{job} has {:?}", job.programs());
    });
}

#[test]
fn recover_finishes_every_adoption_that_was_recorded() {
    let sandbox = sandbox!();
    require!(has_program("strace"), "strace");
    interrupt_at_every_step(&sandbox, |job, theirs| {
        cgdev!(sandbox, "recover").ok();
        let recorded = sandbox.manager().state(job).unwrap().policy.is_some();
        let as_expected = if recorded { has_only_ours(job, theirs) } else { job.programs() == theirs };
        assert!(as_expected, "{job} has {:?}; recorded: {recorded}", job.programs());
    });
}
