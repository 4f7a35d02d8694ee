//! Samples the use of claimed accelerators, for `usage`, and ends the reservations that stay idle.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use cgdev_state::{Entry, Owner, StoredClaim, Text};

use super::samples::{Account, Recorder, Span, millis};
use super::settings::Settings;
use super::user_name;
use crate::accelerator::{AcceleratorName, Inventory, Stats};
use crate::claim::{self, Release, Snapshot, TimeLimit};
use crate::error::Result;
use crate::store::Writer;

/// The time between samples grows with the youngest claim's age, so that a short job gets some too.
const FIRST_INTERVAL: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(10);
/// A reservation is sampled this often in its `idle_time`, unless that would be more often than the least interval.
const SAMPLES_TO_IDLE: u32 = 10;
const LEAST_INTERVAL: Duration = Duration::from_millis(100);
/// A sample says nothing of the time before a longer gap, as when a driver has hung.
const LONGEST_GAP: Duration = Duration::from_secs(60);

/// A claim's id, start and end. So a renewal makes a new one.
type Term = (Owner, Option<SystemTime>, Option<SystemTime>);

/// Samples how busy the claimed accelerators are. A host has one, in its daemon.
///
/// It asks drivers, which may hang, so it is best given a thread of its own.
#[derive(Debug)]
pub struct Sampler {
    writer: Writer,
    recorder: Recorder,
    /// When the last sample was taken, or else when a claim was first seen. It is `None` while nothing is claimed.
    last: Option<Instant>,
    readings: BTreeMap<AcceleratorName, Stats>,
    /// The first of the samples in a row that found each claim's devices idle.
    idle_since: BTreeMap<Term, Instant>,
    is_recorded: bool,
}

/// What an accelerator has done since the last sample.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Work {
    /// The share of the time in which it was busy.
    ratio: f64,
    is_idle: bool,
}

impl Sampler {
    pub(crate) fn new(writer: Writer) -> Self {
        let (recorder, (last, readings, idle_since)) = (Recorder::new(&writer.store.dir), Default::default());
        Self { writer, recorder, last, readings, idle_since, is_recorded: true }
    }

    /// Takes a sample if one is due, and ends the reservations that have been idle for their user's `idle_time`.
    ///
    /// Call it again when the store or the settings have changed, or after the time that it gives.
    pub fn sample(&mut self, settings: &Settings) -> Result<Option<Duration>> {
        let snapshot = Snapshot::read(&self.writer.store.read()?)?;
        let claims = snapshot.claimants.iter().flat_map(|(_, entry)| entry.claims.iter().map(move |it| (entry, it)));
        let claims = claims.filter(|(_, claim)| claim.held.iter().any(|holding| holding.amount.is_none()));
        let claims = Vec::from_iter(claims.map(|(entry, claim)| (claim, idle_time(settings, entry, claim))));
        let Some(interval) = claims.iter().map(|&(claim, idle_time)| interval(claim, idle_time)).min() else {
            (self.last, self.readings, self.idle_since) = Default::default();
            return Ok(None);
        };
        let elapsed = self.last.get_or_insert_with(Instant::now).elapsed();
        if elapsed < interval {
            return Ok(Some(interval - elapsed));
        }
        if elapsed > LONGEST_GAP {
            (self.readings, self.idle_since) = Default::default();
        }
        self.last = Some(Instant::now());
        let writer = self.writer.clone();
        self.take(writer.resolver().inventory_to_ask()?, claims.iter().map(|it| it.0), elapsed.min(LONGEST_GAP));

        for (claim, limit) in claims {
            let idle = self.idle_since.get(&term(claim)).map(Instant::elapsed);
            let Some(limit) = limit.filter(|limit| idle >= Some(limit.duration())) else { continue };
            if !claim::end(&writer, Release::Idle(claim.clone(), limit))?.is_empty() {
                tracing::info!("ended reservation {}, which was idle for {limit}", claim.id);
            }
        }
        Ok(Some(interval))
    }

