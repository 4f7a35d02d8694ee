//! Confines a container from an OCI `createRuntime` hook, before any of its own code runs.

use std::io::Read;

use super::Manager;
use crate::cgroup::Located;
use crate::error::with_causes;
use crate::runtime::state::{HookState, Status};
use crate::{Error, Policy, Result, Target, Text};

impl Manager {
    /// Acts as an OCI hook for the container whose state is in `state`, and gives its cgroup.
    ///
    /// It sets `policy`, and then with `adopt` takes the runtime's filters over. With neither, the policy is the
    /// container's own `config.json`. Annotations are never read: whoever starts a container chooses them.
    pub fn hook(&self, state: impl Read, policy: Option<Policy>, adopt: bool) -> Result<crate::CgroupPath> {
        let state = HookState::read(state).map_err(|error| Error::Invalid(with_causes(&error)))?;
        let starting = matches!(state.status, Status::Creating | Status::Created);
        let Some(pid) = state.pid().filter(|_| starting) else {
            let id = Text(&state.id);
            return Err(Error::invalid(format_args!(
                "container {id} is not being created; use cgdev as a createRuntime hook"
            )));
        };
        let cgroup = self.topmost(self.changeable(&Target::Pid(pid))?.live()?)?;
        // Without a cgroup of its own, the container would bring the filter down on its runtime and all beside it.
        if self
            .hierarchy()
            .locate(&Target::Pid(std::process::id()))
            .and_then(Located::live)
            .is_ok_and(|own| own.id == cgroup.id)
        {
            return Err(Error::invalid(format_args!("container {} has no cgroup of its own", Text(&state.id))));
        }
        let own = || Policy::from_oci(state.bundle.join("config.json"));
        if let Some(policy) = policy.map(Ok).or_else(|| (!adopt).then(own)).transpose()? {
            self.set(&cgroup.path, policy)?;
        }
        if adopt {
            self.take_over(&cgroup, None)?;
        }
        Ok(cgroup.path)
    }
}
