//! The public [`Manager`]. Each of its methods is one call into a layer.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cgdev_state::{CgroupPath, Device, Key, Owner, Policy, Verdict};

use crate::accelerator::{AcceleratorName, Progress};
use crate::change::{self, Change};
use crate::claim::{self, ClaimRequest, Condition, Drain, GuardRequest};
use crate::config::Config;
use crate::error::{Adoption, Claim, Grant, Guard, GuardOutcome, Outcome, Result};
use crate::hook::{self, HookOptions};
use crate::host::caller;
use crate::inspect::Partial;
use crate::inspect::{
    self, Check, DeviceStats, Devices, HistoryEntry, HistoryFilter, Opener, OtherFilter, Readable, State, Watch,
};
use crate::policy::{self, Enclosure};
use crate::recover::{self, Report, Scope};
use crate::resolve::{Resolver, Target};
use crate::runtime::holders::Holders;
use crate::server::{self, Overview, Sampler, Server, Usage};
use crate::store::{DaemonLock, Store, Writer};

/// Holds each cgroup's device rules, checkpoints them and has the kernel enforce them.
///
/// Calls block, and none starts a thread, so a runtime may use it before it forks. Clones share everything. Any number
/// of managers, in any number of processes, may use one store. Dropping one detaches nothing.
///
/// When a change returns `Ok` it is durable and in force.
#[derive(Clone, Debug)]
pub struct Manager {
    writer: Writer,
}

impl Manager {
    /// Checks for privilege and finds the cgroup2 mount. The store is created by the first change.
    pub fn open(config: Config) -> Result<Self> {
        Ok(Self {
            writer: Writer {
                store: Arc::new(Store::open(&config)?),
                config: Arc::new(config),
                dry_run: false,
                caller: None,
            },
        })
    }

    /// A manager whose calls report what they would do, and change nothing.
    #[must_use]
    pub fn dry_run(&self) -> Self {
        Self { writer: Writer { dry_run: true, ..self.writer.clone() } }
    }

    /// A manager whose changes the history puts down to another process, such as a server's client.
    ///
    /// Take `uid` and `pid` from the socket. The login uid and the program are read from `/proc` now.
    #[must_use]
    pub fn on_behalf_of(&self, uid: Option<u32>, pid: Option<u32>) -> Self {
        Self { writer: Writer { caller: Some(Arc::new(caller::peer(uid, pid))), ..self.writer.clone() } }
    }

    /// What it was opened with.
    pub fn config(&self) -> &Config {
        &self.writer.config
    }

    /// Replaces the cgroup's base, clears the edits of the default owner, and keeps all others.
    pub fn set(&self, target: impl Into<Target>, policy: Policy) -> Result<Outcome> {
        self.apply(Change::set(target, policy))
    }

    /// Allows the devices, all or none, as the default owner.
    ///
    /// If anything else still blocks one, the edits are stored all the same and the error is [`Error::Unmet`](crate::Error::Unmet).
    pub fn allow(&self, target: impl Into<Target>, devices: impl IntoIterator<Item = Device>) -> Result<Outcome> {
        self.apply(Change::allow(target, devices))
    }

    /// Denies the devices, all or none, as the default owner. What is open already stays usable: see [`Change::kill`].
    pub fn deny(&self, target: impl Into<Target>, devices: impl IntoIterator<Item = Device>) -> Result<Outcome> {
        self.apply(Change::deny(target, devices))
    }

    /// Drops the cgroup's policy and its filter. An adopted cgroup goes back to what was adopted, with no fence.
    pub fn remove(&self, target: impl Into<Target>) -> Result<Outcome> {
        self.apply(Change::remove(target))
    }

    /// Makes one change.
    pub fn apply(&self, change: Change) -> Result<Outcome> {
        Ok(self.batch([change])?.remove(0))
    }

