//! Claims on accelerators, as callers ask for them and get them.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::accelerator::{DeviceNode, OciEdits, Request};
use crate::{CgroupPath, Owner, Shortfall, Target};

/// What to claim, and for which cgroup.
///
/// ```
/// # use cgdev::{ClaimRequest, Target};
/// # let job = Target::Pid(1);
/// let request = ClaimRequest::new(&job, ["gpu:2".parse()?]).id("job-17".parse()?).claimant("scheduler".parse()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ClaimRequest {
    pub(crate) target: Target,
    pub(crate) requests: Vec<Request>,
    pub(crate) id: Option<Owner>,
    pub(crate) claimant: Owner,
    pub(crate) create_nodes: bool,
}

impl ClaimRequest {
    /// Asks for all of `requests` or none.
    pub fn new(target: impl Into<Target>, requests: impl IntoIterator<Item = Request>) -> Self {
        let requests = requests.into_iter().collect();
        Self { target: target.into(), requests, id: None, claimant: Owner::default(), create_nodes: false }
    }

    /// Names the claim, so that asking again gives the same devices. Otherwise it gets a random id.
    pub fn id(mut self, id: Owner) -> Self {
        self.id = Some(id);
        self
    }

    /// Records who asks.
    pub fn claimant(mut self, claimant: Owner) -> Self {
        self.claimant = claimant;
        self
    }

    /// Also makes the nodes in the container's `/dev`.
    pub fn create_nodes(mut self) -> Self {
        self.create_nodes = true;
        self
    }

    pub(crate) fn as_stored(&self) -> Vec<String> {
        self.requests.iter().map(ToString::to_string).collect()
    }
}

/// A stored claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Claim {
    /// Its id.
    pub id: String,
    /// The cgroup that holds it.
    pub cgroup: CgroupPath,
    /// Who asked.
    pub claimant: Owner,
    /// What was asked for.
    pub requests: Vec<String>,
    /// The stable names of its devices.
    pub devices: Vec<String>,
    /// How much it has of each counted resource.
    pub amounts: BTreeMap<String, u64>,
}

impl Claim {
    pub(crate) fn of(claim: &cgdev_state::Claim, cgroup: &CgroupPath) -> Self {
        Self {
            id: claim.id.to_string(),
            cgroup: cgroup.clone(),
            claimant: claim.claimant.clone(),
            requests: claim.requests.clone(),
            devices: claim.held.iter().filter(|held| held.amount.is_none()).map(|held| held.name.clone()).collect(),
            amounts: claim.held.iter().filter_map(|held| Some((held.name.clone(), held.amount?))).collect(),
        }
    }
}

/// A claim, and what a workload needs in order to use it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Grant {
    /// The claim.
    #[serde(flatten)]
    pub claim: Claim,
    /// Whether it existed already.
    pub repeated: bool,
    /// Every node that its devices need.
    pub nodes: Vec<DeviceNode>,
    /// The workload's variables, for all of the cgroup's claims together.
    pub environment: BTreeMap<String, String>,
    /// The nodes and variables of all those claims, as additions to a container's `config.json`.
    pub oci: OciEdits,
    /// Why the devices may not be usable. If there is any, the grant comes in [`Error::Unconfirmed`](crate::Error::Unconfirmed).
    pub shortfalls: Vec<Shortfall>,
}
