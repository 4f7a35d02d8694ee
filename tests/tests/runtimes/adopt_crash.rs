//! An adoption that is cut short, as a process in the cgroup sees it. The suite `promises` tries every step.

use cgdev_tests::{Attach, ForeignFilter, cgdev, has_program, require, sandbox};

use crate::{A, B, C};

const KILLED: i32 = 128 + libc::SIGKILL;

#[test]
fn no_verdict_flickers_while_an_interrupted_adoption_is_finished() {
    let sandbox = sandbox!();
    require!(has_program("strace"), "strace");
    let filters = [ForeignFilter::allowing(&[A, B]), ForeignFilter::denying(&[B, C])];
    for cure in ["adopt", "recover"] {
        let job = sandbox.cgroup(cure);
        let theirs = filters.each_ref().map(|filter| filter.attach(&job, Attach::Multi));
        let [kept, refused_by_one, refused_by_both] =
            sandbox.probe(&job).hammer(["c 60:1", "c 60:2", "c 60:3"], || {
                let strace =
                    ["strace", "--output=/dev/null", "--trace=pwrite64", "--inject=pwrite64:signal=KILL:when=2"];
                cgdev!(sandbox, "adopt", &job).under(strace).exits(KILLED);
                cgdev!(sandbox, cure).args((cure == "adopt").then_some(&job)).ok();
            });
        assert_eq!((kept.denied, refused_by_one.permitted, refused_by_both.permitted), (0, 0, 0), "{cure}");
        assert!(matches!(job.programs()[..], [only] if !theirs.contains(&only)), "{cure}: {:?}", job.programs());
    }
}
