//! How long input past each stated limit takes to be refused, under a cap of 256 MiB.

#[path = "../../../tests/promises/oversized.rs"]
mod oversized;

use std::time::Duration;

use anyhow::{Result, ensure};
use cgdev_demo::{DemoHost, Layout};
use cgdev_proto::v1::ApplyRequest;
use cgdev_proto::v1::manager_client::ManagerClient;
use cgdev_tests::{Sandbox, cgdev};

use self::oversized::{batches, capped, commands};
use crate::table::{amount, short};
use crate::timing::{in_turns, time};

const ROUNDS: usize = 5;

pub fn run(sandbox: &mut Sandbox) -> Result<()> {
    DemoHost::create(sandbox.use_sysroot(), Layout::Gpus)?;
    let job = sandbox.cgroup("job");
    let mut times = Vec::new();
    for (what, command, limit) in commands(sandbox, &job) {
        let mut refuse = |_| {
            let command = capped(command.clone());
            time(|| {
                let output = command.output();
                ensure!(output.code() == 2 && output.stderr.contains(limit), "{what}: {:.300}", output.stderr);
                Ok(())
            })
        };
        let [sample] = in_turns(ROUNDS, [&mut refuse])?;
        times.push((sample.median(), what));
    }
    slowest("the command", &times);

    let mut daemon = capped(cgdev!(sandbox, "daemon")).spawn();
    daemon.wait_for("listening on");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut client = runtime.block_on(ManagerClient::connect(format!("unix://{}", sandbox.socket().display())))?;
    times.clear();
    for (what, changes, limit) in batches(&job) {
        let mut refuse = |_| {
            let request = ApplyRequest { changes: changes.clone(), dry_run: false };
            time(|| {
                let refusal = runtime.block_on(client.apply(request)).err();
                ensure!(refusal.as_ref().is_some_and(|it| it.message().contains(limit)), "{what}: {refusal:?}");
                Ok(())
            })
        };
        let [sample] = in_turns(ROUNDS, [&mut refuse])?;
        times.push((sample.median(), what));
    }
    slowest("the daemon", &times);
    Ok(())
}

fn slowest(refuser: &str, times: &[(Duration, &str)]) {
    let Some((time, what)) = times.iter().max() else { return };
    let work = format!("The slowest of {} refusals by {refuser} in 256 MiB: {what}", times.len());
    amount(&work, &short(*time), "within a second", *time <= Duration::from_secs(1));
}
