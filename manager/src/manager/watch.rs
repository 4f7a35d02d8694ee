//! What cgdev's filters refuse, as it happens.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::DirEntryExt;
use std::time::SystemTime;

use cgdev_ebpf::report::{Event, Reader, ReportError, Reporter};
use cgdev_state::RuleSet;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Manager;
use crate::cgroup::Cgroup;
use crate::error::Lift;
use crate::filters::InForce;
use crate::labels::Labels;
use crate::ledger::Transaction;
use crate::{Access, CgroupPath, Error, Filter, Node, Reason, Result, Text, Verdict};

/// The most events that one read takes, so that the store's lock is soon free again.
const BATCH: usize = 256;
/// How many cgroups' paths are remembered, for events that are read after their cgroup has gone.
const REMEMBERED: usize = 4096;

/// A request that one of cgdev's filters refused, or would have refused were it not auditing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Denial {
    /// When it was made.
    #[serde(serialize_with = "rfc3339")]
    pub time: SystemTime,
    /// The process's cgroup, unless that was gone before the event was read.
    pub cgroup: Option<CgroupPath>,
    /// That cgroup's id.
    pub cgroup_id: u64,
    /// The process, as the host numbers it. Kernels before 6.1 do not tell.
    pub pid: Option<u32>,
    /// The name that it gave itself.
    pub comm: Option<String>,
    /// The device.
    pub node: Node,
    /// The path that the host has it at.
    pub name: Option<String>,
    /// All that was asked for, of which some may be allowed. It is empty for `access(F_OK)`.
    pub access: Access,
    /// Whether it was let through.
    pub audited: bool,
    /// The nearest filter that refuses it now. There is none if the policy has changed since.
    pub filter: Option<Filter>,
    /// The rule that does.
    pub reason: Option<Reason>,
}

impl Denial {
    /// A refusal of which no more is known yet, for a program that gets denials by another way than a [`Watch`].
    pub fn new(time: SystemTime, cgroup_id: u64, node: Node, access: Access) -> Self {
        let (cgroup, pid, comm, name, filter, reason) = Default::default();
        Self { time, cgroup, cgroup_id, pid, comm, node, name, access, audited: false, filter, reason }
    }
}

fn rfc3339<S: serde::Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_micros(*time))
}

/// One line: time, verdict, cgroup, process, device and rule.
impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}  {}  ",
            humantime::format_rfc3339_millis(self.time),
            if self.audited { "audit " } else { "denied" }
        )?;
        match &self.cgroup {
            Some(cgroup) => write!(f, "{cgroup}  ")?,
            None => write!(f, "cgroup id {}  ", self.cgroup_id)?,
        }
        self.pid.zip(self.comm.as_ref()).iter().try_for_each(|(pid, comm)| write!(f, "{}[{pid}]  ", Text(comm)))?;
        let access = if self.access.is_empty() { "exists?".to_owned() } else { self.access.to_string() };
        match &self.name {
            Some(name) => write!(f, "{} ({} {access})", Text(name), self.node)?,
            None => write!(f, "{} {access}", self.node)?,
        }
        self.reason.iter().try_for_each(|reason| write!(f, "  by {reason}"))?;
        let elsewhere = self
            .filter
            .as_ref()
            .and_then(|filter| filter.cgroup.as_ref())
            .filter(|&at| Some(at) != self.cgroup.as_ref());
        elsewhere.iter().try_for_each(|at| write!(f, " on {at}"))
    }
}

/// The kernel's counts since denials were first watched. Together they are the number of refusals.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DenialCounts {
    /// Events that were reported, read or not.
    pub reported: u64,
    /// Events lost to a cgroup's limit or to a full buffer.
    pub dropped: u64,
    /// The dropped ones by cgroup id, for the cgroups that were refused most recently.
    pub dropped_by_cgroup: BTreeMap<u64, u64>,
}

/// The one reader of denials. Its descriptor polls as readable while any wait.
pub struct Watch {
    manager: Manager,
    reader: Reader,
    paths: FxHashMap<u64, CgroupPath>,
    pins: BTreeMap<OsString, u64>,
}

