//! A batch is all or nothing, and takes access away everywhere before it gives any.

use cgdev::{Change, Device, ErrorKind, Policy, Verdict};
use cgdev_tests::{Attach, ForeignFilter, binary, cgdev, has_program, require, sandbox};

use crate::fault::{Effect, Fault, at_each_step};
use crate::footprint::{Footprint, pinned};

fn device(text: &str) -> [Device; 1] {
    [text.parse().unwrap()]
}

#[test]
fn a_batch_is_one_append_and_one_sync() {
    require!(has_program("strace"), "strace");
    let sandbox = sandbox!();
    sandbox.manager().set(&sandbox.cgroup("earlier"), Policy::standard()).unwrap();
    let denies =
        (0..20).flat_map(|n| ["deny".into(), sandbox.cgroup(format!("job{n}")).to_string(), format!("c 60:{n}")]);
    let batch = sandbox.command(binary("batch")).args(denies);
    let trace = batch.under(["strace", "--trace=pwrite64,fdatasync,fsync"]).ok().stderr;
    assert_eq!([trace.matches("pwrite64(").count(), trace.matches("sync(").count()], [1, 1], "{trace}");
    assert_eq!(pinned(&sandbox).len(), 21);
}

#[test]
fn one_bad_change_stops_the_whole_batch() {
    let sandbox = sandbox!();
    let (manager, job, barred) = (sandbox.manager(), sandbox.cgroup("job"), sandbox.cgroup("barred"));
    ForeignFilter::denying(&[]).attach(&barred, Attach::Exclusive);
    manager.set(&job, Policy::standard()).unwrap();
    let before = Footprint::of(&sandbox);
    for (bad, kind) in [
        (Change::deny(&job, device("/dev/no-such-device")), ErrorKind::BadInput),
        (Change::deny(&sandbox.root().join("absent"), device("c 60:2")), ErrorKind::BadInput),
        (Change::deny(&barred, device("c 60:2")), ErrorKind::System),
    ] {
        assert_eq!(manager.batch([Change::allow(&job, device("c 60:1")), bad]).unwrap_err().kind(), kind);
        assert_eq!(Footprint::of(&sandbox), before);
    }
}

#[test]
fn changes_to_one_cgroup_apply_in_order_and_only_their_sum_is_ever_in_force() {
    let sandbox = sandbox!();
    let (manager, job) = (sandbox.manager(), sandbox.cgroup("job"));
    manager.set(&job, Policy::standard()).unwrap();
    let probe = sandbox.probe(&job);
    let [passing, kept] = probe.hammer(["c 60:1", "/dev/null"], || {
        let (set, allow) = (Change::set(&job, Policy::standard()), Change::allow(&job, device("c 60:*")));
        let outcomes = manager.batch([Change::remove(&job), set, allow, Change::deny(&job, device("c 60:1"))]);
        assert_eq!(outcomes.unwrap().len(), 4);
    });
    assert_eq!((passing.permitted, kept.denied, probe.allows("c 60:2")), (0, 0, true));
}

#[test]
fn a_half_made_batch_takes_before_it_gives_even_if_one_of_its_cgroups_has_gone() {
    require!(has_program("strace"), "strace");
    let sandbox = sandbox!();
    let (manager, [taker, giver]) = (sandbox.manager(), ["taker", "giver"].map(|name| sandbox.cgroup(name)));
    let probes = [&taker, &giver].map(|job| sandbox.probe(job));
    let holders = || probes.each_ref().map(|probe| probe.allows("c 60:0"));
    at_each_step(&["bpf"], Effect::Kill, |fault| {
        let (nothing, gone) = (Policy::new(Verdict::Deny), sandbox.cgroup("gone"));
        manager.batch([Change::set(&taker, nothing.clone()), Change::set(&giver, nothing)]).unwrap();
        manager.allow(&giver, device("c 60:0")).unwrap();
        let changes = [("allow", &taker), ("deny", &giver), ("deny", &gone)];
        let args = changes.map(|(verdict, job)| [verdict.to_owned(), job.to_string(), "c 60:0".to_owned()]);
        let before_the_swaps = Fault { call: "fdatasync", nth: 1, effect: Effect::Kill };
        assert!(before_the_swaps.inflict(&sandbox, sandbox.command(binary("batch")).args(args.as_flattened())).1);
        gone.remove();

        let (_, reached) = fault.inflict(&sandbox, cgdev!(sandbox, "recover"));
        assert_ne!(holders(), [true, true], "{fault:?}");
        assert!(manager.recover().unwrap().is_clean());
        assert_eq!(holders(), [true, false], "{fault:?}");
        reached
    });
}
