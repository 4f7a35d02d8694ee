//! Finds the processes that hold a device, which a filter cannot take from them.
//!
//! A scan sees descriptors and mappings, through `/proc`. It is not atomic, and it cannot see a descriptor that is
//! queued in a socket or registered with io_uring, nor memory that a driver exports as another file (dma-buf).

mod inspect;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cgdev_state::{Access, Node, Text};

pub(super) use self::inspect::{Inspection, numbered_entries};
use super::members::Members;

/// How often a scan of a cgroup looks for newcomers. Each round is quicker than the last, unless they keep coming.
const MOST_ROUNDS: usize = 32;

/// Why a scan could not be made at all.
#[derive(Debug, thiserror::Error)]
#[error("cannot list the processes in {}", Text(.path.display()))]
pub struct ScanError {
    /// A cgroup's folder, or `/proc`.
    pub path: PathBuf,
    /// The cause.
    pub source: io::Error,
}

/// One process's hold on one device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    /// The process.
    pub pid: u32,
    /// The name that it gave itself. Show it through [`Text`].
    pub comm: String,
    /// Its cgroup as `/proc/PID/cgroup` prints it, if that could be read. Show it through [`Text`].
    pub cgroup: Option<PathBuf>,
    /// The device.
    pub node: Node,
    /// What it was opened for.
    pub access: Access,
    /// Whether the process has a descriptor of it.
    pub open: bool,
    /// Whether the process has it mapped, which outlasts the descriptor.
    pub mapped: bool,
}

/// A process that may hold more than was seen.
#[derive(Debug)]
pub struct Uninspected {
    /// The process; `None` stands for those that could not even be listed.
    pub pid: Option<u32>,
    /// What stood in the way.
    pub cause: io::Error,
}

/// What a scan found, in order of pid. Nobody holds a device only if both lists are empty.
#[derive(Debug, Default)]
pub struct Scan {
    /// The holds that were seen.
    pub holders: Vec<Holder>,
    /// The processes that could not be seen in full.
    pub uninspected: Vec<Uninspected>,
}

/// Scans every process of our pid namespace for holds on the devices that `wanted` picks.
pub(crate) fn everywhere(wanted: &dyn Fn(Node) -> bool) -> Result<Scan, ScanError> {
    let pids = numbered_entries("/proc").map_err(|source| ScanError { path: "/proc".into(), source })?;
    Ok(scan(pids, wanted))
}

/// Scans the processes with a thread in the cgroup whose folder is `cgroup`, or below it.
///
/// A holder can fork and exit between being listed and being looked at. So a scan that finds none goes on to the
/// threads that have started meanwhile, until there are no more.
pub(crate) fn within(cgroup: &Path, wanted: &dyn Fn(Node) -> bool) -> Result<Scan, ScanError> {
    let failed = |source| ScanError { path: cgroup.to_owned(), source };
    let (mut all, mut seen, mut hidden, mut settled) = (Scan::default(), BTreeSet::new(), false, false);
    for _ in 0..MOST_ROUNDS {
        let mut members = Members::of(cgroup).map_err(failed)?;
        members.threads.retain(|&thread| seen.insert(thread));
        hidden |= members.hidden;
        let Scan { holders, uninspected } = scan(members.processes().map_err(failed)?, wanted);
        all.holders = holders;
        all.uninspected.extend(uninspected);
        settled = members.threads.is_empty() || !all.holders.is_empty();
        if settled {
            break;
        }
    }
    all.uninspected.sort_by_key(|unseen| unseen.pid);
    all.uninspected.dedup_by_key(|unseen| unseen.pid);
    let blind_spots = [
        (hidden, "outside this pid namespace; run cgdev in the host's"),
        (!settled, "as fast as they start; freeze the cgroup and try again"),
    ];
    let causes = blind_spots.into_iter().filter(|(applies, _)| *applies).map(|(_, why)| io::Error::other(why));
    all.uninspected.extend(causes.map(|cause| Uninspected { pid: None, cause }));
    Ok(all)
}

fn scan(pids: impl IntoIterator<Item = u32>, wanted: &dyn Fn(Node) -> bool) -> Scan {
    let mut scan = Scan::default();
    for pid in pids {
        let Inspection { holds, failure } = Inspection::of(pid, wanted);
        scan.uninspected.extend(failure.map(|cause| Uninspected { pid: Some(pid), cause }));
        scan.holders.extend(holds.into_iter().map(|(node, hold)| Holder {
            pid,
            comm: comm(pid),
            cgroup: cgroup(hold.thread),
            node,
            access: hold.access,
            open: hold.open,
            mapped: hold.mapped,
        }));
    }
    scan
}

/// Empty if the process has exited since.
fn comm(pid: u32) -> String {
    let line = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(&line)).into_owned()
}

/// Read as bytes, since a cgroup's name may be anything without a newline.
fn cgroup(thread: u32) -> Option<PathBuf> {
    let lines = fs::read(format!("/proc/{thread}/cgroup")).ok()?;
    let path = lines.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"0::"))?;
    Some(OsStr::from_bytes(path).into())
}
