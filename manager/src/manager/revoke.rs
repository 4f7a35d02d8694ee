//! Processes that have a device open already, which no filter stops.

use std::time::{Duration, Instant};

use super::Manager;
use crate::change::Revocation;
use crate::runtime::signal::{self, Delivery};
use crate::{Access, Device, Holders, Outcome, Result, Rule, Selector, Shortfall, Verdict, Warning};

/// How long a killed process gets to exit. Freeing a GPU's memory can take seconds.
const DEATH: Duration = Duration::from_secs(30);

impl Manager {
    /// The processes on the host that have the device open or mapped. Of an accelerator, only its own nodes count.
    pub fn holders(&self, device: &Device) -> Result<Holders> {
        Holders::everywhere(&self.resolver().selectors(device, Verdict::Deny)?)
    }

    /// Finds, waits for and kills the holders of what `rules` have just denied in a cgroup.
    pub(super) fn revoke(&self, id: u64, rules: &[Rule], revocation: Revocation, outcome: &mut Outcome) {
        let devices: Vec<_> = rules.iter().flat_map(Rule::selectors).collect();
        let mut left = Vec::new();
        match self.wait_out(id, &devices, revocation, outcome) {
            Ok(Holders { holders, uninspected }) => {
                left.extend((!holders.is_empty()).then_some(Shortfall::Held { holders }));
                left.extend(uninspected.into_iter().map(Shortfall::unfinished));
            }
            Err(error) => left.push(Shortfall::unfinished(format_args!("the deny is in force, but {error}"))),
        }
        match revocation.wait.is_some() || revocation.kill {
            true => outcome.shortfalls.extend(left),
            false => outcome.warnings.extend(left.into_iter().map(|shortfall| Warning::Limited { shortfall })),
        }
    }

    fn wait_out(
        &self,
        id: u64,
        devices: &[(Selector, Access)],
        revocation: Revocation,
        outcome: &mut Outcome,
    ) -> Result<Holders> {
        let (start, patience) = (Instant::now(), revocation.wait.unwrap_or_default());
        loop {
            let Some(cgroup) = self.hierarchy().find(id, &outcome.cgroup)? else {
                return Ok(Holders::none());
            };
            let found = Holders::within(&cgroup, devices)?;
            let overdue = start.elapsed().checked_sub(patience);
            if self.dry_run && revocation.kill {
                outcome.killed = found.holders;
                return Ok(Holders { holders: Vec::new(), ..found });
            }
            if found.holders.is_empty() || self.dry_run || overdue.is_some_and(|by| !revocation.kill || by > DEATH) {
                return Ok(found);
            }
            if overdue.is_some() {
                let pids = found.holders.iter().map(|holder| holder.pid);
                let mut progress = false;
                for (pid, delivery) in signal::kill(&cgroup, pids, devices)? {
                    progress |= matches!(delivery, Delivery::Sent | Delivery::NotNeeded);
                    match delivery {
                        Delivery::Sent if outcome.killed.iter().all(|holder| holder.pid != pid) => {
                            outcome.killed.extend(found.holders.iter().filter(|holder| holder.pid == pid).cloned());
                        }
                        Delivery::Failed(error) => tracing::warn!("cannot kill process {pid}: {error}"),
                        _ => {}
                    }
                }
                if !progress {
                    return Ok(found);
                }
            }
            std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(100)));
        }
    }
}