impl Manager {
    /// The reporter's pins and their inodes, which tell a pin from one made again under its name.
    fn reporter_pins(&self) -> BTreeMap<OsString, u64> {
        let pins = std::fs::read_dir(self.ledger.pins().maps_folder()).into_iter().flatten().flatten();
        pins.map(|pin| (pin.file_name(), pin.ino()))
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"report"))
            .collect()
    }

    /// Starts to report what this store's filters refuse, and reads the reports.
    ///
    /// There is one reader at a time. Reporting goes on after it is dropped, and the next gets what has waited.
    pub fn watch(&self) -> Result<Watch> {
        if self.dry_run {
            return Err(Error::invalid("watching has no dry run"));
        }
        // The maps that programs call into must exist, and a damaged store must not keep an operator from watching.
        let transaction = self.ledger.begin(crate::ledger::Intent::Mend { for_real: true })?;
        self.ledger.pins().prepare().and_then(|()| self.ledger.pins().loader()).lift()?;
        drop(transaction);
        let reporter = Reporter::install(&self.ledger.pins().maps_folder());
        match reporter.and_then(|reporter| reporter.into_reader(&self.ledger.folder().join("watch"))) {
            Ok(reader) => {
                Ok(Watch { manager: self.clone(), reader, paths: FxHashMap::default(), pins: self.reporter_pins() })
            }
            Err(error @ ReportError::AlreadyBeingRead(_)) => Err(Error::Locked(error.to_string())),
            Err(error) => Err(Error::system(error)),
        }
    }
}

/// This store's filters on one cgroup, nearest first, and the rules behind them.
type Suspects = Vec<(InForce, Option<RuleSet>)>;

impl Watch {
    /// Some of the denials that wait. Call it until it gives none before polling again.
    ///
    /// It does not wait for events, but it takes the store's lock to find their rules.
    pub fn read(&mut self) -> Vec<Denial> {
        let events: Vec<_> = std::iter::from_fn(|| self.reader.next_event()).take(BATCH).collect();
        if events.is_empty() {
            return Vec::new();
        }
        if self.paths.len() > REMEMBERED {
            self.paths.clear();
        }
        // Opened before the lock is waited for, since a short job's cgroup may not last that long.
        let mut cgroups = FxHashMap::default();
        for event in &events {
            cgroups
                .entry(event.cgroup_id)
                .or_insert_with(|| self.manager.hierarchy().by_id(event.cgroup_id).ok().flatten());
        }
        self.paths.extend(cgroups.values().flatten().map(|cgroup| (cgroup.id, cgroup.path.clone())));

        let transaction = self.manager.reading().ok();
        let suspects = |cgroup: &Cgroup| Some((cgroup.id, suspects(transaction.as_ref()?, cgroup).ok()?));
        let suspects: FxHashMap<_, _> = cgroups.values().flatten().filter_map(suspects).collect();
        drop(transaction);

        let (labels, mut names) = (Labels::new(self.manager.config()), FxHashMap::default());
        let describe = |event: Event| {
            let Event { time, cgroup_id, pid, comm, node, access, audited } = event;
            let refuses = |(it, _): &&(InForce, _)| {
                it.read.audit == audited && it.read.table.as_ref().is_ok_and(|table| !table.passes(node, access))
            };
            let culprit = suspects.get(&cgroup_id).and_then(|suspects| suspects.iter().find(refuses));
            let reason = culprit.and_then(|(_, rules)| Some(rules.as_ref()?.explain(node, access)));
            Denial {
                time,
                cgroup: self.paths.get(&cgroup_id).cloned(),
                cgroup_id,
                pid,
                comm: comm.map(|comm| String::from_utf8_lossy(&comm).into_owned()),
                node,
                name: names.entry(node).or_insert_with(|| labels.path(node)).clone(),
                access,
                audited,
                filter: culprit.map(|(it, _)| it.filter.clone()),
                reason: reason.filter(|reason| reason.verdict() == Verdict::Deny),
            }
        };
        events.into_iter().map(describe).collect()
    }

    /// Whether the reporter's pins have been lost or made anew, so that only a new watch will hear anything.
    pub fn is_deaf(&self) -> bool {
        self.manager.reporter_pins() != self.pins
    }

    /// What has been reported and dropped so far.
    pub fn counts(&self) -> Result<DenialCounts> {
        let counts = self.reader.counts().map_err(Error::system)?;
        Ok(DenialCounts {
            reported: counts.submitted,
            dropped: counts.dropped,
            dropped_by_cgroup: counts.dropped_by_cgroup,
        })
    }
}

fn suspects(transaction: &Transaction<'_>, cgroup: &Cgroup) -> Result<Suspects> {
    let ours = transaction.ledger.readings.in_force(cgroup, None)?.into_iter().filter(|filter| filter.read.is_own());
    ours.map(|filter| transaction.rules_behind(&filter).map(|rules| (filter, rules))).collect()
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl AsRawFd for Watch {
    fn as_raw_fd(&self) -> RawFd {
        self.reader.as_raw_fd()
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
