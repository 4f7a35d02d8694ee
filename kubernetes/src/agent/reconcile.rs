//! Makes the node as it should be: first the pods' admissions and grants, and then the guard.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::Agent;
use super::known::Concerned;
use super::pass::Pass;
use super::settings::Mode;
use super::stored::Stored;
use crate::cluster::MODE_LABEL;
use crate::events::Reason;
use crate::pod::{Pod, Uid};
use crate::vendors;

/// How far a round has come.
#[derive(Default)]
pub(super) struct Reconciled {
    /// Why the node is not yet as its mode says, unless it is.
    pub(super) lacking: Option<String>,
    /// The pods that could not be admitted, and why.
    pub(super) failures: BTreeMap<Uid, String>,
    /// Whether the kubelet has told what the pods have. If not, a pod may lack an admission and have no failure.
    pub(super) has_allocations: bool,
}

impl Agent {
    /// The mode, once the node is known. A label that cannot be read keeps the guard as it is.
    pub(super) fn mode(&self, stored: Option<&Stored>) -> Option<Mode> {
        match self.known.label() {
            _ if self.settings.uninstall => Some(Mode::Off),
            None => None,
            Some(None) => Some(self.settings.mode),
            Some(Some(label)) => Mode::from_str(label, true).ok().or_else(|| {
                let message = format!("the label {MODE_LABEL} is `{label}`; write audit, enforce or off");
                self.events.of_node().warn(Reason::INVALID_MODE, label, message);
                Some(stored.and_then(|it| self.mode_in_force(it)).unwrap_or(self.settings.mode))
            }),
        }
    }

    fn mode_in_force(&self, stored: &Stored) -> Option<Mode> {
        let guard = self.tree.tops.iter().find_map(|top| stored.guard(top))?;
        Some(if guard.audit { Mode::Audit } else { Mode::Enforce })
    }

    /// After an error the daemon has to be asked again what it has.
    pub(super) async fn reconcile(&mut self, mut concerned: Concerned) -> Result<Reconciled> {
        concerned.all |= self.stored.is_none();
        concerned.pods.append(&mut self.failed_pods);
        let has_lost_pods = self.scan(&mut concerned)?;
        let named = |uid| self.known.pod(uid).filter(|_| !self.known.has_successor(uid));
        let pods = HashMap::from_iter(self.tree.pods.keys().map(|uid| (uid, named(uid))));
        let count = self.kubelet.all().count();
        let has_containers = |uid: &Uid| self.known.containers(uid).next().is_some();
        let allocations = self.kubelet.refresh(&pods, has_containers, &mut concerned.pods).await;
        let (has_asked_of_all, has_more) = (concerned.all, self.kubelet.all().count() > count);
        if let Some(stored) = self.stored.as_mut().filter(|_| has_lost_pods || has_more) {
            // Any grant may reach the accelerator, by a node or a link that is newer than the last look.
            concerned.pods.extend(stored.all().filter(|(_, it)| !it.grants.is_empty()).map(|(uid, _)| uid.clone()));
            if has_more {
                stored.forget_reached();
            }
        }
        // A device may be newer than the list, as when a GPU has just been cut into slices.
        let is_old = |it: &Stored| has_more && self.unmapped(it) > self.metrics.unmapped_devices.get();
        let is_old = self.stored.as_ref().is_some_and(is_old);
        let mut stored = match self.stored.take().filter(|_| !is_old) {
            Some(stored) => stored,
            None => {
                concerned.all = true;
                Stored::read(&mut self.manager, &self.tree).await.context("cannot ask the daemon")?
            }
        };
        if concerned.all {
            concerned.pods.extend(self.tree.pods.keys().cloned());
        }
        let told = self.mode(Some(&stored));
        let mut reconciled = Reconciled { has_allocations: allocations.is_ok(), ..Reconciled::default() };
        // Without the API server the guard stays as it is, and goes on admitting pods.
        if let Some(mode) = told.or_else(|| self.mode_in_force(&stored)) {
            // The guard goes before the admissions, or running pods would be refused in between.
            if mode == Mode::Off {
                self.remove_guards(&mut stored).await.context("cannot remove the guard")?;
            }
            reconciled.failures = self.reconcile_pods(&mut stored, mode, &concerned.pods, allocations.is_ok()).await?;
            self.failed_pods.extend(reconciled.failures.keys().cloned());
            let is_complete = allocations.is_ok() && self.known.has_pods() && reconciled.failures.is_empty();
            for top in self.tree.tops.clone().into_iter().filter(|_| mode != Mode::Off) {
                match self.keep_guard(&mut stored, &top, mode, has_asked_of_all && is_complete).await {
                    Ok(true) => {}
                    Ok(false) => {
                        reconciled.lacking = Some("the guard only audits until every running pod is admitted".into());
                    }
                    // The old guard stays, and has admitted the pods of this round.
                    Err(failed) if failed.is_refusal() => {
                        reconciled.lacking = Some(format!("cannot set the guard: {failed}"));
                    }
                    Err(failed) => return Err(failed).context("cannot set the guard"),
                }
            }
            self.publish(&stored, mode);
        }
        self.stored = Some(stored);
        let cause = match allocations {
            _ if told.is_none() => Some("the API server has not told of this node".to_owned()),
            _ if let Some((uid, why)) = reconciled.failures.first_key_value() => Some(format!("pod {uid}: {why}")),
            _ if self.tree.tops.is_empty() => Some("no cgroup of the pods was found; see --pods-cgroup".to_owned()),
            _ if told == Some(Mode::Off) => None,
            _ if !self.known.has_pods() || self.known.grants.is_none() => {
                Some("the API server has not listed the pods and the DeviceGrants".to_owned())
            }
            allocations => allocations.err().map(|error| format!("{error:#}")),
        };
        reconciled.lacking = [reconciled.lacking, cause].into_iter().flatten().reduce(|a, b| format!("{a}: {b}"));
        Ok(reconciled)
    }

