//! Signals as something to read.

use cgdev::Result;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::error::cannot;

/// From now on these signals make the descriptor readable, instead of having their effect.
pub(super) fn catch(signals: impl IntoIterator<Item = Signal>) -> Result<SignalFd> {
    let (signals, flags) = (SigSet::from_iter(signals), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK);
    signals.thread_block().and_then(|()| SignalFd::with_flags(&signals, flags)).map_err(cannot("watch for signals"))
}