    /// Reads the claims' devices, and takes each reading to hold for the time that has `elapsed`.
    fn take<'a>(&mut self, inventory: &Inventory, claims: impl Iterator<Item = &'a StoredClaim>, elapsed: Duration) {
        let (before, was_idle) = (std::mem::take(&mut self.readings), std::mem::take(&mut self.idle_since));
        let (to, mut spans) = (millis(SystemTime::now()), Vec::new());
        for claim in claims {
            let from = to.saturating_sub(elapsed.as_millis() as u64).max(claim.start.map_or(0, millis)).min(to);
            let (mut span, mut is_idle) = (Span { account: Account::of(claim), from, to, ..Span::default() }, true);
            for holding in claim.held.iter().filter(|holding| holding.amount.is_none()) {
                let work = inventory.held_as(&holding.name).first().and_then(|device| {
                    let stats = inventory.stats(device).ok()?;
                    let work = Work::between(before.get(&device.name()), &stats, elapsed);
                    self.readings.insert(device.name(), stats);
                    work
                });
                is_idle &= work.is_some_and(|work| work.is_idle);
                if let Some(Work { ratio, .. }) = work {
                    span.sampled += to - from;
                    span.busy += ((to - from) as f64 * ratio).round() as u64;
                }
            }
            if is_idle {
                self.idle_since.insert(term(claim), was_idle.get(&term(claim)).copied().unwrap_or_else(Instant::now));
            }
            spans.push(span);
        }
        let recorded = self.recorder.add(to, spans);
        if let (true, Err(error)) = (std::mem::replace(&mut self.is_recorded, recorded.is_ok()), recorded) {
            tracing::warn!("cannot record the accelerators' use in {}: {error}", Text(self.writer.store.dir.display()));
        }
    }
}

impl Work {
    /// `None` if the driver cannot tell.
    fn between(before: Option<&Stats>, now: &Stats, elapsed: Duration) -> Option<Self> {
        // A counter starts again when its driver is reloaded.
        let counted = || Some(now.busy_seconds? - before?.busy_seconds?).filter(|&gain| gain >= 0.0);
        let ratio = counted().map(|gain| gain / elapsed.as_secs_f64()).or(now.utilization_ratio);
        let ratio = ratio.filter(|ratio| ratio.is_finite())?.clamp(0.0, 1.0);
        // A short burst falls between two readings of the use, but mostly leaves its mark on the memory.
        let is_unchanged = before.is_none_or(|before| before.memory_used_bytes == now.memory_used_bytes);
        Some(Self { ratio, is_idle: ratio == 0.0 && is_unchanged })
    }
}

fn term(claim: &StoredClaim) -> Term {
    (claim.id.clone(), claim.start, claim.end)
}

/// Like the other limits, it binds only what a user has asked for.
fn idle_time(settings: &Settings, entry: &Entry, claim: &StoredClaim) -> Option<TimeLimit> {
    let uid = entry.user().and(claim.user).filter(|_| !user_name(claim).is_empty())?;
    settings.limits(uid, user_name(claim)).idle_time
}

fn interval(claim: &StoredClaim, idle_time: Option<TimeLimit>) -> Duration {
    let age = claim.start.and_then(|start| start.elapsed().ok()).unwrap_or(Duration::MAX);
    let for_idling = idle_time.map_or(INTERVAL, |time| time.duration() / SAMPLES_TO_IDLE);
    (age / 4).clamp(FIRST_INTERVAL, INTERVAL).min(for_idling).max(LEAST_INTERVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_told_by_a_counter_or_a_ratio_and_otherwise_is_unknown() {
        let work = |before: Option<Stats>, now| {
            Work::between(before.as_ref(), &now, Duration::from_secs(10)).map(|it| (it.ratio, it.is_idle))
        };
        let counter = |seconds| Stats { busy_seconds: Some(seconds), ..Stats::default() };
        assert_eq!(work(Some(counter(1.0)), counter(3.5)), Some((0.25, false)));
        assert_eq!(work(Some(counter(1.0)), counter(1.0)), Some((0.0, true)));
        assert_eq!([work(None, counter(1.0)), work(Some(counter(9.0)), counter(1.0))], [None; 2]);

        let gauge = |ratio, used| Stats { utilization_ratio: ratio, memory_used_bytes: Some(used), ..Stats::default() };
        assert_eq!(work(Some(gauge(Some(0.5), 1)), gauge(Some(0.0), 1)), Some((0.0, true)));
        assert_eq!(work(Some(gauge(Some(0.0), 1)), gauge(Some(0.0), 2)), Some((0.0, false)));
        assert_eq!([work(None, gauge(None, 1)), work(None, gauge(Some(f64::NAN), 1))], [None; 2]);
    }
}
