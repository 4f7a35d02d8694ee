//! Keeps the signals that the tests were started ignoring, as under `nohup`, from being ignored by their programs too.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// Those that `nohup` and a script's `&` ignore.
const IGNORED_IN_THE_BACKGROUND: [Signal; 3] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT];

extern "C" fn do_nothing(_: c_int) {}

/// `exec` resets a signal that is caught, and not one that is ignored. A shell cannot even trap the latter.
///
/// Resetting them in each child would rule out `posix_spawn`, and so add a `fork` to what the benchmarks time.
pub(crate) fn catch_the_ignored() {
    for signal in IGNORED_IN_THE_BACKGROUND.into_iter().filter(|&it| is_ignored(it)) {
        set(signal, SigHandler::Handler(do_nothing));
    }
}

fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::uninit();
    // SAFETY: with no new action the call only fills in the current one, which is read if it has succeeded.
    unsafe {
        libc::sigaction(signal as c_int, ptr::null(), action.as_mut_ptr()) == 0
            && action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

fn set(signal: Signal, handler: SigHandler) {
    // SAFETY: the only handler that this module has does nothing.
    unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty())) }.unwrap();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Invocation;

    #[test]
    fn a_shell_can_trap_what_the_tests_were_started_ignoring() {
        for signal in IGNORED_IN_THE_BACKGROUND {
            set(signal, SigHandler::SigIgn);
            let script = format!("trap 'exit 42' {0}; kill -{0} $$", signal as i32);
            Invocation::new("sh").args(["-c", &script]).exits(42);
        }
    }
}
