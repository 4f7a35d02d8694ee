//! Processes that have a device open already, which no filter stops.

use std::fmt;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Manager;
use crate::change::Revocation;
use crate::runtime::holders::{self, Scan};
use crate::runtime::signal::{self, Delivery, Signal};
use crate::{
    Access, CgroupPath, Device, Error, Node, Outcome, Result, Rule, Selector, Shortfall, Text, Verdict, Warning,
};

/// How long a killed process gets to exit. Freeing a GPU's memory can take seconds.
const DEATH: Duration = Duration::from_secs(30);

/// A process that has a device open or mapped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// The process.
    pub pid: u32,
    /// The name that it gave itself.
    pub comm: String,
    /// Its cgroup, if that could be read.
    pub cgroup: Option<CgroupPath>,
    /// The device.
    pub node: Node,
    /// What it was opened for.
    pub access: Access,
    /// Whether the process has a descriptor of it.
    pub open: bool,
    /// Whether the process has it mapped, which outlasts the descriptor.
    pub mapped: bool,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = if self.open { "open" } else { "mapped" };
        write!(f, "process {} ({}) has {} {} {how}", self.pid, Text(&self.comm), self.node, self.access)
    }
}

/// The answer of [`Manager::holders`]. Nobody holds the device only if both lists are empty.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Holders {
    /// The holds that were seen, by pid.
    pub holders: Vec<Holder>,
    /// The processes that could not be looked into, and why.
    pub uninspected: Vec<String>,
}

impl Holders {
    /// The holds in `scan` that use any of the given bits of the given devices.
    pub(super) fn of(scan: Scan, devices: &[(Selector, Access)]) -> Self {
        // A descriptor opened with neither bit was checked for both, and still takes `ioctl`.
        let used = |access: Access| if access.is_empty() { Access::READ | Access::WRITE } else { access };
        let concerned = |held: &holders::Holder| {
            devices.iter().any(|(devices, bits)| devices.matches(held.node) && bits.intersects(used(held.access)))
        };
        let holders = scan.holders.into_iter().filter(concerned).map(|held| {
            let holders::Holder { pid, comm, cgroup, node, access, open, mapped } = held;
            Holder { pid, comm, cgroup: cgroup.map(CgroupPath::new), node, access, open, mapped }
        });
        let uninspected = scan.uninspected.iter().map(|unseen| match unseen.pid {
            Some(pid) => format!("cannot look into process {pid}: {}", unseen.cause),
            None => format!("cannot look into processes {}", unseen.cause),
        });
        Self { holders: holders.collect(), uninspected: uninspected.collect() }
    }

    pub(super) fn everywhere(devices: &[(Selector, Access)]) -> Result<Self> {
        Ok(Self::of(holders::everywhere(&selects(devices)).map_err(Error::system)?, devices))
    }

    pub(super) fn within(cgroup: &crate::cgroup::Cgroup, devices: &[(Selector, Access)]) -> Result<Self> {
        Ok(Self::of(holders::within(&cgroup.folder(), &selects(devices)).map_err(Error::system)?, devices))
    }
}

fn selects(devices: &[(Selector, Access)]) -> impl Fn(Node) -> bool {
    move |node| devices.iter().any(|(selector, _)| selector.matches(node))
}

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
                return Ok(Holders::of(Scan::default(), &[]));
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
                for (pid, delivery) in
                    signal::send(&cgroup.folder(), pids, &selects(devices), Signal::KILL).map_err(Error::system)?
                {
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
