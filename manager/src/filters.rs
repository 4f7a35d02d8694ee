//! The filters in force on a cgroup, read back from the kernel, whoever attached them.

use std::fmt;
use std::os::fd::AsFd;
use std::sync::Arc;

use cgdev_ebpf::{AttachMode, attached, in_force};
use serde::Serialize;

use crate::cgroup::Cgroup;
use crate::error::Lift;
use crate::readings::{Read, Readings};
use crate::runtime::unit::is_named_crun_child;
use crate::{CgroupPath, Result, Text};

impl Readings {
    /// The filters that run for the cgroup's processes, nearest first, less the link on it that holds `except`.
    pub(crate) fn in_force(&self, cgroup: &Cgroup, except: Option<u32>) -> Result<Vec<InForce>> {
        // Another tool may swap its filter between two of these calls. The second look then sees the new one.
        for _ in 0..8 {
            if let Some((inner, filters)) = self.on_crun_child(cgroup)?.zip(self.look(cgroup, except)?) {
                return Ok(inner.into_iter().chain(filters).collect());
            }
        }
        Err(crate::Error::cannot(format_args!("read the filters on {}", cgroup.path))(nix::Error::EAGAIN))
    }

    /// crun keeps a scope's processes, and its filter, in the child `container`. A question about the scope means them.
    fn on_crun_child(&self, cgroup: &Cgroup) -> Result<Option<Vec<InForce>>> {
        let Some(child) = cgroup.crun_child()? else { return Ok(Some(Vec::new())) };
        let place = |program| {
            Ok(self.of(program)?.map(|read| InForce::new(program, Some((child.id, child.path.clone())), read)))
        };
        attached(child.as_fd()).lift()?.1.into_iter().map(place).collect()
    }

    fn look(&self, cgroup: &Cgroup, except: Option<u32>) -> Result<Option<Vec<InForce>>> {
        let mut running = in_force(cgroup.as_fd()).lift()?;
        let mut take =
            |program: u32| running.iter().position(|&id| id == program).map(|at| running.remove(at)).is_some();
        except.map(&mut take);
        let mut placed = Vec::new();
        let (mut ancestor, mut overridden): (Option<Cgroup>, _) = (None, false);
        while !running.is_empty() {
            let at = ancestor.as_ref().unwrap_or(cgroup);
            let (mode, programs) = attached(at.as_fd()).lift()?;
            let others = programs.iter().filter(|&&program| at.id != cgroup.id || Some(program) != except);
            for &program in others.filter(|_| !overridden || mode == AttachMode::Multi) {
                let Some(position) = running.iter().position(|&id| id == program) else { return Ok(None) };
                placed.push((running.remove(position), Some((at.id, at.path.clone()))));
            }
            overridden |= !programs.is_empty();
            let Some(parent) = at.parent()? else { break };
            ancestor = Some(parent);
        }
        let mut filters = Vec::new();
        for (program, place) in placed.into_iter().chain(running.into_iter().map(|program| (program, None))) {
            let Some(read) = self.of(program)? else { return Ok(None) };
            filters.push(InForce::new(program, place, read));
        }
        Ok(Some(filters))
    }
}

/// A filter, where it is attached, and what it does.
#[derive(Clone, Debug)]
pub(crate) struct InForce {
    pub(crate) filter: Filter,
    /// The id of the cgroup that it is attached to, if that can be seen from here.
    pub(crate) cgroup_id: Option<u64>,
    pub(crate) read: Arc<Read>,
}

impl InForce {
    pub(crate) fn new(program: u32, place: Option<(u64, CgroupPath)>, read: Arc<Read>) -> Self {
        let (cgroup_id, cgroup) = place.unzip();
        let in_crun_child = cgroup.as_ref().is_some_and(is_named_crun_child);
        let tool = match read.name.as_str() {
            _ if read.is_own() => Tool::Cgdev,
            name if name.starts_with("sd_") => Tool::Systemd,
            name if name.starts_with("Slurm") => Tool::Slurm,
            name if name.starts_with("crun") || (name.is_empty() && in_crun_child) => Tool::Crun,
            name if name.starts_with("runc") => Tool::Runc,
            "" => Tool::Runtime,
            _ => Tool::Other,
        };
        Self { filter: Filter { program_id: program, name: read.name.clone(), tool, cgroup }, cgroup_id, read }
    }
}

/// Who probably attached a filter, going by its name and place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Tool {
    /// cgdev, with this store or another.
    Cgdev,
    /// systemd.
    Systemd,
    /// Slurm.
    Slurm,
    /// runc.
    Runc,
    /// crun.
    Crun,
    /// runc, crun or an old systemd, which leave their programs unnamed.
    Runtime,
    /// Something else.
    Other,
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cgdev => "cgdev",
            Self::Systemd => "systemd",
            Self::Slurm => "Slurm",
            Self::Runc => "runc",
            Self::Crun => "crun",
            Self::Runtime => "probably runc or crun",
            Self::Other => "another tool",
        })
    }
}

/// One attached program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Filter {
    /// The program's id; 0 for one that a dry run would load.
    pub program_id: u32,
    /// The program's name, which may be empty.
    pub name: String,
    /// Who probably attached it.
    pub tool: Tool,
    /// Where it is attached, unless that is above this cgroup namespace.
    pub cgroup: Option<CgroupPath>,
}

impl Filter {
    /// A filter whose place is not known yet, for a [`Denial::new`](crate::Denial::new).
    pub fn new(program_id: u32, name: impl Into<String>, tool: Tool) -> Self {
        Self { program_id, name: name.into(), tool, cgroup: None }
    }
}

/// `program 14 (sd_devices, systemd) on /system.slice/x.scope`
impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { program_id, name, tool, cgroup } = self;
        match tool {
            Tool::Cgdev => f.write_str("cgdev's filter")?,
            _ if name.is_empty() => write!(f, "program {program_id} ({tool})")?,
            _ => write!(f, "program {program_id} ({}, {tool})", Text(name))?,
        }
        match cgroup {
            Some(cgroup) => write!(f, " on {cgroup}"),
            None => f.write_str(" above this cgroup namespace"),
        }
    }
}
