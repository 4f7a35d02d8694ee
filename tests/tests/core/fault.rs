//! Kills a program at a system call, or fails that call. `strace` does it, so the program needs no hooks.

use std::fs;

use cgdev_tests::{Invocation, Output, Sandbox};

/// The calls that write the store. A `?` marks one that some architectures lack.
pub const FILE_CALLS: &[&str] = &["pwrite64", "write", "fdatasync", "fsync", "?rename", "?renameat", "renameat2"];
/// The other calls that change the store's folder, the pins or the kernel.
pub const KERNEL_CALLS: &[&str] = &["bpf", "?mkdir", "mkdirat", "?unlink", "unlinkat", "ftruncate"];

pub const KILL: &str = "signal=KILL";

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub call: &'static str,
    /// Which use of the call, from 1.
    pub nth: u32,
    /// [`KILL`], or an error such as `error=EIO`.
    pub effect: &'static str,
}

impl Fault {
    /// Runs the command, and tells whether it got as far as the fault.
    pub fn inflict(self, sandbox: &Sandbox, command: Invocation) -> (Output, bool) {
        let (Self { call, nth, effect }, log) = (self, sandbox.path("strace.log"));
        let (trace, inject) = (format!("--trace={call}"), format!("--inject={call}:{effect}:when={nth}"));
        let output = command.under(["strace", "-o", log.to_str().unwrap(), &trace, &inject]).output();
        let log = fs::read_to_string(log).unwrap_or_default();
        assert!(log.contains("+++ "), "strace did not run {output}");
        (output, log.contains("(INJECTED)") || log.contains("+++ killed by SIGKILL"))
    }
}

/// Tries a fault at each use of each of the calls. `trial` gives whether the fault was reached.
#[track_caller]
pub fn at_each_step(calls: &[&'static str], effect: &'static str, mut trial: impl FnMut(Fault) -> bool) {
    let reached: usize =
        calls.iter().map(|call| (1..).take_while(|&nth| trial(Fault { call, nth, effect })).count()).sum();
    assert!(reached > 2, "only {reached} of {calls:?} were made");
}
