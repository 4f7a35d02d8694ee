//! How the cost of a change grows with the number of cgroups.

use anyhow::{Result, ensure};
use cgdev::{Change, Config, Manager, Policy};
use cgdev_tests::{Cgroup, Sandbox, cgdev};

use crate::rules::{device, scattered};
use crate::table::{Goal, ratio};
use crate::timing::{in_turns, time, time_process};

/// Managed cgroups with a store and pins of their own.
pub struct Fleet {
    pub config: Config,
    pub manager: Manager,
    pub cgroups: Vec<Cgroup>,
}

impl Fleet {
    pub fn new(sandbox: &Sandbox, size: usize) -> Result<Self> {
        let name = format!("fleet-{size}");
        let config = Self::config(sandbox, &name);
        let cgroups: Vec<_> = (0..size).map(|index| sandbox.cgroup(format!("{name}/{index}"))).collect();
        let manager = Manager::open(config.clone())?;
        manager.batch(cgroups.iter().map(|cgroup| Change::set(cgroup, Policy::standard())))?;
        Ok(Self { config, manager, cgroups })
    }

    /// A store and pins under this name.
    pub fn config(sandbox: &Sandbox, name: &str) -> Config {
        let mut config = sandbox.config();
        (config.state_dir, config.bpffs) = (sandbox.path(name), Some(sandbox.pins_dir().with_file_name(name)));
        config
    }

    /// A new manager's first call, as after a restart.
    pub fn recover(&self) -> Result<std::time::Duration> {
        time(|| {
            ensure!(Manager::open(self.config.clone())?.recover()?.findings.is_empty(), "the cgroups are intact");
            Ok(())
        })
    }

    /// Gives all its cgroups one new policy together.
    pub fn batch(&self, seed: usize) -> Result<std::time::Duration> {
        let changes = self.changes(seed);
        time(|| self.manager.batch(changes))
    }

    fn changes(&self, seed: usize) -> Vec<Change> {
        self.cgroups.iter().map(|cgroup| Change::set(cgroup, scattered(16, seed))).collect()
    }

    fn change(&self, round: usize) -> Result<std::time::Duration> {
        let policy = scattered(16, round);
        time(|| self.manager.set(&self.cgroups[round % 10], policy))
    }

    fn allow(&self, sandbox: &Sandbox, round: usize) -> Result<std::time::Duration> {
        let (state, pins) = (&self.config.state_dir, self.config.bpffs.clone().unwrap_or_default());
        let (cgroup, device) = (&self.cgroups[round % 10], device(round).to_string());
        time_process(cgdev!(sandbox, "allow", cgroup, device, "--state-dir", state, "--bpffs", pins).to_command())
    }
}

pub fn run(sandbox: &Sandbox) -> Result<()> {
    let (ten, thousand, many) = (Fleet::new(sandbox, 10)?, Fleet::new(sandbox, 1000)?, Fleet::new(sandbox, 10_000)?);
    let [few, all] =
        in_turns(200, [&mut |round| ten.allow(sandbox, round), &mut |round| thousand.allow(sandbox, round)])?;
    ratio("A `cgdev allow` process among 1,000 cgroups", &all, "among 10", &few, Goal::within(1.5));
    let [few, all] = in_turns(500, [&mut |round| ten.change(round), &mut |round| many.change(round)])?;
    ratio("A change among 10,000 cgroups", &all, "among 10", &few, Goal::within(1.2));

    let mut together = |round| thousand.batch(2 * round);
    let mut singly = |round| {
        let changes = thousand.changes(2 * round + 1);
        time(|| changes.into_iter().try_for_each(|change| thousand.manager.apply(change).map(drop)))
    };
    let [batch, singles] = in_turns(100, [&mut together, &mut singly])?;
    ratio("A batch giving 1,000 cgroups one policy", &batch, "1,000 single changes", &singles, Goal::Faster(3.0));
    Ok(())
}
