//! Counting that loses nothing to other CPUs or to preemption.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

/// Adds 1 atomically. Even a per-CPU value needs this, as device programs can be preempted.
///
/// The old value is not returned: fetching it takes an instruction that Linux 5.10 lacks.
///
/// # Safety
///
/// `counter` must point into a map value.
#[inline(always)]
pub unsafe fn increment(counter: *mut u64) {
    // SAFETY: map values are aligned, and valid while the program runs.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, 1) };
}
