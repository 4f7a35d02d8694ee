//! A change is killed, or fails, at each of its steps, while a process in the cgroup keeps asking.

use std::fs;
use std::sync::LazyLock;

use cgdev::{Policy, Verdict};
use cgdev_tests::{Cgroup, Invocation, Sandbox, cgdev, has_program, require, sandbox};

use crate::fault::{Effect, FILE_CALLS, Fault, KERNEL_CALLS, at_each_step};
use crate::footprint::{Footprint, changes_nothing};

const REQUESTS: [&str; 4] = ["c 60:0", "c 60:1", "c 60:2", "c 60:3"];
/// The verdicts on them of no policy, of the one that [`confine`] sets, and of the one that [`replace`] sets.
const UNMANAGED: [bool; 4] = [true; 4];
const CONFINED: [bool; 4] = [true, true, false, false];
const REPLACED: [bool; 4] = [true, false, true, false];

struct Scenario {
    prepare: fn(&Sandbox, &Cgroup),
    change: fn(&Sandbox, &Cgroup) -> Invocation,
    old: [bool; 4],
    new: [bool; 4],
}

const FIRST_EVER: Scenario = Scenario { prepare: |_, _| (), change: replace, old: UNMANAGED, new: REPLACED };
const UPDATE: Scenario = Scenario { prepare: confine, change: replace, old: CONFINED, new: REPLACED };
const COMPACTION: Scenario = Scenario { prepare: fill_journal, ..UPDATE };
const REMOVAL: Scenario = Scenario { change: |sandbox, job| cgdev!(sandbox, "remove", job), new: UNMANAGED, ..UPDATE };

fn allowing(devices: &[&str]) -> Policy {
    devices.iter().fold(Policy::new(Verdict::Deny), |policy, device| policy.allow(device.parse().unwrap()))
}

fn confine(sandbox: &Sandbox, job: &Cgroup) {
    sandbox.manager().set(job, allowing(&["c 60:0", "c 60:1"])).unwrap();
}

fn replace(sandbox: &Sandbox, job: &Cgroup) -> Invocation {
    cgdev!(sandbox, "set", job, "--allow", "c 60:0", "--allow", "c 60:2")
}

/// Brings the store to one change short of its first compaction.
fn fill_journal(sandbox: &Sandbox, job: &Cgroup) {
    static TWO_SHORT: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let sandbox = Sandbox::new().unwrap();
        let (manager, absent, mut journals) = (sandbox.manager(), sandbox.root().join("absent"), Vec::new());
        while !sandbox.state_dir().join("snapshot").exists() {
            manager.set(&absent, allowing(&REQUESTS[..journals.len() % 2]).persistent()).unwrap();
            journals.push(fs::read(sandbox.state_dir().join("journal")).unwrap());
        }
        journals.swap_remove(journals.len() - 3)
    });
    sandbox.restore("journal", &TWO_SHORT);
    confine(sandbox, job);
}

