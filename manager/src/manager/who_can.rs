//! The cgroups that may open a device.

use std::os::fd::AsFd;

use cgdev_state::limits::MAX_NAME;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Manager;
use crate::error::Lift;
use crate::{Access, Answer, CgroupPath, Device, Result, Selector, Verdict};

/// A cgroup that the filters do not keep from a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Opener {
    /// The cgroup.
    pub cgroup: CgroupPath,
    /// Which of `r` and `w` pass.
    pub access: Access,
    /// Allowed, or unknown if one of its filters cannot be read.
    pub answer: Answer,
    /// Whether any filter is in force on it.
    pub filtered: bool,
}

impl Manager {
    /// Every cgroup in which the device can be opened, by path. Of a set of devices, any one counts.
    ///
    /// With no access given, any open counts. Each distinct program is read once.
    pub fn who_can(&self, device: &Device) -> Result<Vec<Opener>> {
        let selectors: Vec<_> =
            self.resolver().selectors(device, Verdict::Deny)?.into_iter().map(|part| part.0).collect();
        let requests = match device.access() {
            Some(access) if access != Access::MKNOD => vec![access - Access::MKNOD],
            Some(access) => vec![access],
            None => vec![Access::READ | Access::WRITE, Access::READ, Access::WRITE],
        };
        let (mut openers, mut known) = (Vec::new(), FxHashMap::default());
        self.hierarchy().top().walk(&mut |cgroup| {
            let programs = match cgdev_ebpf::in_force(cgroup.as_fd()).lift() {
                Err(_) if self.hierarchy().find(cgroup.id, &cgroup.path)?.is_none() => return Ok(()),
                programs => programs?,
            };
            let (access, answer) = match known.get(&programs) {
                Some(&judged) => judged,
                None => *known.entry(programs.clone()).or_insert(self.passing(&programs, &selectors, &requests)?),
            };
            if !access.is_empty() {
                // The paths of a tenant's deepest cgroups would together take memory by the square of their number.
                let too_long = cgroup.path.as_path().as_os_str().len() > MAX_NAME;
                let cgroup = if too_long { cgroup.path_by_id() } else { cgroup.path.clone() };
                openers.push(Opener { cgroup, access, answer, filtered: !programs.is_empty() });
            }
            Ok(())
        })?;
        openers.sort_by(|a, b| a.cgroup.cmp(&b.cgroup));
        Ok(openers)
    }

    /// The bits of those `requests` that all the readable programs pass on some selected device.
    fn passing(&self, programs: &[u32], selectors: &[Selector], requests: &[Access]) -> Result<(Access, Answer)> {
        let (mut together, mut answer) = (cgdev_state::Table::uniform(cgdev_state::Requests::ALL), Answer::Allowed);
        for &program in programs {
            let read = self.ledger.readings.of(program)?;
            match read.as_ref().map(|read| (&read.table, read.audit)) {
                Some((_, true)) => {}
                Some((Ok(table), false)) => together = together.intersect(table)?,
                _ => answer = Answer::Unknown,
            }
        }
        let passes = |request: &&Access| {
            selectors.iter().any(|&devices| together.find(devices, |it| it.passes(**request)).is_some())
        };
        Ok((requests.iter().filter(passes).copied().collect(), answer))
    }
}
