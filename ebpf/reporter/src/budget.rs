//! Limits how many events each cgroup reports.
//!
//! CPUs that race may overdraw an allowance by an event each. Only the counts of losses have to be exact.

use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;

use crate::abi::{Budget, FIRSTS_PER_WINDOW, MAX_CGROUPS, REPEATS_PER_WINDOW, RING_BYTES, Request, WINDOW_NS};
use crate::counter::increment;

#[map]
static BUDGETS: LruHashMap<u64, Budget> = LruHashMap::with_max_entries(MAX_CGROUPS, 0);

/// The window in which each request was last reported. A request that is evicted is just reported again.
#[map]
static REPORTED: LruHashMap<Request, u64> = LruHashMap::with_max_entries(16_384, 0);

/// Which of a cgroup's allowances pays for an event.
#[derive(Clone, Copy)]
pub enum Allowance {
    First,
    Repeat,
}

/// A cgroup's entry in [`BUDGETS`]. Other CPUs write to it too, so it is never borrowed.
pub struct Account(*mut Budget);

impl Account {
    /// Finds or makes the entry of a cgroup.
    #[inline(always)]
    pub fn open(cgroup_id: u64, now: u64) -> Option<Self> {
        if let Some(budget) = BUDGETS.get_ptr_mut(cgroup_id) {
            return Some(Self(budget));
        }
        // If another CPU got there first, its entry serves as well.
        let _ = BUDGETS.insert(cgroup_id, Budget { window: now, ..Budget::default() }, BPF_NOEXIST.into());
        BUDGETS.get_ptr_mut(cgroup_id).map(Self)
    }

    /// Starts a new window if the last is over and its events have been read.
    ///
    /// Waiting for the reader caps a cgroup's share of the ring, however long it floods while nobody reads.
    #[inline(always)]
    pub fn renew(&self, now: u64, consumer_position: u64) {
        let budget = self.read();
        // Positions wrap at 32 bits on 32-bit kernels.
        let unread_bytes = budget.ring_position.wrapping_sub(consumer_position) as u32;
        if now >= budget.window + WINDOW_NS && !(1..=RING_BYTES).contains(&unread_bytes) {
            // SAFETY: a map value stays valid while the program runs.
            unsafe { ((*self.0).window, (*self.0).firsts, (*self.0).repeats) = (now, 0, 0) };
        }
    }

    /// The allowance that would pay for reporting `request`, unless it is used up.
    #[inline(always)]
    pub fn allowance_for(&self, request: &Request) -> Option<Allowance> {
        let budget = self.read();
        // SAFETY: a map value stays valid while the program runs.
        if REPORTED.get_ptr(request).is_some_and(|window| unsafe { *window } == budget.window) {
            (budget.repeats < REPEATS_PER_WINDOW).then_some(Allowance::Repeat)
        } else {
            (budget.firsts < FIRSTS_PER_WINDOW).then_some(Allowance::First)
        }
    }

    /// Records that `request` is in the ring, somewhere before `producer_position`.
    #[inline(always)]
    pub fn spend(&self, allowance: Allowance, request: &Request, producer_position: u64) {
        // SAFETY: a map value stays valid while the program runs.
        unsafe {
            (*self.0).ring_position = producer_position;
            match allowance {
                Allowance::First => increment(&raw mut (*self.0).firsts),
                Allowance::Repeat => increment(&raw mut (*self.0).repeats),
            }
        }
        if let Allowance::First = allowance {
            // On failure the next repeat passes for a first, which costs only this cgroup.
            let _ = REPORTED.insert(request, self.read().window, BPF_ANY.into());
        }
    }

    /// Counts a lost event, and tells whether it is the first of this window.
    #[inline(always)]
    pub fn lose(&self) -> bool {
        let budget = self.read();
        // SAFETY: a map value stays valid while the program runs.
        unsafe {
            increment(&raw mut (*self.0).dropped);
            (*self.0).logged_window = budget.window;
        }
        budget.logged_window != budget.window
    }

    #[inline(always)]
    fn read(&self) -> Budget {
        // SAFETY: a map value stays valid while the program runs.
        unsafe { self.0.read() }
    }
}