    /// Makes all the changes, in order, or none. It gives an outcome for each.
    ///
    /// They are one record and one sync. Access is taken away in every cgroup before any is given, so a device can move
    /// from one to another and never be open to both. That holds for [claims](Change::claim) and
    /// [releases](Change::release) too, of which a batch takes 1,024.
    pub fn batch(&self, changes: impl IntoIterator<Item = Change>) -> Result<Vec<Outcome>> {
        change::batch(&self.writer, changes.into_iter().collect())
    }

    /// Replaces other tools' filters on a cgroup with a base that allows what they and any base it has all allow.
    ///
    /// A filter that cannot be read is an error, unless `stand_in` says what it allows. An adoption that was interrupted
    /// is finished by calling this again, or by [`recover`](Self::recover).
    pub fn adopt(&self, target: impl Into<Target>, stand_in: Option<&Policy>) -> Result<Adoption> {
        let cgroup = self.resolver().changeable(&target.into())?.live()?;
        policy::adopt(&self.writer, &self.store().hierarchy.topmost(cgroup)?, stand_in)
    }

    /// Acts as an OCI hook for the container whose state is in `state`, and gives its cgroup.
    ///
    /// It sets `policy`, and then with `adopt` takes the runtime's filters over. With neither, the policy is the
    /// container's own `config.json`. Annotations are never read.
    ///
    /// The base never goes beyond what was adopted, so default allow starts from what the runtime allows. A persistent
    /// policy keeps its edits, and gets their nodes.
    pub fn hook(&self, state: impl io::Read, policy: Option<Policy>, adopt: bool) -> Result<CgroupPath> {
        self.hook_with(state, HookOptions { policy, adopt, ..HookOptions::default() })
    }

    /// Like [`hook`](Self::hook), and it can also claim the accelerators that the container was given.
    pub fn hook_with(&self, state: impl io::Read, options: HookOptions) -> Result<CgroupPath> {
        hook::hook(&self.writer, state, options)
    }

    /// Makes a child of the caller's cgroup and sets `policy` on it.
    pub fn enclose(&self, policy: Policy) -> Result<Enclosure> {
        Enclosure::new(&self.writer, policy)
    }

    /// Gives the cgroup all the accelerators asked for, or none.
    ///
    /// From then on its base grants no accelerator: it has what it claims. Devices that are unhealthy, quarantined,
    /// still open in a former claimant, or blocked by another filter are passed over by counts and refused by name.
    pub fn claim(&self, request: ClaimRequest) -> Result<Grant> {
        claim::claim(&self.writer, request)
    }

    /// Puts a guard on a cgroup, in place of any that it has. Below it, accelerators open only for those given them.
    ///
    /// A guard is kept by path, and survives a reboot. The first one moves the store to format version 2.
    pub fn set_guard(&self, request: GuardRequest) -> Result<GuardOutcome> {
        claim::set_guard(&self.writer, request)
    }

    /// Removes a cgroup's guard and gives it, if it has one.
    pub fn remove_guard(&self, target: impl Into<Target>) -> Result<Option<Guard>> {
        claim::remove_guard(&self.writer, &target.into())
    }

    /// The guards, by path.
    pub fn guards(&self) -> Result<Vec<Guard>> {
        inspect::guards(self.store())
    }

    /// Ends a claim. Its cgroup stays fenced, and a device that it still has open is not handed out until it lets go.
    ///
    /// A unique prefix of the id will do, unless it looks like a whole id itself: `job-1` never ends `job-17`.
    pub fn release(&self, id: &str) -> Result<Claim> {
        claim::release(&self.writer, id)
    }

    /// Ends every claim of `claimant` but those whose ids are in `keep`, as an agent does after a restart.
    ///
    /// `keep` takes prefixes as [`release`](Self::release) does. An ambiguous one is an error, and ends nothing.
    pub fn release_all(&self, claimant: &Owner, keep: &[&str]) -> Result<Vec<Claim>> {
        claim::release_all(&self.writer, claimant, keep)
    }

