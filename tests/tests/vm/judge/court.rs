//! Gives one list to cgdev and to a judge, and asks the kernel for the verdicts of both.

use std::collections::BTreeMap;

use cgdev::{Change, Manager, Policy, Verdict};
use cgdev_tests::probe::Call;
use cgdev_tests::{Cgroup, Probe, Sandbox, cgdev};

use crate::container::{Container, Runtime};
use crate::judge::quirk::{self, Quirk};
use crate::judge::rule::{Request, Rule};
use crate::judge::v1::V1Cgroup;

#[derive(Clone, Copy, Debug)]
pub enum Judge {
    V1,
    /// The program's name.
    Runc(&'static str),
}

impl Judge {
    pub fn quirks(self) -> &'static [Quirk] {
        match self {
            Self::V1 => quirk::V1,
            Self::Runc(_) => quirk::RUNC,
        }
    }

    /// The list as the judge completes it.
    pub fn completed(self, list: &[Rule]) -> Vec<Rule> {
        match self {
            Self::V1 => list.to_vec(),
            Self::Runc(_) => quirk::with_defaults(list),
        }
    }
}

/// The verdicts on each request. A judge has none for a list that it refuses.
pub struct Hearing {
    pub ours: BTreeMap<String, bool>,
    pub theirs: Option<BTreeMap<String, bool>>,
}

pub struct Court<'a> {
    sandbox: &'a Sandbox,
    manager: Manager,
    job: Cgroup,
    in_job: Probe<'a>,
    /// A probe that no filter of cgdev concerns.
    outside: Probe<'a>,
    calls: Vec<Call>,
}

impl<'a> Court<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        let job = sandbox.cgroup("job");
        let (in_job, outside) = (sandbox.probe(&job), sandbox.probe(&sandbox.cgroup("outside")));
        let calls = Request::all().iter().map(|request| outside.call(&request.to_string())).collect();
        Self { sandbox, manager: sandbox.manager(), job, in_job, outside, calls }
    }

    /// Fails unless cgdev gives the plain verdicts, and the judge departs from them by exactly its quirks.
    #[track_caller]
    pub fn hear(&self, judge: Judge, list: &[Rule]) -> Hearing {
        let (ours, theirs) = match judge {
            Judge::V1 => (self.cgdev_with_edits(list), Some(self.v1(list))),
            Judge::Runc(program) => self.both_from_config(program, list),
        };
        let completed = judge.completed(list);
        let explain = |who: &str, quirks: &[Quirk], verdicts: Vec<bool>| {
            let verdicts = Request::all().into_iter().zip(verdicts).map(|(request, permitted)| {
                let expected = quirk::permits(&completed, quirks, request);
                assert_eq!(permitted, expected, "nothing explains the verdict of {who} on {request} with {list:?}");
                (request.to_string(), permitted)
            });
            verdicts.collect()
        };
        let refuses = matches!(judge, Judge::Runc(_)) && quirk::runc_refuses(&completed);
        assert_eq!(theirs.is_none(), refuses, "whether {judge:?} refuses {list:?}");
        let theirs = theirs.map(|verdicts| explain(&format!("{judge:?}"), judge.quirks(), verdicts));
        Hearing { ours: explain("cgdev", &[], ours), theirs }
    }

    /// One edit for each write to cgroup v1. A `set` of the whole list has to give the same.
    fn cgdev_with_edits(&self, list: &[Rule]) -> Vec<bool> {
        let device = |rule: &Rule| rule.entry().parse().unwrap();
        self.manager.set(&self.job, Policy::new(Verdict::Allow)).unwrap();
        for rule in list {
            let edit = if rule.allow { Change::allow } else { Change::deny };
            self.manager.apply(edit(&self.job, [device(rule)])).unwrap();
        }
        let edited = self.in_job.permits(&self.calls);

        let add = |policy: Policy, rule: &Rule| policy.rule(rule.verdict().parse().unwrap(), device(rule));
        self.manager.set(&self.job, list.iter().fold(Policy::new(Verdict::Allow), add)).unwrap();
        assert!(self.in_job.permits(&self.calls) == edited, "edits and a base differ on {list:?}");
        edited
    }

    fn v1(&self, list: &[Rule]) -> Vec<bool> {
        let cgroup = V1Cgroup::new(self.sandbox);
        cgroup.admit(&self.outside);
        list.iter().for_each(|&rule| cgroup.write(rule).unwrap());
        self.outside.permits(&self.calls)
    }

    /// Starts a container with the list, and has cgdev read the very same `config.json`.
    fn both_from_config(&self, program: &'static str, list: &[Rule]) -> (Vec<bool>, Option<Vec<bool>>) {
        let mut container = Container::new(self.sandbox, Runtime { program, systemd: false });
        container.config["linux"]["resources"]["devices"] = list.iter().map(|rule| rule.oci()).collect();
        let start = container.try_start();
        let theirs = match start.code() {
            0 => Some(container.probe().permits(&self.calls)),
            _ => {
                start.says("cannot punch hole");
                None
            }
        };
        cgdev!(self.sandbox, "set", &self.job, "--oci", container.bundle().join("config.json")).ok();
        (self.in_job.permits(&self.calls), theirs)
    }
}
