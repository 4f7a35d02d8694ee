//! Where cgroups are.

use std::path::Path;

use super::Manager;
use crate::cgroup::Located;
use crate::{CgroupPath, Result, Target};

impl Manager {
    /// The cgroup2 mount: the one that [`Config::cgroup_root`](crate::Config::cgroup_root) names, or the one found.
    pub fn cgroup_root(&self) -> &Path {
        self.hierarchy().point()
    }

    /// The path by which results name the target. A target that is a path need not exist.
    pub fn locate(&self, target: impl Into<Target>) -> Result<CgroupPath> {
        Ok(match self.hierarchy().locate(&target.into())? {
            Located::Live(cgroup) => cgroup.path,
            Located::Absent(path) => path,
        })
    }

    /// The path of the cgroup with this id. `None` is proof that it has been removed.
    pub fn locate_id(&self, cgroup_id: u64) -> Result<Option<CgroupPath>> {
        Ok(self.hierarchy().by_id(cgroup_id)?.map(|cgroup| cgroup.path))
    }

    /// The paths of all managed cgroups and persistent policies, in no order and some perhaps twice.
    ///
    /// Unlike [`list`](Self::list), it decodes no rules and asks the kernel nothing.
    pub fn managed_paths(&self) -> Result<Vec<CgroupPath>> {
        let transaction = self.reading()?;
        Ok(transaction.store().keys().iter().filter_map(|key| transaction.store().path(key)).collect())
    }
}