    /// Ends a reservation or a job's claim of this user, and no other's. With no id it ends the user's only reservation.
    pub fn release_own(&self, uid: u32, id: Option<&str>) -> Result<Claim> {
        claim::release_own(&self.writer, uid, id)
    }

    /// Serves the requests of users who are not root, in order and within their limits. A host has one, in its daemon.
    pub fn server(&self) -> Server {
        Server::new(self.writer.clone())
    }

    /// Samples how busy the claimed accelerators are, for [`usage`](Self::usage) and for ending idle reservations.
    pub fn sampler(&self) -> Sampler {
        Sampler::new(self.writer.clone())
    }

    /// Who has and uses each accelerator, and who waits. It changes nothing, and reads what it can of a damaged store.
    #[doc(alias = "status")]
    pub fn overview(&self) -> Result<Partial<Overview>> {
        server::overview(&self.writer)
    }

    /// Each user's accelerator hours since a time, or in the whole history. Those who held most come first.
    pub fn usage(&self, since: Option<SystemTime>) -> Result<Partial<Vec<Usage>>> {
        server::usage(self.store(), since)
    }

    /// Checks the named accelerators, or all and any that have vanished, and quarantines those with a fatal fault.
    pub fn health(&self, names: &[AcceleratorName]) -> Result<Vec<Condition>> {
        let resolver = self.resolver();
        let inventory = resolver.inventory_to_ask()?;
        inspect::warn_if_guarded(self.store(), inventory);
        claim::health(&self.writer, inventory, names)
    }

    /// Keeps the named accelerators from being claimed until [`lift_quarantine`](Self::lift_quarantine). Claims stay.
    pub fn quarantine(&self, name: &AcceleratorName, reason: &str) -> Result<Vec<Condition>> {
        claim::quarantine(&self.writer, name, reason)
    }

    /// Lets the named accelerators and their slices be claimed again. The faults that they show now no longer count.
    ///
    /// A slice of a quarantined card stays quarantined, as its [`Condition`] says.
    pub fn lift_quarantine(&self, name: &AcceleratorName) -> Result<Vec<Condition>> {
        claim::lift_quarantine(&self.writer, name)
    }

    /// Quarantines accelerators, given by name or by a node, and waits up to `wait` until no claim and no process has them.
    ///
    /// With `kill` it then ends those claims, each whole, and kills those processes. [`Drain::drained`] tells whether
    /// any is left. It needs the host's pid namespace.
    pub fn drain(&self, device: &Device, wait: Duration, kill: bool) -> Result<Drain> {
        claim::drain(&self.writer, device, wait, kill)
    }

    /// Writes `image` to one accelerator through the kernel's upload interface, and gives its stable name.
    ///
    /// It is refused while anything on the same card is claimed or open, and from a pid namespace, which hides who
    /// has it open. One update runs at a time.
    pub fn update_firmware(
        &self,
        name: &AcceleratorName,
        image: &[u8],
        progress: &mut dyn FnMut(&Progress),
    ) -> Result<AcceleratorName> {
        claim::update_firmware(&self.writer, name, image, progress)
    }

    /// Finishes half-made changes, attaches lost filters, looks names up again, applies persistent policies whose
    /// cgroups have appeared, and prunes what is gone. It is one batch, but one bad cgroup stops no other.
    ///
    /// With a damaged store it changes no filter that is attached, and attaches only what it can read and is missing.
    pub fn recover(&self) -> Result<Report> {
        recover::recover(&self.writer, Scope::All)
    }

    /// Reports what [`recover`](Self::recover) would do, and changes nothing.
    pub fn verify(&self) -> Result<Report> {
        self.dry_run().recover()
    }

    /// The part of recovery that drops the entries of removed cgroups, with their pins and claims.
    pub fn prune(&self) -> Result<Report> {
        recover::recover(&self.writer, Scope::Gone)
    }