impl Scenario {
    fn survives(&self, calls: &[&[&'static str]], effect: Effect) {
        require!(has_program("strace"), "strace");
        drop(sandbox!());
        at_each_step(&calls.concat(), effect, |fault| self.trial(&Sandbox::new().unwrap(), fault));
    }

    fn trial(&self, sandbox: &Sandbox, fault: Fault) -> bool {
        let Self { old, new, .. } = *self;
        let job = sandbox.cgroup("job");
        (self.prepare)(sandbox, &job);
        let (probe, before, had_store) = (sandbox.probe(&job), Footprint::of(sandbox), sandbox.state_dir().exists());
        let (mut reached, mut context) = (false, String::new());

        let tallies = probe.hammer(REQUESTS, || {
            let output;
            (output, reached) = fault.inflict(sandbox, (self.change)(sandbox, &job));
            context = format!("after {fault:?}: {output}");
            let (manager, in_force) = (sandbox.manager(), sandbox.probe(&job));
            let expected = match output.code() {
                0 => vec![new],
                3 => {
                    // The first change makes an empty store before it needs one.
                    assert!(!had_store || Footprint::of(sandbox) == before, "something changed {context}");
                    vec![old]
                }
                4 | 137 => vec![old, new],
                _ => panic!("a wrong exit status {context}"),
            };
            assert!(reached || output.code() == 0, "{context}");
            assert!(expected.contains(&in_force.verdicts(REQUESTS)), "the wrong policy is in force {context}");

            let report = manager.recover().unwrap_or_else(|error| panic!("{error} {context}"));
            assert!(report.is_clean(), "{report:?} {context}");
            assert!(expected.contains(&in_force.verdicts(REQUESTS)), "the wrong policy was recovered {context}");
            let (findings, stored) = (manager.verify().unwrap().findings, manager.state(&job).unwrap().policy);
            assert!(findings.is_empty(), "{findings:?} {context}");
            assert_eq!(job.programs().len(), usize::from(stored.is_some()), "{context}");
        });
        for (n, tally) in tallies.iter().enumerate().filter(|&(n, _)| old[n] == new[n]) {
            let wrong = if old[n] { tally.denied } else { tally.permitted };
            assert_eq!(wrong, 0, "a verdict of neither policy on {} {context}", REQUESTS[n]);
        }
        reached
    }
}

#[test]
fn the_first_change_of_all_survives_a_kill_at_each_step() {
    FIRST_EVER.survives(&[FILE_CALLS, KERNEL_CALLS], Effect::Kill);
}

#[test]
fn an_update_survives_a_kill_at_each_step() {
    UPDATE.survives(&[FILE_CALLS, KERNEL_CALLS], Effect::Kill);
}

#[test]
fn a_removal_survives_a_kill_at_each_step() {
    REMOVAL.survives(&[FILE_CALLS, KERNEL_CALLS], Effect::Kill);
}

#[test]
fn the_change_that_fills_the_journal_compacts_it() {
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    fill_journal(&sandbox, &job);
    let length = |name| sandbox.state_dir().join(name).metadata().map_or(0, |file| file.len());
    let full = length("journal");
    assert_eq!(length("snapshot"), 0);
    replace(&sandbox, &job).ok();
    assert!(length("snapshot") > 0 && length("snapshot") + length("journal") < full / 10);
}

#[test]
fn a_compaction_survives_a_kill_at_each_step() {
    COMPACTION.survives(&[FILE_CALLS], Effect::Kill);
}

#[test]
fn the_first_change_of_all_is_honest_about_a_failure_at_each_step() {
    FIRST_EVER.survives(&[FILE_CALLS, KERNEL_CALLS], Effect::Fail("ENOSPC"));
}

#[test]
fn an_update_is_honest_about_a_failure_at_each_step() {
    UPDATE.survives(&[FILE_CALLS, KERNEL_CALLS], Effect::Fail("EIO"));
}

#[test]
fn a_removal_is_honest_about_a_failure_at_each_step() {
    REMOVAL.survives(&[FILE_CALLS, KERNEL_CALLS], Effect::Fail("EIO"));
}

#[test]
fn a_compaction_is_honest_about_a_failure_at_each_step() {
    COMPACTION.survives(&[FILE_CALLS], Effect::Fail("ENOSPC"));
}

#[test]
fn the_record_is_synced_before_the_link_is_swapped_and_both_before_the_answer() {
    require!(has_program("strace"), "strace");
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    confine(&sandbox, &job);
    let trace = replace(&sandbox, &job).under(["strace", "--trace=pwrite64,fdatasync,bpf,write"]).ok().stderr;
    let steps =
        ["BPF_PROG_LOAD", "pwrite64(", "fdatasync(", "BPF_LINK_UPDATE", "write(1,"].map(|step| trace.find(step));
    assert!(steps[0].is_some() && steps.is_sorted(), "{trace}");
}

#[test]
fn a_failed_sync_is_not_tried_again_and_stops_all_changes_until_recovery() {
    require!(has_program("strace"), "strace");
    let sandbox = sandbox!();
    let (job, other) = (sandbox.cgroup("job"), sandbox.cgroup("other"));
    confine(&sandbox, &job);
    let running = sandbox.manager();
    let (output, _) =
        Fault { call: "fdatasync", nth: 1, effect: Effect::Fail("EIO") }.inflict(&sandbox, replace(&sandbox, &job));
    output.exited(4).says("cgdev recover");
    assert_eq!(fs::read_to_string(sandbox.path("strace.log")).unwrap().matches("fdatasync(").count(), 1);

    changes_nothing(&sandbox, 3, cgdev!(sandbox, "set", other)).says("cgdev recover");
    assert!(matches!(running.set(&other, Policy::standard()), Err(cgdev::Error::NeedsRecovery)));
    changes_nothing(&sandbox, 1, cgdev!(sandbox, "verify"));

    cgdev!(sandbox, "recover").ok();
    assert!([CONFINED, REPLACED].contains(&sandbox.probe(&job).verdicts(REQUESTS)));
    running.set(&other, Policy::standard()).unwrap();
    cgdev!(sandbox, "verify").ok();
}

#[test]
fn the_next_change_finishes_one_that_was_stored_and_never_put_in_force() {
    require!(has_program("strace"), "strace");
    let sandbox = sandbox!();
    let job = sandbox.cgroup("job");
    confine(&sandbox, &job);
    let probe = sandbox.probe(&job);
    Fault { call: "fdatasync", nth: 1, effect: Effect::Kill }.inflict(&sandbox, replace(&sandbox, &job)).0.exited(137);
    changes_nothing(&sandbox, 1, cgdev!(sandbox, "verify"));
    assert_eq!(probe.verdicts(REQUESTS), CONFINED);

    cgdev!(sandbox, "set", sandbox.cgroup("other")).ok();
    assert_eq!(probe.verdicts(REQUESTS), REPLACED);
    cgdev!(sandbox, "verify").ok();
}
