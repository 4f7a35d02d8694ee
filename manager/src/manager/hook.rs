//! Confines a container from an OCI `createRuntime` hook, before any of its own code runs.

use std::io::Read;

use super::Manager;
use crate::error::with_causes;
use crate::runtime::state::{HookState, Status};
use crate::{Error, Policy, Result, Target, Text};

impl Manager {
    /// Acts as an OCI hook for the container whose state is in `state`, and gives its cgroup.
    ///
    /// It sets `policy`, and then with `adopt` takes the runtime's filters over. With neither, the policy is the
    /// container's own `config.json`. Annotations are never read.
    pub fn hook(&self, state: impl Read, policy: Option<Policy>, adopt: bool) -> Result<crate::CgroupPath> {
        if adopt && policy.as_ref().is_some_and(|policy| policy.audit) {
            return Err(Error::invalid("a policy that only audits cannot stand in for the runtime's filter"));
        }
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
        if self.hierarchy().own()?.is_some_and(|own| own.path.as_path().starts_with(cgroup.path.as_path())) {
            return Err(Error::invalid(format_args!("container {} has no cgroup of its own", Text(&state.id))));
        }
        let listed = || Policy::from_oci(state.bundle.join("config.json"));
        let policy = policy.map(Ok).or_else(|| (!adopt).then(listed)).transpose()?;
        let outcome = policy.map(|policy| self.set(cgroup.target()?, policy)).transpose()?;
        outcome.iter().flat_map(|outcome| &outcome.warnings).for_each(|warning| tracing::warn!("{warning}"));
        if adopt {
            self.take_over(&cgroup, None).map_err(|error| match outcome {
                Some(_) if !self.dry_run => Error::Incomplete(format!("the policy is in force, but {error}")),
                _ => error,
            })?;
        }
        Ok(cgroup.path)
    }
}
