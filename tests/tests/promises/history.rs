//! A host on which several processes do random things, beside the worlds of the model that explain what they did.

use std::collections::BTreeMap;
use std::fs::File;
use std::thread;
use std::time::Duration;

use cgdev_tests::probe::Call;
use cgdev_tests::{Probe, Sandbox};
use fastrand::Rng;

use crate::api::Daemon;
use crate::dice;
use crate::operation::{Answer, Operation};
use crate::policy::devices;
use crate::process::{Process, fits_the_command};
use crate::world::{CGROUPS, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Caller {
    Command,
    Embedder(usize),
    Daemon,
}

pub struct History<'a> {
    pub sandbox: &'a Sandbox,
    pub rng: Rng,
    /// More than one only while the kernel has yet to show which GPU a count chose, or which order a race took.
    pub worlds: Vec<World>,
    /// One in each cgroup that exists.
    pub probes: BTreeMap<&'static str, Probe<'a>>,
    pub embedders: [Process; 2],
    pub daemon: Option<Daemon>,
    /// What has happened, for the message of a failure.
    pub log: Vec<String>,
}

impl<'a> History<'a> {
    pub fn new(sandbox: &'a Sandbox, seed: u64) -> Self {
        let (worlds, log) = (vec![World::default()], vec![format!("CGDEV_TEST_SEEDS={seed}..{}", seed + 1)]);
        let embedders = [(); 2].map(|()| Process::embedder(sandbox, false));
        Self { sandbox, rng: Rng::with_seed(seed), worlds, probes: BTreeMap::new(), embedders, daemon: None, log }
    }

    /// Has `count` callers each do one operation, all at once. Some serial order must explain the answers.
    pub fn race(&mut self, count: usize) {
        let mut callers = vec![Caller::Command, Caller::Command, Caller::Embedder(0), Caller::Embedder(1)];
        callers.extend(self.daemon.iter().map(|_| Caller::Daemon));
        self.rng.shuffle(&mut callers);
        let is_able = |caller, operation: &Operation| match caller {
            Caller::Command => fits_the_command(operation),
            Caller::Daemon => !matches!(operation, Operation::Repair),
            Caller::Embedder(_) => true,
        };
        let roll = |caller| {
            let mut operations = std::iter::repeat_with(|| dice::operation(&mut self.rng));
            (caller, operations.find(|operation| is_able(caller, operation)).unwrap())
        };
        let calls: Vec<_> = callers.into_iter().take(count).map(roll).collect();

        let answers = self.make(&calls);
        let lines = calls.iter().zip(&answers).map(|(call, answer)| format!("{call:?} gives {answer}"));
        self.log.push(lines.collect::<Vec<_>>().join("\n   and "));
        let done: Vec<_> = calls.iter().zip(&answers).map(|(call, answer)| (&call.1, answer.code)).collect();
        self.worlds = serial_orders(&self.worlds, &done);
        self.ensure(!self.worlds.is_empty(), "the model gives these answers in no order");
    }

    fn make(&mut self, calls: &[(Caller, Operation)]) -> Vec<Answer> {
        let (sandbox, daemon) = (self.sandbox, self.daemon.as_ref());
        let mut embedders = self.embedders.each_mut().map(Some);
        // Without a gate the embedders would always be done before a command has started.
        let gate = File::open(sandbox.state_dir().join("lock")).ok().filter(|_| calls.len() > 1);
        gate.iter().for_each(|gate| gate.lock().unwrap());
        thread::scope(|scope| {
            let start = |index: usize| match &calls[index] {
                (Caller::Command, operation) => {
                    scope.spawn(move || Process::command(sandbox, operation, false).answer())
                }
                (Caller::Daemon, operation) => scope.spawn(move || daemon.unwrap().perform(operation)),
                (Caller::Embedder(number), operation) => {
                    let embedder = embedders[*number].take().unwrap();
                    scope.spawn(move || embedder.ask(Some(operation)).answer())
                }
            };
            let racers: Vec<_> = (0..calls.len()).map(start).collect();
            if let Some(gate) = gate {
                thread::sleep(Duration::from_millis(40));
                gate.unlock().unwrap();
            }
            racers.into_iter().map(|racer| racer.join().unwrap()).collect()
        })
    }

    /// Keeps the worlds that the kernel agrees with, on every verdict and on the number of filters.
    pub fn observe(&mut self) {
        let requests: Vec<_> = devices().flat_map(|node| ['r', 'w', 'm'].map(|bit| (node, bit))).collect();
        for (&name, probe) in &self.probes {
            let call = |(node, bit): &(_, _)| match probe.call(&format!("{node} {bit}")) {
                // An open that finds no driver runs modprobe.
                Call::Open(path, bits) => Call::Access(path, bits),
                call => call,
            };
            let verdicts = probe.permits(&requests.iter().map(call).collect::<Vec<_>>());
            let filters = self.sandbox.root().join(name).programs().len();
            let difference = |world: &World| {
                let group = &world.groups[name];
                let mut answered = requests.iter().zip(&verdicts);
                let wrong = answered.find(|&(&(node, bit), &passes)| world.passes(name, node, bit) != passes);
                let expected = usize::from(group.attached) + usize::from(group.foreign.is_some());
                let verdict = wrong.map(|((node, bit), passes)| format!("the verdict {passes} on {node} {bit}"));
                verdict.or((filters != expected).then(|| format!("{filters} filters")))
            };
            let first = self.worlds[0].clone();
            self.worlds.retain(|world| difference(world).is_none());
            let why = || format!("{name} has {}, unlike {first:?}", difference(&first).unwrap_or_default());
            self.ensure(!self.worlds.is_empty(), if self.worlds.is_empty() { why() } else { String::new() });
        }
    }

    #[track_caller]
    pub fn ensure(&self, holds: bool, otherwise: impl std::fmt::Display) {
        assert!(holds, "{}\n\n{otherwise}", self.log.join("\n"));
    }
}

/// The worlds in which the operations, in some order, end with their exit statuses.
pub fn serial_orders(worlds: &[World], operations: &[(&Operation, i32)]) -> Vec<World> {
    let mut states: Vec<_> = worlds.iter().map(|world| (world.clone(), 0_u32)).collect();
    let add = |states: &mut Vec<_>, state| states.extend((!states.contains(&state)).then_some(state));
    for _ in operations {
        // The two things that take a transaction of their own, so that another caller may come between.
        for index in (0..).take_while(|_| operations.len() > 1) {
            let Some((world, done)) = states.get(index).cloned() else { break };
            let mut changed = [(); CGROUPS.len() + 1].map(|()| world.clone());
            changed.iter_mut().zip(CGROUPS).for_each(|(world, cgroup)| world.finish_adoption(cgroup));
            changed[CGROUPS.len()].apply_persistent();
            changed.into_iter().filter(|it| *it != world).for_each(|world| add(&mut states, (world, done)));
        }
        for (world, done) in std::mem::take(&mut states) {
            for (index, (operation, code)) in operations.iter().enumerate().filter(|(index, _)| done >> index & 1 == 0)
            {
                let fitting = world.after(operation).into_iter().filter(|outcome| outcome.1 == *code);
                fitting.for_each(|(world, _)| add(&mut states, (world, done | 1 << index)));
            }
        }
    }
    for (mut world, done) in std::mem::take(&mut states) {
        world.finish_adoptions();
        add(&mut states, (world, done));
    }
    states.into_iter().map(|state| state.0).collect()
}