    /// The part of pruning that removes each empty [`Enclosure`] whose maker has died. Where there is none, it takes no lock.
    pub fn prune_enclosures(&self) -> Result<()> {
        policy::prune_enclosures(&self.writer)
    }

    /// The part of recovery that gives a filter to each cgroup that lacks one, through a lost pin or a waiting
    /// persistent policy. It works with a damaged store too.
    ///
    /// It asks no driver, since one may hang, so accelerators keep their stored numbers until the next recovery.
    pub fn attach_missing(&self) -> Result<Report> {
        recover::recover(&self.writer, Scope::Unconfined)
    }

    /// The part of recovery that takes over again the filters that an engine has put back on adopted cgroups.
    ///
    /// No event tells of those, so the daemon calls it every few seconds. While there are none, it only lists filters.
    pub fn adopt_returned(&self) -> Result<Report> {
        recover::adopt_returned(&self.writer)
    }

    /// Rebuilds a damaged store, keeps its files in a directory beside it, and then recovers.
    ///
    /// No attached filter changes. What a filter denies that the readable store does not explain becomes edits of the
    /// owner `repair`. What it grants beyond the store lasts until the next `set`, except that accelerators become a
    /// claim of that owner.
    pub fn repair(&self) -> Result<Report> {
        recover::repair(&self.writer)
    }

    /// Fails as a change would fail now: if the store is damaged, needs recovery, or is on a full or read-only disk.
    ///
    /// It takes the store's lock for a moment, and neither changes nor syncs anything.
    pub fn check_writable(&self) -> Result<()> {
        self.store().check_writable()
    }

    /// The cgroup's policy, and whether it is in force.
    pub fn state(&self, target: impl Into<Target>) -> Result<State> {
        self.readable().state(target)?.whole()
    }

    /// Every managed cgroup and every persistent policy that waits for one, by path.
    pub fn list(&self) -> Result<Vec<State>> {
        Ok(self.readable().list()?.whole()?.iter().collect())
    }

