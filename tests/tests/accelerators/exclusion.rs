//! No device has two holders, and none is lost: through races, crashes and vanished cgroups.

use std::collections::BTreeSet;

use cgdev::{Claim, Policy};
use cgdev_demo::DemoHost;
use cgdev_tests::{Cgroup, Invocation, Probe, Sandbox, cgdev, has_program, require};
use fastrand::Rng;

use crate::host::{Opens, gpu, unconfined};

const KILLED: i32 = 128 + libc::SIGKILL;

#[test]
fn sixteen_processes_racing_for_eight_gpus_get_exactly_eight() {
    let (sandbox, host) = demo!(Gpus);
    let jobs: Vec<_> = (0..16).map(|number| sandbox.cgroup(format!("job{number}"))).collect();
    let racers: Vec<_> = jobs.iter().map(|job| cgdev!(sandbox, "claim", job, "gpu:1").spawn()).collect();
    let mut granted = Vec::new();
    for (job, racer) in jobs.iter().zip(racers) {
        match racer.wait() {
            output if output.code() == 0 => granted.push(sandbox.probe(job).gpus(&host)),
            output => drop(output.exited(1)),
        }
    }
    granted.sort();
    assert_eq!(granted, Vec::from_iter((0..8).map(|index| vec![index])));
}

#[test]
fn random_claims_releases_crashes_and_removals_neither_share_nor_lose_a_gpu() {
    require!(has_program("strace"), "strace");
    let mut crashes = 0;
    for seed in 0..3 {
        let (sandbox, host) = demo!(Gpus);
        let jobs = (0..4).map(|number| job(&sandbox, number)).collect();
        let mut world = World { sandbox: &sandbox, host: &host, jobs, rng: Rng::with_seed(seed), crashes: 0 };
        for step in 0..40 {
            println!("seed {seed}, step {step}");
            world.step(&format!("claim{step}"));
        }
        crashes += world.crashes;
        cgdev!(sandbox, "release", "--owner", "default").ok();
        cgdev!(sandbox, "claim", sandbox.cgroup("last"), "gpu:8").ok();
    }
    assert!(crashes >= 10, "only {crashes} commands were killed");
}

fn job(sandbox: &Sandbox, number: usize) -> (Cgroup, Probe<'_>) {
    let (cgroup, probe) = unconfined(sandbox, &format!("job{number}"));
    sandbox.manager().set(&cgroup, Policy::standard()).unwrap();
    (cgroup, probe)
}

struct World<'a> {
    sandbox: &'a Sandbox,
    host: &'a DemoHost,
    jobs: Vec<(Cgroup, Probe<'a>)>,
    rng: Rng,
    crashes: usize,
}

impl World<'_> {
    fn claims(&self) -> Vec<Claim> {
        self.sandbox.manager().claims().unwrap()
    }

    fn step(&mut self, id: &str) {
        let (before, number) = (self.claims(), self.rng.usize(..self.jobs.len()));
        let (cgroup, free) = (self.jobs[number].0.clone(), 8 - before.iter().flat_map(|it| &it.devices).count());
        let stays: Box<dyn Fn(&Claim) -> bool> = match (self.rng.u8(..10), self.rng.choice(&before)) {
            (0, _) => {
                cgroup.remove();
                self.jobs[number] = job(self.sandbox, number);
                Box::new(|claim| claim.cgroup.to_string() != cgroup.path())
            }
            (1..=4, Some(doomed)) => {
                let code = self.perhaps_crash(cgdev!(self.sandbox, "release", doomed.id));
                assert!(code == KILLED || (code == 0 && !self.claims().contains(doomed)), "exit status {code}");
                Box::new(move |claim| claim != doomed)
            }
            _ => {
                let count = self.rng.usize(1..=3);
                let code =
                    self.perhaps_crash(cgdev!(self.sandbox, "claim", cgroup, format!("gpu:{count}"), "--id", id));
                let got = self.claims().into_iter().find(|claim| claim.id == id).map(|claim| claim.devices.len());
                let expected = if count <= free { (0, Some(count)) } else { (1, None) };
                assert!(
                    (code, got) == expected || (code == KILLED && [None, expected.1].contains(&got)),
                    "{code} {got:?}"
                );
                Box::new(|_| true)
            }
        };
        let after = self.claims();
        assert!(before.iter().filter(|claim| stays(claim)).all(|claim| after.contains(claim)), "a claim was lost");
        self.check_no_gpu_is_shared();
    }

    /// Half of the time, has the command killed at one of the calls by which it commits.
    fn perhaps_crash(&mut self, command: Invocation) -> i32 {
        if self.rng.bool() {
            let output = command.output();
            if output.code() == 0 {
                // A change first finishes any that was interrupted.
                self.check_filters_match_claims();
            }
            return output.code();
        }
        let (call, most) = self.rng.choice([("bpf", 24), ("bpf", 24), ("fdatasync", 1), ("pwrite64", 1)]).unwrap();
        let inject = format!("inject={call}:signal=KILL:when={}", self.rng.u32(1..=most));
        let code = command.under(["strace", "-qq", "-e", &format!("trace={call}"), "-e", &inject]).output().code();
        self.crashes += usize::from(code == KILLED);
        self.check_no_gpu_is_shared();
        if self.rng.bool() {
            cgdev!(self.sandbox, "recover").ok();
            self.check_filters_match_claims();
        }
        code
    }

    fn check_no_gpu_is_shared(&self) {
        let open: Vec<_> = self.jobs.iter().flat_map(|(_, probe)| probe.gpus(self.host)).collect();
        assert_eq!(BTreeSet::from_iter(&open).len(), open.len(), "open: {open:?}");
        let held: Vec<_> = self.claims().into_iter().flat_map(|claim| claim.devices).collect();
        assert_eq!(BTreeSet::from_iter(&held).len(), held.len(), "held: {held:?}");
    }

    fn check_filters_match_claims(&self) {
        let claims = self.claims();
        for (cgroup, probe) in &self.jobs {
            let own = claims.iter().filter(|claim| claim.cgroup.to_string() == cgroup.path());
            let held: BTreeSet<_> = own.flat_map(|claim| claim.devices.clone()).collect();
            assert_eq!(BTreeSet::from_iter(probe.gpus(self.host).into_iter().map(gpu)), held, "{cgroup}");
        }
    }
}
