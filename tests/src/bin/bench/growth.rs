//! Whether time and memory grow faster than the work, from 1,000 to 10,000 rules or cgroups.

use anyhow::{Context, Result, ensure};
use cgdev::{Config, Manager, Policy, Target};
use cgdev_tests::Sandbox;
use clap::ValueEnum;

use crate::rules::{crossed, multiplied, scattered};
use crate::scale::Fleet;
use crate::table::{Goal, memory_ratio, ratio};
use crate::timing::{in_turns, time};

const SIZES: [usize; 2] = [1000, 10_000];

/// Work whose memory is measured, each time in a new process.
#[derive(Clone, Copy, ValueEnum)]
pub enum Work {
    Scattered,
    Crossed,
    Multiplied,
    Recovery,
}

impl Work {
    fn policy(self, rules: usize, seed: usize) -> Policy {
        match self {
            Self::Crossed => crossed(rules, seed),
            Self::Multiplied => multiplied(rules, seed),
            _ => scattered(rules, seed),
        }
    }
}

pub fn run(sandbox: &Sandbox) -> Result<()> {
    let manager = sandbox.manager();
    for (work, name) in [
        (Work::Scattered, "10,000 rules"),
        (Work::Crossed, "10,000 rules `*:N` and `N:*`"),
        (Work::Multiplied, "10,000 rules, 16 of them `*:N`"),
    ] {
        let [mut small, mut large] = SIZES.map(|rules| {
            let (manager, cgroup) = (&manager, sandbox.cgroup(format!("timed-{rules}")));
            move |round| {
                let policy = work.policy(rules, round);
                time(|| manager.set(&cgroup, policy))
            }
        });
        let [small, large] = in_turns(100, [&mut small, &mut large])?;
        ratio(&format!("A new policy of {name}"), &large, "of 1,000", &small, Goal::within(10.0));
        let [small, large] = SIZES.map(|rules| {
            let own = format!("weighed-{}-{rules}", work as u8);
            weigh(work, rules, &Fleet::config(sandbox, &own), &sandbox.cgroup(own).path())
        });
        memory_ratio("Its memory", large?, "of 1,000", small?, 10.0);
    }

    let [small, large] = SIZES.map(|size| Fleet::new(sandbox, size));
    let fleets = [small?, large?];
    let [small, large] = in_turns(30, [&mut |_| fleets[0].recover(), &mut |_| fleets[1].recover()])?;
    ratio("Recovery of 10,000 intact cgroups", &large, "of 1,000", &small, Goal::within(10.0));
    let [small, large] = fleets.each_ref().map(|fleet| weigh(Work::Recovery, 0, &fleet.config, "/"));
    memory_ratio("Its memory", large?, "of 1,000", small?, 10.0);
    let [small, large] = in_turns(20, [&mut |round| fleets[0].batch(round), &mut |round| fleets[1].batch(round)])?;
    ratio("A batch giving 10,000 cgroups one policy", &large, "1,000", &small, Goal::within(10.0));
    Ok(())
}

/// The KiB by which the work raises a new process's peak.
fn weigh(work: Work, rules: usize, config: &Config, cgroup: &str) -> Result<u64> {
    let mut child = std::process::Command::new(std::env::current_exe()?);
    child.env("CGDEV_STATE_DIR", &config.state_dir).env("CGDEV_BPFFS", config.bpffs_or_default());
    let work = work.to_possible_value().context("each has a name")?;
    let output = child.args(["weigh", work.get_name(), &rules.to_string(), cgroup]).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}

/// The child's side of [`weigh`].
pub fn serve(work: Work, rules: usize, cgroup: &Target) -> Result<()> {
    let peak = || procfs::process::Process::myself()?.status()?.vmhwm.context("the kernel shows no peak");
    let (manager, before) = (Manager::open(Config::from_env())?, peak()?);
    match work {
        Work::Recovery => drop(manager.recover()?),
        _ => drop(manager.set(cgroup, work.policy(rules, 0))?),
    }
    println!("{}", peak()? - before);
    Ok(())
}
