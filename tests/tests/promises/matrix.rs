//! Every kind of change meets a fault at each of its calls.
//!
//! `CGDEV_TEST_FAULTS=all` tries every fault at every call of every row, and pairs of faults.
//! `CGDEV_TEST_SCENARIO` picks the rows whose names hold it.

use std::env;
use std::io::{Write, stderr};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use cgdev_tests::{has_program, require, sandbox};

use crate::fault::Run;
use crate::guard_scenarios;
use crate::plans::{Extent, Plan, first_faults, second_faults};
use crate::process::fits_the_command;
use crate::rig::Caller;
use crate::scenarios::{self, Scenario};
use crate::tracer::Tracer;
use crate::trial::{self, Faultless};

/// The rows on which the quick form spends most.
const BASIC: [&str; 8] = [
    "set, the first of all",
    "set over a policy",
    "remove",
    "batch that exchanges devices",
    "adopt",
    "set that compacts",
    "recover a half-made change",
    "claim below a guard of claimed devices",
];

/// The rows with a guard that the quick form has.
const QUICK_WITH_GUARD: [&str; 8] = [
    "guard set, the first in format 2",
    "guard remove",
    "claim below a guard of claimed devices",
    "reservation below a guard",
    "claim after a half-made release below a guard",
    "batch that passes a GPU below a guard",
    "recover a half-made pass out of a guard",
    "recover expired claims below a guard",
];

#[test]
fn every_change_keeps_the_promises_whichever_call_fails_or_is_its_last() {
    drop(sandbox!());
    require!(Tracer::is_available(), "seccomp's listeners");
    require!(has_program("setpriv"), "setpriv");
    let is_full = env::var("CGDEV_TEST_FAULTS").is_ok_and(|extent| extent == "all");
    let wanted = env::var("CGDEV_TEST_SCENARIO").unwrap_or_default();
    let (mut trials, mut broken) = (0, 0);
    let with_guard = guard_scenarios::all().into_iter();
    let with_guard = with_guard.filter(|row| is_full || !wanted.is_empty() || QUICK_WITH_GUARD.contains(&row.name));
    let rows = Vec::from_iter(scenarios::all().into_iter().chain(with_guard));
    for scenario in rows.iter().filter(|scenario| scenario.name.contains(&wanted)) {
        let mut row = Row { scenario, faultless: Faultless::of(scenario), trials: 0, broken: Vec::new() };
        let quick = if BASIC.contains(&scenario.name) { Extent::EveryCall } else { Extent::EveryChange };
        row.try_all(if is_full { Extent::Full } else { quick });
        // `eprintln!` would show nothing until the end.
        row.broken.iter().for_each(|trial| writeln!(stderr(), "{trial}\n").unwrap());
        if is_full {
            writeln!(stderr(), "{:>6} trials: {}", row.trials, scenario.name).unwrap();
        }
        (trials, broken) = (trials + row.trials, broken + row.broken.len());
    }
    writeln!(stderr(), "{trials:>6} trials of faults in all").unwrap();
    assert_eq!(broken, 0, "the trials above broke a promise");
    assert!(trials > 0, "no scenario is named like {wanted:?}");
}

struct Row<'a> {
    scenario: &'a Scenario,
    faultless: Faultless,
    /// Those that met all their faults.
    trials: usize,
    broken: Vec<String>,
}

impl Row<'_> {
    fn try_all(&mut self, extent: Extent) {
        let callers = [Caller::Library, Caller::Command];
        let callers = &callers[..1 + usize::from(fits_the_command(&self.scenario.operation))];
        let plans: Vec<_> = callers.iter().map(|&caller| Plan { caller, faults: Vec::new(), retries: false }).collect();
        let mut singles = Vec::new();
        for (plan, run) in self.try_each(&plans) {
            assert!(run.steps.len() > 2, "{} makes only the calls {:?}", self.scenario.name, run.steps);
            let all = run.steps.iter().flat_map(|step| first_faults(step, extent, callers));
            singles.extend(all.filter(|single| single.caller == plan.caller));
        }
        // The quick form has pairs only for a batch, whose undoing takes several steps.
        let has_pairs = extent == Extent::Full || (extent == Extent::EveryCall && callers.len() == 1);
        let runs = self.try_each(&singles).into_iter().filter(|_| has_pairs);
        self.try_each(&runs.flat_map(|(plan, run)| second_faults(plan, &run)).collect::<Vec<_>>());
    }

    /// Gives the runs of the plans that broke nothing. A trial mostly waits for the kernel, so several run at once.
    fn try_each<'p>(&mut self, plans: &'p [Plan]) -> Vec<(&'p Plan, Run)> {
        let (next, results, this) = (AtomicUsize::new(0), Mutex::new(Vec::new()), &*self);
        let work = || {
            while let Some(plan) = plans.get(next.fetch_add(1, Ordering::Relaxed)) {
                let result = trial::run(this.scenario, &this.faultless, plan);
                results.lock().unwrap().push((plan, result));
            }
        };
        let workers = (4 * thread::available_parallelism().unwrap().get()).min(32);
        thread::scope(|scope| (0..workers).for_each(|_| _ = scope.spawn(work)));

        let mut runs = Vec::new();
        for (plan, result) in results.into_inner().unwrap() {
            let is_met =
                |run: &Run| run.steps.iter().filter(|step| step.suffered.is_some()).count() >= plan.faults.len();
            self.trials += usize::from(!plan.faults.is_empty() && result.as_ref().map_or(true, is_met));
            match result {
                Ok(run) => runs.push((plan, run)),
                Err(error) => self.broken.push(format!("{}: {plan:?}\n  {error:#}", self.scenario.name)),
            }
        }
        runs
    }
}