    /// The questions that fail with [`Error::Damaged`](crate::Error::Damaged) here, answered from what is left of the store.
    pub fn readable(&self) -> Readable<'_> {
        Readable(&self.writer)
    }

    /// Every filter in force on the cgroup but its own, nearest first: other tools', and those on its ancestors.
    pub fn other_filters(&self, target: impl Into<Target>) -> Result<Vec<OtherFilter>> {
        inspect::other_filters(self.store(), &self.resolver().locate(&target.into())?.live()?)
    }

    /// Whether the filters that the kernel has on the cgroup and its ancestors allow the access, and which decide.
    ///
    /// The access defaults to `rw` for a path or an accelerator, and otherwise to `rwm`.
    pub fn check(&self, target: impl Into<Target>, device: &Device) -> Result<Check> {
        inspect::check(self.store(), &self.resolver(), &target.into(), device, None)
    }

    /// Like [`check`](Self::check), for a process of this user, by name or number. Only a guard tells users apart.
    ///
    /// `check` answers for the user of a [`Target::Pid`], or else for one who is neither exempt nor has a reservation.
    pub fn check_as(&self, user: &str, target: impl Into<Target>, device: &Device) -> Result<Check> {
        inspect::check(self.store(), &self.resolver(), &target.into(), device, Some(user))
    }

    /// Every cgroup in which the device can be opened, by path. Of a set of devices, any one counts.
    ///
    /// With no access given, any open counts. Each distinct program is read once.
    pub fn who_can(&self, device: &Device) -> Result<Vec<Opener>> {
        inspect::who_can(&self.store().programs, &self.resolver(), device)
    }

    /// The processes on the host that have the device open or mapped. Of an accelerator, only its own nodes count.
    pub fn holders(&self, device: &Device) -> Result<Holders> {
        Holders::everywhere(&self.resolver().selectors(device, Verdict::Deny)?)
    }

    /// The claims of all cgroups that exist.
    pub fn claims(&self) -> Result<Vec<Claim>> {
        self.readable().claims()?.whole()
    }

    /// The changes that have taken effect, the oldest first. The store keeps the last 100,000 or more.
    pub fn history(&self, filter: &HistoryFilter) -> Result<Vec<HistoryEntry>> {
        self.readable().history(filter)?.whole()
    }

    /// Every accelerator, with its health and its holders. It changes nothing.
    pub fn devices(&self) -> Result<Devices> {
        self.readable().devices()?.whole()
    }

    /// The sensors of the named accelerators, or of all. They are never checkpointed.
    pub fn stats(&self, names: &[AcceleratorName]) -> Result<Vec<DeviceStats>> {
        let resolver = self.resolver();
        let inventory = resolver.inventory_to_ask()?;
        inspect::warn_if_guarded(self.store(), inventory);
        inspect::stats(inventory, names)
    }

    /// Starts to report what this store's filters refuse, and reads the reports.
    ///
    /// There is one reader at a time. Reporting goes on after it is dropped, and the next gets what has waited.
    pub fn watch(&self) -> Result<Watch> {
        Watch::start(self.writer.clone())
    }

    /// Makes this process the one daemon of the store. If there is another, the error is [`Error::Locked`](crate::Error::Locked).
    pub fn lock_daemon(&self) -> Result<DaemonLock> {
        self.store().lock_daemon()
    }

    /// Prepares this manager and its clones for the end of the process, as after a signal. It cannot be undone.
    ///
    /// Each wait for the store's lock, now or later, soon ends with [`Error::Locked`](crate::Error::Locked). The
    /// cgroup of each [`Enclosure`] that it made is removed if it is empty.
    pub fn interrupt(&self) {
        self.store().interrupt();
    }

    /// The cgroup2 mount: the one that [`Config::cgroup_root`](crate::Config::cgroup_root) names, or the one found.
    pub fn cgroup_root(&self) -> &Path {
        &self.store().hierarchy.point
    }

    /// The path by which results name the target. A target that is a path need not exist.
    pub fn locate(&self, target: impl Into<Target>) -> Result<CgroupPath> {
        Ok(self.resolver().locate(&target.into())?.into_parts().1)
    }

    /// The path of the cgroup with this id. `None` is proof that it has been removed.
    pub fn locate_id(&self, cgroup_id: u64) -> Result<Option<CgroupPath>> {
        Ok(self.store().hierarchy.by_id(cgroup_id)?.map(|cgroup| cgroup.path))
    }

    /// The paths of all managed cgroups and persistent policies, in no order and some perhaps twice.
    ///
    /// Unlike [`list`](Self::list), it decodes no rules and asks the kernel nothing.
    pub fn managed_paths(&self) -> Result<Vec<CgroupPath>> {
        let tx = self.store().read()?;
        let policies = tx
            .files()
            .keys()
            .into_iter()
            .filter(|key| !matches!(key, Key::Guard(_) | Key::User(_) | Key::Container(_)));
        Ok(policies.filter_map(|key| tx.files().path(&key)).collect())
    }

    /// The paths of the guards, and of the cgroups that they admit by path: exemptions, and the slices of users.
    ///
    /// [`attach_missing`](Self::attach_missing) brings the guards up to date once a cgroup appears at one of them.
    pub fn guard_paths(&self) -> Result<Vec<CgroupPath>> {
        inspect::guard_paths(self.store())
    }

    /// The earliest end of any claim. From then on, [`recover`](Self::recover) ends that claim.
    pub fn next_expiry(&self) -> Result<Option<SystemTime>> {
        inspect::next_expiry(self.store())
    }

    fn store(&self) -> &Store {
        &self.writer.store
    }

    fn resolver(&self) -> Resolver<'_> {
        self.writer.resolver()
    }
}
