//! `check` and `who-can`, which read other tools' filters back.

use std::time::Duration;

use anyhow::Result;
use cgdev::Policy;
use cgdev_tests::{Attach, ForeignFilter, Sandbox, cgdev, has_program};

use crate::rules::scattered;
use crate::table::{Goal, amount, ratio};
use crate::timing::{in_turns, time_process};

const DISTINCT: usize = 10;

pub fn run(sandbox: &Sandbox) -> Result<()> {
    // A container as Docker lays it out, among 100 others, with a chain of branches of a runtime's usual length.
    let nodes =
        |first: u32| (first..first + 16).map(|minor| format!("c 60:{minor}").parse()).collect::<Result<Vec<_>, _>>();
    let runtime = ForeignFilter::allowing(&nodes(0)?);
    let ids: Vec<_> = (1..=100u128)
        .map(|n| format!("{:032x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)).repeat(2))
        .collect();
    let containers: Vec<_> = ids.iter().map(|id| sandbox.cgroup(format!("system.slice/docker-{id}.scope"))).collect();
    runtime.attach(&containers[0], Attach::Multi);
    let manager = sandbox.manager();
    manager.set(&containers[0], Policy::standard().allow("c 60:*".parse()?))?;

    let target = format!("container:{}", &ids[0][..12]);
    let mut check =
        |_| time_process(cgdev!(sandbox, "check", target, "c 60:1 rw", "--cgroup-root", sandbox.root()).to_command());
    let [checked, version] =
        in_turns(200, [&mut check, &mut |_| time_process(cgdev!(sandbox, "--version").to_command())])?;
    ratio(
        "`cgdev check container:ID`",
        &checked,
        "`cgdev --version`",
        &version,
        Goal::Within(2.0, Duration::from_millis(5)),
    );

    let top = sandbox.cgroup("many");
    let foreign: Vec<_> =
        (0..DISTINCT as u32 / 2).map(|first| Ok(ForeignFilter::allowing(&nodes(first)?))).collect::<Result<_>>()?;
    for index in 0..1000 {
        let cgroup = top.child(index.to_string());
        match foreign.get(index % DISTINCT) {
            Some(filter) => drop(filter.attach(&cgroup, Attach::Multi)),
            None => drop(manager.set(&cgroup, scattered(16, index % DISTINCT))?),
        }
    }
    let who_can = || cgdev!(sandbox, "who-can", "c 60:5", "--cgroup-root", top);
    let [asked, version] = in_turns(
        30,
        [&mut |_| time_process(who_can().to_command()), &mut |_| {
            time_process(cgdev!(sandbox, "--version").to_command())
        }],
    )?;
    ratio("`cgdev who-can` over 1,000 cgroups", &asked, "`cgdev --version`", &version, Goal::None);
    anyhow::ensure!(has_program("strace"), "counting the programs that `who-can` reads needs strace");
    let reads = who_can().under(["strace", "-e", "trace=bpf"]).ok().stderr.matches("BPF_PROG_GET_FD_BY_ID").count();
    amount(
        &format!("Programs that it reads, of {DISTINCT} distinct"),
        &reads.to_string(),
        "each once",
        reads == DISTINCT,
    );
    Ok(())
}
