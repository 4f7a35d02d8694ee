//! The threads in a cgroup and its descendants.
//!
//! Threads count, not processes: a leader that has exited stays behind in its old cgroup while the others move on.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;

use rustix::fs::{Dir, FileType, Mode, OFlags, openat};
use rustix::io::Errno;

/// A snapshot of a cgroup subtree's threads.
#[derive(Default)]
pub(super) struct Members {
    pub(super) threads: BTreeSet<u32>,
    /// Whether it also has threads that our pid namespace has no number for.
    pub(super) hidden: bool,
}

impl Members {
    /// Reads the subtree of the cgroup whose folder is `cgroup`.
    ///
    /// The walk goes by descriptor, as a tenant can nest cgroups deeper than a path can reach.
    pub(super) fn of(cgroup: &Path) -> io::Result<Self> {
        let mut members = Self::default();
        let mut pending = Vec::new();
        members.add(File::open(cgroup)?.into(), &mut pending)?;
        while let Some((parent, name)) = pending.pop() {
            let folder = openat(&parent, &name, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
            match folder.map_err(io::Error::from).and_then(|folder| members.add(folder, &mut pending)) {
                Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NODEV)) => {}
                added => added?,
            }
        }
        Ok(members)
    }

    fn add(&mut self, folder: OwnedFd, pending: &mut Vec<(Rc<OwnedFd>, CString)>) -> io::Result<()> {
        let threads = File::from(openat(&folder, "cgroup.threads", OFlags::CLOEXEC, Mode::empty())?);
        for line in BufReader::new(threads).lines() {
            match line?.parse().map_err(io::Error::other)? {
                0 => self.hidden = true,
                thread => _ = self.threads.insert(thread),
            }
        }
        let folder = Rc::new(folder);
        for entry in Dir::read_from(&folder)? {
            let entry = entry?;
            if entry.file_type() == FileType::Directory && ![c".", c".."].contains(&entry.file_name()) {
                pending.push((Rc::clone(&folder), entry.file_name().to_owned()));
            }
        }
        Ok(())
    }

    /// The processes that these threads belong to, less those that have exited since.
    pub(super) fn processes(&self) -> io::Result<BTreeSet<u32>> {
        let mut processes = BTreeSet::new();
        for thread in &self.threads {
            let status = match fs::read(format!("/proc/{thread}/status")) {
                Err(error) if has_exited(&error) => continue,
                status => status?,
            };
            // `procfs` refuses the whole file if the thread gives itself a name that is not UTF-8.
            let status = String::from_utf8_lossy(&status);
            let pid = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse::<u32>().ok());
            processes.insert(pid.ok_or_else(|| io::Error::other(format!("/proc/{thread}/status has no Tgid")))?);
        }
        // A thread that is being reaped belongs to no process.
        processes.remove(&0);
        Ok(processes)
    }
}

/// Whether an error from `/proc/PID` means only that what was asked about is no longer there.
pub(super) fn has_exited(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::SRCH))
}
