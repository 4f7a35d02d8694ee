//! What the API server and the runtime have told, and which pods that concerns.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use crate::cluster::{News, Update};
use crate::grant::Grant;
use crate::pod::{Pod, Uid};

/// Each part from the API server is `None` until it has been listed, and then stays as it was last told.
#[derive(Default)]
pub(super) struct Known {
    label: Option<HashMap<String, Option<String>>>,
    pods: Option<HashMap<Uid, Pod>>,
    pub(super) grants: Option<HashMap<String, Grant>>,
    /// The runtime is first to know a container, and alone to know a static pod that has no mirror.
    from_runtime: HashMap<Uid, Pod>,
}

/// The pods that have to be looked at again.
#[derive(Debug, Default)]
pub(super) struct Concerned {
    pub(super) all: bool,
    pub(super) pods: BTreeSet<Uid>,
}

impl Known {
    pub(super) fn note(&mut self, news: News, concerned: &mut Concerned) {
        match news {
            News::Node(update) => concerned.all |= apply(&mut self.label, update),
            News::Pods(update) => {
                let uid = if let Update::One(uid, _) = &update { Some(uid.clone()) } else { None };
                match &uid {
                    Some(uid) => self.keep_requests(uid),
                    None => {
                        Vec::from_iter(self.from_runtime.keys().cloned()).iter().for_each(|it| self.keep_requests(it))
                    }
                }
                if apply(&mut self.pods, update) {
                    concerned.all |= uid.is_none();
                    concerned.pods.extend(uid);
                }
            }
            News::Grants(update) => concerned.all |= apply(&mut self.grants, update),
        }
    }

    /// Only the API server knows what a pod has asked for, and a pod that it deletes may run on.
    fn keep_requests(&mut self, uid: &Uid) {
        let requests = self.pod(uid).map(|pod| (pod.has_claims, pod.has_requests));
        if let Some((seen, requests)) = self.from_runtime.get_mut(uid).zip(requests) {
            (seen.has_claims, seen.has_requests) = requests;
        }
    }

    pub(super) fn note_from_runtime(&mut self, uid: Uid, mut pod: Pod) {
        if let Some(earlier) = self.from_runtime.remove(&uid) {
            pod.containers.extend(earlier.containers);
            (pod.has_claims, pod.has_requests) = (earlier.has_claims, earlier.has_requests);
        }
        self.from_runtime.insert(uid, pod);
    }

    /// Forgets what the runtime has told of pods and containers that are not kept.
    pub(super) fn retain(&mut self, mut keep: impl FnMut(&Uid, &mut BTreeSet<String>) -> bool) {
        self.from_runtime.retain(|uid, pod| keep(uid, &mut pod.containers));
    }

    /// The node's label, if the node is known.
    pub(super) fn label(&self) -> Option<Option<&str>> {
        self.label.as_ref()?.values().next().map(Option::as_deref)
    }

    pub(super) fn has_pods(&self) -> bool {
        self.pods.is_some()
    }

    /// The API server has the newer labels. It is not believed about another namespace's pod.
    pub(super) fn pod(&self, uid: &Uid) -> Option<&Pod> {
        let (listed, seen) = (self.pods.as_ref().and_then(|pods| pods.get(uid)), self.from_runtime.get(uid));
        listed.filter(|listed| seen.is_none_or(|seen| seen.namespace == listed.namespace)).or(seen)
    }

    /// Whether the pod has been deleted, and the API server has another of its name.
    pub(super) fn has_successor(&self, uid: &Uid) -> bool {
        let (Some(listed), Some(old)) = (&self.pods, self.from_runtime.get(uid)) else { return false };
        !listed.contains_key(uid) && listed.values().any(|new| new.namespace == old.namespace && new.name == old.name)
    }

    /// The ids of the pod's containers, which its sandbox is not among.
    pub(super) fn containers(&self, uid: &Uid) -> impl Iterator<Item = &String> {
        self.pod(uid).into_iter().chain(self.from_runtime.get(uid)).flat_map(|pod| &pod.containers)
    }
}

/// Tells whether anything has changed.
fn apply<K: Eq + Hash, V: PartialEq>(known: &mut Option<HashMap<K, V>>, update: Update<K, V>) -> bool {
    match (known, update) {
        (known, Update::All(all)) => {
            let is_new = known.as_ref() != Some(&all);
            *known = Some(all);
            is_new
        }
        (Some(known), Update::One(key, value)) if known.get(&key) != value.as_ref() => {
            match value {
                Some(value) => known.insert(key, value),
                None => known.remove(&key),
            };
            true
        }
        _ => false,
    }
}
