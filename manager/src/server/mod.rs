//! A shared server: users who are not root get accelerators in their order of arrival, within the limits of [`Settings`].
//!
//! The daemon has the sockets. It [enters](Server::enter) each [`UserRequest`], and calls [`Server::serve`] whenever one
//! has arrived or left, the store has changed, or what [`Next`] names has happened.

mod availability;
pub(crate) mod doctor;
mod ended;
mod grant;
mod names;
mod order;
mod overview;
mod processes;
mod queue;
mod sampler;
mod samples;
mod settings;
mod usage;
mod user;

use std::fs::File;
use std::io::Read;
use std::time::{Duration, SystemTime};

use cgdev_state::StoredClaim;

use self::availability::Availability;
use self::ended::Terminator;
use self::order::Order;
pub(crate) use self::overview::overview;
pub use self::overview::{ClaimUse, DeviceUse, Overview, Process, Waiter};
use self::queue::Queue;
pub use self::queue::Reply;
pub use self::sampler::Sampler;
pub use self::settings::Settings;
pub use self::usage::Usage;
pub(crate) use self::usage::usage;
pub use self::user::{Recipient, User, UserRequest};
use crate::claim::{self, Release, Snapshot};
use crate::error::Result;
use crate::policy::prune_enclosures;
use crate::store::Writer;

/// The owner of a claim that a user has asked for is this, and the user's name.
const OWNER_PREFIX: &str = "user:";
/// No event tells that a process has closed a device, or has been stopped or continued. While a waiter depends on
/// that, it is looked for this often.
const WAITER_INTERVAL: Duration = Duration::from_secs(1);
/// How soon a job that is empty, and still has its claim, is looked at again.
const EMPTY_JOB_INTERVAL: Duration = Duration::from_millis(20);
/// The longest wait for any time, since the clock may be set meanwhile.
const CLOCK_INTERVAL: Duration = Duration::from_secs(10);

/// Serves users' requests, and ends their claims and processes when their time is up.
#[derive(Debug)]
pub struct Server {
    writer: Writer,
    order: Order,
    terminator: Terminator,
}

/// When [`Server::serve`] has more to do, even if nothing arrives and the store stays as it is.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Next {
    /// After this time.
    pub wait: Option<Duration>,
    /// Once `poll` gives `POLLPRI` for one of these, the `cgroup.events` of the jobs.
    pub jobs: Vec<File>,
}

impl Server {
    pub(crate) fn new(writer: Writer) -> Self {
        Self { order: Order::restore(&writer.store), writer, terminator: Terminator::default() }
    }

    /// Puts a request in the queue, and gives a number for it. One that waited before a restart gets its place back.
    ///
    /// It fails for a recipient that the user may not name, and for an id or a note that is too long.
    pub fn enter(&mut self, request: UserRequest) -> Result<u64> {
        request.check().map(|()| self.order.enter(request))
    }

    /// Takes a request out of the queue.
    pub fn leave(&mut self, request: u64) {
        self.order.leave(request);
    }

    /// Ends the claims whose time is up, goes through the requests in order, and then sends the signals that are due.
    ///
    /// `reply` gets each request's number and answer as soon as that is known. One that waits may get several, and any
    /// other has then left the queue. After an error, or just after a restart, some may get none.
    pub fn serve(&mut self, settings: &Settings, reply: &mut dyn FnMut(u64, Reply)) -> Result<Next> {
        if let Some(pause) = self.order.pause() {
            return Ok(Next { wait: Some(pause), ..Next::default() });
        }
        let mut answered = Vec::new();
        let next = self.answer(settings, &mut |place, answer| {
            answered.push((place, matches!(answer, Reply::Waiting { .. })));
            reply(place, answer);
        });
        for (place, waits) in answered {
            if waits { self.order.record(place) } else { self.order.leave(place) }
        }
        next
    }

    fn answer(&mut self, settings: &Settings, reply: &mut dyn FnMut(u64, Reply)) -> Result<Next> {
        let (resolver, mut queue) = (self.writer.resolver(), Queue::new(settings, self.order.requests()));
        loop {
            let snapshot = self.snapshot()?;
            let ended = Vec::from_iter(snapshot.host.ended.iter().filter(|it| it.boot == snapshot.boot).cloned());
            let mut waits = Vec::new();
            if !queue.is_empty() || !ended.is_empty() {
                let inventory = resolver.inventory_to_ask()?;
                let used = ended::in_use(inventory, &ended)?;
                let availability = Availability::new(inventory, &self.writer.store.hierarchy, &snapshot, &used)?;
                // A claim has been made, or has met one that the snapshot lacks.
                if !queue.pass(&self.writer, inventory, &availability, reply) {
                    continue;
                }
                waits.extend(self.terminator.run(&self.writer, settings, inventory, &ended, &used)?);
                waits.extend(
                    (queue.has_to_look_again() || availability.has_busy && !queue.is_empty())
                        .then_some(WAITER_INTERVAL),
                );
                waits.extend((!used.is_empty()).then_some(CLOCK_INTERVAL));
            }
            return self.next(&snapshot, waits);
        }
    }

    fn next(&self, snapshot: &Snapshot, mut waits: Vec<Duration>) -> Result<Next> {
        let ends = snapshot.claimants.iter().flat_map(|(_, entry)| &entry.claims).filter_map(|claim| claim.end);
        waits.extend(ends.map(|end| end.duration_since(SystemTime::now()).unwrap_or_default()));
        let (mut jobs, mut has_empty_job) = (Vec::new(), false);
        for (id, entry) in
            snapshot.claimants.iter().filter(|(_, it)| it.transient && it.claims.iter().any(|it| it.user.is_some()))
        {
            let open = || {
                let cgroup = self.writer.store.hierarchy.find(*id, &entry.path).ok()??;
                let (mut file, mut text) = (File::open(cgroup.dir().join("cgroup.events")).ok()?, String::new());
                // Reading the file is what makes `poll` wait for its next change.
                file.read_to_string(&mut text).ok().filter(|_| text.contains("populated 1")).map(|_| file)
            };
            match open() {
                Some(events) => jobs.push(events),
                None => has_empty_job = true,
            }
        }
        if has_empty_job {
            // The snapshot spares a cgroup that is locked, and any user can lock one. This goes by root's own notes.
            prune_enclosures(&self.writer)?;
            waits.push(EMPTY_JOB_INTERVAL);
        }
        Ok(Next { wait: waits.into_iter().min().map(|wait| wait.min(CLOCK_INTERVAL)), jobs })
    }

    /// The claims, once those of empty jobs and those whose time is up have ended.
    fn snapshot(&self) -> Result<Snapshot> {
        loop {
            // A job that is pruned leaves its note among the ended claims, so no device is missing from both.
            let snapshot = self.writer.update(|tx| {
                let claimants = tx.prune_claimants(&mut Vec::new())?;
                Ok(Snapshot { host: tx.files().host().clone(), boot: tx.boot, claimants })
            })?;
            let due = snapshot.claimants.iter().flat_map(|(_, entry)| &entry.claims).filter(|claim| claim.is_due());
            let due: Vec<_> = due.map(|claim| claim.id.to_string()).collect();
            if due.is_empty() || self.writer.dry_run {
                return Ok(snapshot);
            }
            claim::end(&self.writer, Release::Exactly(due))?;
        }
    }
}

/// The name of the user who asked for a claim, or nothing if root did.
fn user_name(claim: &StoredClaim) -> &str {
    claim.claimant.as_str().strip_prefix(OWNER_PREFIX).unwrap_or_default()
}