    /// Finds the pods that have come, and forgets those that have gone. It tells whether any has gone.
    fn scan(&mut self, concerned: &mut Concerned) -> Result<bool> {
        let old = std::mem::replace(&mut self.tree, self.hierarchy.scan().context("cannot list the pods' cgroups")?);
        let (tree, hierarchy) = (&self.tree, &self.hierarchy);
        concerned.all |= old.tops != tree.tops;
        let new = tree.pods.iter().filter(|&(uid, cgroup)| concerned.all || old.pods.get(uid) != Some(cgroup));
        concerned.pods.extend(new.map(|(uid, _)| uid.clone()));
        let gone = Vec::from_iter(old.pods.iter().filter(|&(uid, it)| tree.pods.get(uid) != Some(it)).map(|it| it.0));
        for &uid in &gone {
            self.kubelet.forget(uid);
            self.stored.iter_mut().for_each(|stored| stored.forget(uid));
        }
        self.known.retain(|uid, ids| {
            let Some(pod) = tree.pods.get(uid) else { return false };
            if concerned.all
                && let Ok(containers) = hierarchy.containers(pod)
            {
                ids.retain(|id| containers.iter().any(|it| it.0 == *id));
            }
            true
        });
        Ok(!gone.is_empty())
    }

    async fn reconcile_pods(
        &mut self,
        stored: &mut Stored,
        mode: Mode,
        uids: &BTreeSet<Uid>,
        has_allocations: bool,
    ) -> Result<BTreeMap<Uid, String>> {
        let was_enforcing = self.mode_in_force(stored) == Some(Mode::Enforce) && mode == Mode::Enforce;
        let Self { manager, failed_grants, known, kubelet, hierarchy, events, tree, admitted, settings, .. } = self;
        let Some(top) = tree.tops.first() else { return Ok(BTreeMap::new()) };
        let steps = Vec::new();
        let mut pass =
            Pass { manager, stored, failed_grants, known, kubelet, hierarchy, events, top, has_allocations, steps };
        for (uid, cgroup) in uids.iter().filter_map(|uid| tree.pods.get_key_value(uid)) {
            if mode == Mode::Off {
                pass.plan_removal(uid, cgroup)?;
                continue;
            }
            let count = pass.steps.len();
            pass.plan_admission(uid, cgroup);
            admitted.extend((was_enforcing && pass.steps.len() > count).then(|| uid.clone()));
            pass.plan_grants(uid, cgroup).await?;
        }
        let failures = pass.make().await.context("the daemon has not taken a change")?;
        // After a restart, the first round may come before the list of pods.
        for uid in admitted.extract_if(.., |uid| known.has_pods() || known.pod(uid).is_some()) {
            let has_run = |pod: &Pod| !pod.containers.is_empty() && !settings.exempt.contains(pod);
            if known.pod(&uid).is_some_and(has_run) && !failures.contains_key(&uid) {
                let message = "the pod started before cgdev could admit it, so it may have been refused its own devices until now";
                pass.warn(&uid, Reason::ADMITTED_LATE, "", message);
            }
        }
        Ok(failures)
    }

    fn unmapped(&self, stored: &Stored) -> i64 {
        let guarded = self.kubelet.all().filter(|(_, it)| vendors::is_guarded(&it.source));
        guarded.filter(|(_, it)| stored.inventory.map(it).is_none()).count() as i64
    }

    fn publish(&self, stored: &Stored, mode: Mode) {
        for &each in Mode::value_variants() {
            self.metrics.mode.get_or_create(&[("mode", each.word())]).set((each == mode).into());
        }
        self.metrics.unmapped_devices.set(self.unmapped(stored));
        self.metrics.admitted_pods.set(stored.all().filter(|(_, it)| !it.admitted.is_empty()).count() as i64);
        self.metrics.granted_containers.set(stored.all().filter(|(_, it)| !it.grants.is_empty()).count() as i64);
    }
}
