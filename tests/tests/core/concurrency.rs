//! Commands, threads and long-lived managers work side by side on one store.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use cgdev::{Change, Device, ErrorKind, Policy, Verdict};
use cgdev_tests::{cgdev, sandbox};

use crate::footprint::pinned;

fn device(minor: usize) -> [Device; 1] {
    [format!("c 60:{minor}").parse().unwrap()]
}

#[test]
fn commands_that_race_to_make_the_store_lose_no_edit() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    let racing =
        (0..16).flat_map(|minor| [cgdev!(sandbox, "deny", job, format!("c 60:{minor}")), cgdev!(sandbox, "recover")]);
    for command in racing.map(|command| command.spawn()).collect::<Vec<_>>() {
        command.wait().exited(0);
    }
    let probe = sandbox.probe(&job);
    assert!((0..16).all(|minor| !probe.allows(&format!("c 60:{minor}"))) && probe.allows("c 60:16"));
    assert_eq!(job.programs().len(), 1);
    cgdev!(sandbox, "verify").ok();
}

#[test]
fn managers_keep_up_with_one_another_through_compactions() {
    let sandbox = sandbox!();
    let (shared, job) = (sandbox.manager(), sandbox.cgroup("job"));
    shared.set(&job, Policy::standard()).unwrap();
    let probe = sandbox.probe(&job);
    let toggle = |minor: usize, manager: cgdev::Manager| {
        for _ in 0..75 {
            manager.deny(&job, device(minor)).unwrap();
            manager.allow(&job, device(minor)).unwrap();
        }
    };
    let [allowed, denied] = probe.hammer(["/dev/null", "c 61:0"], || {
        thread::scope(|scope| {
            for (minor, manager) in
                [shared.clone(), shared.clone(), sandbox.manager(), sandbox.manager()].into_iter().enumerate()
            {
                scope.spawn(move || toggle(minor, manager));
            }
            (0..5).for_each(|_| _ = cgdev!(sandbox, "verify").ok());
        });
    });
    assert_eq!((allowed.denied, denied.permitted), (0, 0));
    assert_eq!(probe.verdicts(["c 60:0", "c 60:1", "c 60:2", "c 60:3"]), [true; 4]);
    assert!(sandbox.state_dir().join("snapshot").exists(), "the test needs more changes to cause a compaction");
    assert!(shared.verify().unwrap().is_clean());
}

#[test]
fn a_long_lived_manager_sees_what_commands_did_meanwhile() {
    let sandbox = sandbox!();
    let (manager, job) = (sandbox.manager(), sandbox.cgroup("job"));
    manager.set(&job, Policy::new(Verdict::Allow)).unwrap();
    cgdev!(sandbox, "deny", job, "c 60:1").ok();
    manager.deny(&job, device(2)).unwrap();

    std::fs::remove_dir_all(sandbox.state_dir()).unwrap();
    assert!(matches!(manager.deny(&job, device(3)), Err(cgdev::Error::Damaged { .. })));
    cgdev!(sandbox, "checkpoint", "repair").ok();
    manager.deny(&job, device(3)).unwrap();
    assert_eq!(sandbox.probe(&job).verdicts(["c 60:0", "c 60:1", "c 60:2", "c 60:3"]), [true, false, false, false]);
}

#[test]
fn a_cgroup_that_comes_and_goes_during_changes_leaves_the_store_sound() {
    let sandbox = sandbox!();
    let (manager, job, done) = (sandbox.manager(), sandbox.root().join("job"), AtomicBool::new(false));
    let outcomes = thread::scope(|scope| {
        scope.spawn(|| {
            let mut rng = fastrand::Rng::with_seed(1);
            while !done.load(Ordering::Relaxed) {
                job.create();
                thread::sleep(std::time::Duration::from_micros(rng.u64(..3_000)));
                job.remove();
            }
        });
        let outcomes: Vec<_> = (0..200).map(|minor| manager.apply(Change::deny(&job, device(minor)))).collect();
        done.store(true, Ordering::Relaxed);
        outcomes
    });
    for error in outcomes.into_iter().filter_map(Result::err) {
        assert_eq!(error.kind(), ErrorKind::BadInput, "{error}");
    }
    assert!(manager.recover().unwrap().is_clean());
    assert!(manager.list().unwrap().is_empty() && pinned(&sandbox).is_empty());
}
