//! The columns of the matrix: which faults are tried at a call.

use nix::errno::Errno;

use crate::fault::Effect::{Cut, Fail, KeepFailing, Kill};
use crate::fault::{Fault, Run, Step};
use crate::rig::Caller;

const ERRORS: [Errno; 3] = [Errno::ENOSPC, Errno::EIO, Errno::ENOMEM];

#[derive(Clone, Debug)]
pub struct Plan {
    pub caller: Caller,
    pub faults: Vec<Fault>,
    /// Whether the operation is tried again before anyone recovers.
    pub retries: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// An error and a kill at each call that changes something. Dying before a look is dying before the next such call.
    EveryChange,
    /// Also an error at each look, errors that last, and short writes.
    EveryCall,
    /// Every error and a kill at every call, and writes cut at several places.
    Full,
}

/// The plans that begin with a fault at this step. The callers take turns.
pub fn first_faults(step: &Step, extent: Extent, callers: &[Caller]) -> Vec<Plan> {
    // It depends on the step alone, so that the runs of all callers agree on whose turn it is.
    let turn = step.nth + step.call.len();
    let error = ERRORS[turn % ERRORS.len()];
    let (plain, retried) = match (extent, step.only_looks) {
        (Extent::EveryChange, true) => (vec![], vec![]),
        (Extent::EveryChange, false) if turn.is_multiple_of(2) => (vec![Kill], vec![Fail(error)]),
        (Extent::EveryChange, false) => (vec![Fail(error)], vec![Kill]),
        (Extent::EveryCall, true) => (vec![Fail(error)], vec![]),
        (Extent::EveryCall, false) => (vec![Kill, KeepFailing(error)], vec![Fail(error), Kill]),
        (Extent::Full, only_looks) => {
            let effects = ERRORS.map(Fail).into_iter().chain([KeepFailing(error), Kill]).collect();
            (effects, if only_looks { vec![] } else { vec![Fail(error), Kill] })
        }
    };
    let lengths = match extent {
        _ if step.bytes == 0 => vec![],
        Extent::EveryChange => vec![],
        Extent::EveryCall => vec![step.bytes / 2],
        // Inside the frame's header, right after it, inside the message, and just short of its end.
        Extent::Full => vec![7, 16, step.bytes / 2, step.bytes - 1],
    };
    let plain = plain.into_iter().map(|effect| vec![step.with(effect)]);
    let plain = plain.chain(lengths.into_iter().flat_map(|length| cuts(step, length))).map(|faults| (faults, false));
    let all = plain.chain(retried.into_iter().map(|effect| (vec![step.with(effect)], true)));
    all.zip(callers.iter().cycle().skip(turn / 2))
        .map(|((faults, retries), &caller)| Plan { caller, faults, retries })
        .collect()
}

/// A write that ends early. The rest is written, finds the disk full or dead, or is never tried.
fn cuts(step: &Step, length: u64) -> [Vec<Fault>; 4] {
    let (cut, rest) = (step.with(Cut(length)), Step { nth: step.nth + 1, ..*step });
    let endings = [None, Some(Fail(Errno::ENOSPC)), Some(KeepFailing(Errno::EIO)), Some(Kill)];
    endings.map(|ending| [cut].into_iter().chain(ending.map(|effect| rest.with(effect))).collect())
}

/// After one failed call that was to change something, an error and a kill at each such call that follows.
pub fn second_faults(plan: &Plan, run: &Run) -> Vec<Plan> {
    // Each of those calls has just one plan that fails it and retries.
    let ([first @ Fault { effect: Fail(_), .. }], true) = (&plan.faults[..], plan.retries) else { return Vec::new() };
    let later = run.steps.iter().skip_while(|step| step.suffered.is_none()).skip(1).filter(|step| !step.only_looks);
    let seconds = later.flat_map(|step| [Fail(Errno::EIO), Kill].map(|effect| step.with(effect)));
    seconds.map(|second| Plan { faults: vec![*first, second], retries: false, ..*plan }).collect()
}
