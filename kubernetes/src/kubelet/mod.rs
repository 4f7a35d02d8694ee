//! What the kubelet has allocated to each pod.
//!
//! Its checkpoint has the pods' uids and their init containers, and no DRA. PodResources has DRA, and only names.

mod checkpoint;
mod pod_resources;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use self::pod_resources::PodResources;
use crate::pod::{Pod, Uid};
use crate::vendors;

/// One device of a pod's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allocated {
    /// The device plugin's resource, or the DRA driver.
    pub source: String,
    pub id: String,
}

#[derive(Default)]
struct Allocation {
    devices: BTreeSet<Allocated>,
    /// Whether PodResources has told of its claims, which never change.
    has_claims: bool,
}

/// The allocations of the pods that exist. One that the kubelet stops telling of lasts until its pod ends.
pub struct Kubelet {
    checkpoint: PathBuf,
    pod_resources: PodResources,
    pods: HashMap<Uid, Allocation>,
}

impl Kubelet {
    pub fn new(root: &Path) -> Result<Self> {
        Ok(Self {
            checkpoint: root.join("device-plugins/kubelet_internal_checkpoint"),
            pod_resources: PodResources::new(&root.join("pod-resources/kubelet.sock"))?,
            pods: HashMap::new(),
        })
    }

    pub fn of(&self, uid: &Uid) -> impl Iterator<Item = &Allocated> {
        self.pods.get(uid).into_iter().flat_map(|it| &it.devices)
    }

    pub fn all(&self) -> impl Iterator<Item = (&Uid, &Allocated)> {
        self.pods.iter().flat_map(|(uid, it)| it.devices.iter().map(move |device| (uid, device)))
    }

    pub fn forget(&mut self, uid: &Uid) {
        self.pods.remove(uid);
    }

    /// Whether the pod has asked for devices that the kubelet has yet to tell of.
    pub fn awaits(&self, uid: &Uid, pod: &Pod) -> bool {
        let has_claims = self.pods.get(uid).is_some_and(|it| it.has_claims);
        let has_devices = || self.of(uid).any(|it| vendors::is_guarded(&it.source));
        if pod.has_claims { !has_claims } else { pod.has_requests && !has_devices() }
    }

    /// Asks about the pods that exist, and adds those whose devices have changed to `concerned`.
    ///
    /// PodResources is called only if one of the `concerned` needs it. After an error, some may have more than is known.
    pub async fn refresh(
        &mut self,
        pods: &HashMap<&Uid, Option<&Pod>>,
        has_containers: impl Fn(&Uid) -> bool,
        concerned: &mut BTreeSet<Uid>,
    ) -> Result<()> {
        let mut written = checkpoint::read(&self.checkpoint);
        let mut in_checkpoint = BTreeSet::new();
        for (uid, device) in written.iter_mut().flat_map(|it| it.drain(..)).filter(|it| pods.contains_key(&it.0)) {
            concerned.extend(self.pods.entry(uid.clone()).or_default().devices.insert(device).then(|| uid.clone()));
            in_checkpoint.insert(uid);
        }
        let awaiting = pods.iter().filter(|(uid, pod)| pod.is_some_and(|pod| self.awaits(uid, pod)));
        let awaiting = BTreeSet::from_iter(awaiting.map(|(&uid, _)| uid));
        if written.is_ok() && !concerned.iter().any(|uid| awaiting.contains(uid)) {
            return Ok(());
        }
        let listed = self.pod_resources.list().await?;
        ensure!(!listed.is_empty() || pods.is_empty(), "the kubelet lists no pod, as it does while it starts");
        for one in &listed {
            let is_named = |namespace: &str, name: &str| (namespace, name) == (&one.namespace, &one.name);
            let mut uids = pods.iter().filter(|(_, pod)| pod.is_some_and(|it| is_named(&it.namespace, &it.name)));
            // A pod that ends may have the name of one that starts.
            let is_alone = || listed.iter().filter(|it| is_named(&it.namespace, &it.name)).count() == 1;
            let Some((&uid, _)) = uids.next().filter(|_| uids.next().is_none() && is_alone()) else { continue };
            // The kubelet may be first to know of a pod's successor, so a pod that runs with its devices gets no more.
            if !awaiting.contains(uid) && has_containers(uid) {
                continue;
            }
            let known = self.pods.entry(uid.clone()).or_default();
            let count = known.devices.len();
            known.has_claims |= one.has_claims();
            known.devices.extend(one.claimed().chain(one.of_plugins().filter(|_| !in_checkpoint.contains(uid))));
            concerned.extend((known.devices.len() > count).then(|| uid.clone()));
        }
        written.map(drop)
    }
}
